//! Memory contexts, and Rust values that live as long as one.

use pgrx::{PgMemoryContexts, pg_sys};

/// Moves `value` to the heap until the current memory context goes, which also happens after an error.
/// Its destructor must not call PostgreSQL.
pub fn tie_to_context<T>(value: T) -> *mut T {
    PgMemoryContexts::CurrentMemoryContext.leak_and_drop_on_delete(value)
}

/// A memory context under the one that was current. It goes with its parent, or when deleted.
#[derive(Debug, Clone, Copy)]
pub struct Context(pg_sys::MemoryContext);

impl Context {
    pub fn new() -> Self {
        let (initial, maximum) =
            (pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize, pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize);
        // SAFETY: the current context is valid, and the name is static.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(pg_sys::CurrentMemoryContext, c"doric".as_ptr(), 0, initial, maximum)
        })
    }

    /// # Safety
    /// `context` stays valid while the result is used.
    pub unsafe fn from_raw(context: pg_sys::MemoryContext) -> Self {
        Self(context)
    }

    /// The result must not be used after that context has gone.
    pub fn current() -> Self {
        // SAFETY: it only reads backend state.
        Self(unsafe { pg_sys::CurrentMemoryContext })
    }

    pub fn raw(self) -> pg_sys::MemoryContext {
        self.0
    }

    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        // SAFETY: the context is valid. After an error, the abort chooses the context itself.
        let before = unsafe { std::ptr::replace(&raw mut pg_sys::CurrentMemoryContext, self.0) };
        let result = work();
        // SAFETY: it was current a moment ago.
        unsafe { pg_sys::CurrentMemoryContext = before };
        result
    }

    /// # Safety
    /// Nothing that was allocated in it is used again.
    pub unsafe fn reset(self) {
        // SAFETY: the caller's promise.
        unsafe { pg_sys::MemoryContextReset(self.0) }
    }

    /// # Safety
    /// Neither it nor anything that was allocated in it is used again.
    pub unsafe fn delete(self) {
        // SAFETY: the caller's promise.
        unsafe { pg_sys::MemoryContextDelete(self.0) }
    }
}

/// Runs `work` in a context that is deleted afterwards. The result must not point into it.
pub fn with_scratch<R>(work: impl FnOnce() -> R) -> R {
    let context = Context::new();
    let result = context.run(work);
    // SAFETY: the context is ours, and the caller keeps nothing from it.
    unsafe { context.delete() };
    result
}

/// A value in the current memory context, for PostgreSQL to keep.
pub fn allocate<T: Copy>(value: T) -> *mut T {
    // SAFETY: the allocation has the value's size, and is aligned for any of PostgreSQL's types.
    unsafe {
        let place = pg_sys::palloc(size_of::<T>()).cast::<T>();
        place.write(value);
        place
    }
}

//! Runs work on threads beside the backend's own.
//!
//! Invariants: helper threads have every signal blocked, so PostgreSQL's handlers run only on the backend thread.
//! [`run`] does not return or unwind while a helper is working. After [`halt`], no helper works again.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use once_cell::sync::Lazy;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result, Table};

/// Enough for the deepest expression that the planner hands over.
const STACK_BYTES: usize = 8 << 20;
/// Tasks kept ready for each helper, so that it stays busy while the backend thread does one of its own.
const TASKS_AHEAD: usize = 3;

static POOL: Lazy<Mutex<Option<Arc<ThreadPool>>>> = Lazy::new(Mutex::default);
static HALTED: AtomicBool = AtomicBool::new(false);
static WORKING: AtomicUsize = AtomicUsize::new(0);

/// No lock here guards state that a panic could leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Stops the helpers for good. A process that exits without unwinding calls this before it lets go of shared pages.
pub fn halt() {
    HALTED.store(true, SeqCst);
    while WORKING.load(SeqCst) > 0 {
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
}

/// Does `work` on a helper thread, unless the process is exiting.
pub(crate) fn unless_halted<R>(work: impl FnOnce() -> R) -> Option<R> {
    struct Working;
    impl Drop for Working {
        fn drop(&mut self) {
            WORKING.fetch_sub(1, SeqCst);
        }
    }
    WORKING.fetch_add(1, SeqCst);
    let _working = Working;
    (!HALTED.load(SeqCst)).then(work)
}

/// Starts a thread. It inherits the signal mask, so signals are blocked around its creation.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    // SAFETY: the sets are plain data that these calls fill in, and the mask is restored before returning.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let started = std::thread::Builder::new().name("doric".into()).stack_size(STACK_BYTES).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        started.map(drop)
    }
}

fn pool(helpers: usize) -> Option<Arc<ThreadPool>> {
    let mut pool = lock(&POOL);
    if pool.as_ref().is_none_or(|pool| pool.current_num_threads() < helpers) {
        let builder = ThreadPoolBuilder::new().num_threads(helpers).spawn_handler(|thread| spawn(|| thread.run()));
        *pool = builder.build().ok().map(Arc::new);
    }
    pool.clone()
}

/// Which thread a task is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runner {
    Backend,
    Helper,
}

struct Queue<T> {
    state: Mutex<QueueState<T>>,
    changed: Condvar,
}

struct QueueState<T> {
    tasks: VecDeque<T>,
    closed: bool,
    failure: Option<Error>,
}

impl<T> Queue<T> {
    fn next_for_helper(&self) -> Option<T> {
        let waiting = |state: &mut QueueState<T>| state.tasks.is_empty() && !state.closed;
        let mut state = self.changed.wait_while(lock(&self.state), waiting).unwrap_or_else(PoisonError::into_inner);
        if state.closed { None } else { state.tasks.pop_front() }
    }

    fn help<S>(&self, state: &mut S, work: &impl Fn(&mut S, T) -> Result<()>) {
        while let Some(outcome) = self.next_for_helper().and_then(|task| unless_halted(|| work(state, task))) {
            if let Err(error) = outcome {
                lock(&self.state).failure.get_or_insert(error);
                return;
            }
        }
    }
}

/// Sends the helpers home, also when the backend thread unwinds.
struct CloseOnDrop<'a, T>(&'a Queue<T>);

impl<T> Drop for CloseOnDrop<'_, T> {
    fn drop(&mut self) {
        lock(&self.0.state).closed = true;
        self.0.changed.notify_all();
    }
}

/// Does every task that `next` makes, with one thread for each of `states`. The first is the caller's: it makes the
/// tasks, does its share through `own_work`, and polls the server in between.
pub(crate) fn run<T: Send, S: Send>(
    table: &dyn Table,
    states: &mut [S],
    mut next: impl FnMut(Runner) -> Option<T>,
    own_work: impl Fn(&mut S, T) -> Result<()>,
    helper_work: impl Fn(&mut S, T) -> Result<()> + Sync,
) -> Result<()> {
    let (own, others) = states.split_first_mut().expect("a query has at least one thread");
    let state = Mutex::new(QueueState { tasks: VecDeque::new(), closed: false, failure: None });
    let queue = Queue { state, changed: Condvar::new() };
    let mut drive = |ahead: usize| {
        let _close = CloseOnDrop(&queue);
        while lock(&queue.state).failure.is_none() {
            table.poll();
            let mine = next(Runner::Backend);
            while lock(&queue.state).tasks.len() < ahead {
                let Some(task) = next(Runner::Helper) else { break };
                lock(&queue.state).tasks.push_back(task);
                queue.changed.notify_one();
            }
            let Some(task) = mine.or_else(|| lock(&queue.state).tasks.pop_back()) else { break };
            own_work(own, task)?;
        }
        Ok(())
    };
    // A server that is out of threads still answers, on the backend thread alone.
    let outcome = match (!others.is_empty()).then(|| pool(others.len())).flatten() {
        None => drive(0),
        Some(pool) => pool.in_place_scope(|scope| {
            let ahead = others.len() * TASKS_AHEAD;
            for state in others {
                scope.spawn(|_| queue.help(state, &helper_work));
            }
            drive(ahead)
        }),
    };
    let failure = queue.state.into_inner().unwrap_or_else(PoisonError::into_inner).failure;
    table.poll();
    outcome.and(failure.map_or(Ok(()), Err))
}

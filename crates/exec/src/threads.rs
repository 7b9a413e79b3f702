//! Runs work on threads beside the backend's own.
//!
//! Invariants: helper threads have every signal blocked, so PostgreSQL's handlers run only on the backend thread.
//! [`run`] does not return or unwind while a helper is working. After [`halt`], no helper works again.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use once_cell::sync::Lazy;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result, Server};

/// Enough for the deepest expression that the planner hands over.
const STACK_BYTES: usize = 8 << 20;
/// Tasks kept ready for each helper, so that it stays busy while the backend thread does one of its own.
const TASKS_AHEAD: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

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

/// Lets a helper do `work`, unless `helpers` are working when its turn comes. The caller must be able to do without:
/// it gets no word of whether the work was done, or has panicked.
pub fn offer(helpers: usize, work: impl FnOnce() + Send + 'static) {
    let Some(pool) = (helpers > 0).then(|| pool(helpers)).flatten() else { return };
    pool.spawn(move || {
        if WORKING.load(SeqCst) < helpers {
            unless_halted(|| std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)));
        }
    });
}

/// Which thread a task is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runner {
    Backend,
    Helper,
}

/// The thread that is doing a task.
#[derive(Clone, Copy)]
pub enum Worker<'a> {
    Backend(&'a dyn Server),
    /// With the flag that sends it home.
    Helper(&'a AtomicBool),
}

impl Worker<'_> {
    /// Long tasks call this now and then, so that a cancel need not wait for them.
    pub(crate) fn poll(self) -> Result<()> {
        match self {
            Self::Backend(server) => server.poll(),
            Self::Helper(closed) if closed.load(SeqCst) || HALTED.load(SeqCst) => return Err(Error::Stopped),
            Self::Helper(_) => {}
        }
        Ok(())
    }
}

struct Queue<T> {
    state: Mutex<QueueState<T>>,
    changed: Condvar,
    closed: AtomicBool,
}

struct QueueState<T> {
    tasks: VecDeque<T>,
    /// How many helpers are doing a task, and how many may.
    busy: usize,
    allowed: usize,
    failure: Option<Error>,
}

/// Counts a helper as busy, until it finishes or panics.
struct Busy<'a, T>(&'a Queue<T>);

impl<T> Drop for Busy<'_, T> {
    fn drop(&mut self) {
        lock(&self.0.state).busy -= 1;
        self.0.changed.notify_all();
    }
}

impl<T> Queue<T> {
    fn next_for_helper(&self) -> Option<(T, Busy<'_, T>)> {
        let waiting = |state: &mut QueueState<T>| {
            (state.tasks.is_empty() || state.busy >= state.allowed) && !self.closed.load(SeqCst)
        };
        let mut state = self.changed.wait_while(lock(&self.state), waiting).unwrap_or_else(PoisonError::into_inner);
        let task = state.tasks.pop_front_if(|_| !self.closed.load(SeqCst))?;
        state.busy += 1;
        Some((task, Busy(self)))
    }

    fn help<S>(&self, state: &mut S, work: &impl Fn(&mut S, T, Worker) -> Result<()>) {
        while let Some((task, _busy)) = self.next_for_helper() {
            let outcome = unless_halted(|| work(state, task, Worker::Helper(&self.closed)));
            if let Err(error) = outcome.unwrap_or(Err(Error::Stopped)) {
                lock(&self.state).failure.get_or_insert(error);
                return;
            }
        }
    }

    fn wait_for_helpers(&self, server: &dyn Server) {
        let is_busy = |state: &mut QueueState<T>| state.busy > 0 && state.failure.is_none();
        let wait = || self.changed.wait_timeout_while(lock(&self.state), POLL_INTERVAL, is_busy);
        while wait().unwrap_or_else(PoisonError::into_inner).1.timed_out() {
            server.poll();
        }
    }
}

/// Sends the helpers home, also when the backend thread unwinds.
struct CloseOnDrop<'a, T>(&'a Queue<T>);

impl<T> Drop for CloseOnDrop<'_, T> {
    fn drop(&mut self) {
        let _state = lock(&self.0.state);
        self.0.closed.store(true, SeqCst);
        self.0.changed.notify_all();
    }
}

/// Does every task that `next` makes, with up to one thread for each of `states`. The first is the caller's: it makes
/// the tasks, does its share, and polls the server in between.
pub(crate) fn run<T: Send, S: Send>(
    server: &dyn Server,
    states: &mut [S],
    mut next: impl FnMut(Runner) -> Option<T>,
    work: impl Fn(&mut S, T, Worker) -> Result<()> + Sync,
) -> Result<()> {
    let (own, others) = states.split_first_mut().expect("a query has at least one thread");
    let state = Mutex::new(QueueState { tasks: VecDeque::new(), busy: 0, allowed: 0, failure: None });
    let queue = Queue { state, changed: Condvar::new(), closed: AtomicBool::new(false) };
    let mut drive = |helpers: usize| {
        let _close = CloseOnDrop(&queue);
        while lock(&queue.state).failure.is_none() {
            server.poll();
            let allowed = helpers.min(server.threads() - 1);
            lock(&queue.state).allowed = allowed;
            let mine = next(Runner::Backend);
            while lock(&queue.state).tasks.len() < allowed * TASKS_AHEAD {
                let Some(task) = next(Runner::Helper) else { break };
                lock(&queue.state).tasks.push_back(task);
                queue.changed.notify_one();
            }
            let Some(task) = mine.or_else(|| lock(&queue.state).tasks.pop_back()) else { break };
            work(own, task, Worker::Backend(server))?;
        }
        queue.wait_for_helpers(server);
        Ok(())
    };
    // A server that is out of threads still answers, on the backend thread alone.
    let outcome = match (!others.is_empty()).then(|| pool(others.len())).flatten() {
        None => drive(0),
        Some(pool) => pool.in_place_scope(|scope| {
            let helpers = others.len();
            for state in others {
                scope.spawn(|_| queue.help(state, &work));
            }
            drive(helpers)
        }),
    };
    let failure = queue.state.into_inner().unwrap_or_else(PoisonError::into_inner).failure;
    server.poll();
    outcome.and(failure.map_or(Ok(()), Err))
}

/// `work` on each of `items`, on up to `threads` threads. The results are in the items' order.
pub fn map<T: Send, R: Send>(
    server: &dyn Server,
    threads: usize,
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut items = items.into_iter().enumerate();
    let mut states: Vec<_> = (0..threads.min(items.len()).max(1)).map(|_| Vec::new()).collect();
    run(server, &mut states, |_| items.next(), |done, (at, item), _| work(item).map(|own| done.push((at, own))))?;
    let mut results: Vec<_> = states.into_iter().flatten().collect();
    results.sort_unstable_by_key(|result| result.0);
    Ok(results.into_iter().map(|result| result.1).collect())
}

//! Parallel work, within Cargo's job limit in a build script.

use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;

use jobserver::{Acquired, Client, HelperThread};

use super::{Env, lock};

/// Runs tasks on threads, up to a limit.
#[derive(Debug)]
pub(crate) struct Pool {
    server: Option<Client>,
    limit: usize,
    /// The job slots in use: one for each running task, plus the spare slots that tasks have taken.
    busy: AtomicUsize,
}

pub(crate) type Task<'a> = Box<dyn FnOnce() + Send + 'a>;

/// A supply of tasks, to which a running task may add.
pub(crate) trait Work: Sync {
    /// How many tasks could start now.
    fn ready(&self) -> usize;

    /// Takes the most urgent task that can start.
    fn take(&self) -> Option<Task<'_>>;
}

/// Extra job slots that a task holds while its program runs several processes or threads.
pub(crate) struct Spare<'a> {
    pool: &'a Pool,
    tokens: Vec<Option<Acquired>>,
}

impl Spare<'_> {
    pub fn count(&self) -> usize {
        self.tokens.len()
    }
}

impl Drop for Spare<'_> {
    fn drop(&mut self) {
        self.pool.busy.fetch_sub(self.tokens.len(), Ordering::SeqCst);
    }
}

enum Event {
    Token(Acquired),
    TaskDone,
}

/// Reports that a task is done when dropped. That happens on a panic too, so the pool does not wait
/// for ever.
struct DoneSignal(mpsc::Sender<Event>);

impl Drop for DoneSignal {
    fn drop(&mut self) {
        let _ = self.0.send(Event::TaskDone);
    }
}

#[allow(unsafe_code)]
fn cargos_jobserver() -> Option<Client> {
    static CLIENT: OnceLock<Option<Client>> = OnceLock::new();
    // SAFETY: Cargo keeps the descriptors that it names in CARGO_MAKEFLAGS open for the build
    // script, and they are checked to be pipes. The client is never dropped, so it never closes them.
    CLIENT.get_or_init(|| unsafe { Client::from_env_ext(true) }.client.ok()).clone()
}

impl Pool {
    /// `cap` can lower Cargo's limit, and never raises it.
    pub fn new(env: &Env, cap: Option<NonZeroUsize>) -> Self {
        let asked = env.unwatched_var("NUM_JOBS").and_then(|count| count.to_str()?.parse().ok());
        let limit =
            asked.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        Pool::with(cargos_jobserver(), cap.map_or(limit, |cap| limit.min(cap.get())))
    }

    /// For reading files outside a build script. Each thread holds one decompressed image, so the
    /// limit bounds memory too.
    pub fn for_reading() -> Self {
        Pool::with(None, thread::available_parallelism().map_or(1, NonZeroUsize::get).min(4))
    }

    fn with(server: Option<Client>, limit: usize) -> Self {
        Pool { server, limit, busy: AtomicUsize::new(0) }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Runs tasks until none is running and none is ready. A token is held only while it is in use.
    pub fn run(&self, work: &dyn Work) {
        let (sender, events) = mpsc::channel();
        let (mut running, mut requested, mut tokens, mut token_waiter) = (0, 0, Vec::new(), None);
        thread::scope(|scope| {
            loop {
                // The script's own slot needs no token. Under `-j1` it is the only one there will be.
                while (self.server.is_none() || running <= tokens.len()) && self.occupy() {
                    let Some(task) = work.take() else {
                        self.busy.fetch_sub(1, Ordering::SeqCst);
                        break;
                    };
                    running += 1;
                    start(scope, task, DoneSignal(sender.clone()));
                }
                if running == 0 {
                    // No slot is free only when this call comes from inside a task, so run the work
                    // in that task's slot.
                    let Some(task) = work.take() else { break };
                    task();
                    continue;
                }
                tokens.truncate(running - 1);
                let wanted = work.ready().min(self.limit - self.busy.load(Ordering::SeqCst));
                while requested < wanted
                    && let Some(token_waiter) =
                        token_waiter.get_or_insert_with(|| self.token_waiter(sender.clone()))
                {
                    token_waiter.request_token();
                    requested += 1;
                }
                match events.recv() {
                    Ok(Event::Token(token)) => {
                        tokens.push(token);
                        requested -= 1;
                    }
                    _ => {
                        self.busy.fetch_sub(1, Ordering::SeqCst);
                        running -= 1;
                    }
                }
            }
        });
    }

    fn occupy(&self) -> bool {
        let one_more = |busy| (busy < self.limit).then_some(busy + 1);
        self.busy.fetch_update(Ordering::SeqCst, Ordering::SeqCst, one_more).is_ok()
    }

    /// A thread that waits for tokens.
    fn token_waiter(&self, events: mpsc::Sender<Event>) -> Option<HelperThread> {
        let deliver = move |token: io::Result<_>| _ = token.map(|t| events.send(Event::Token(t)));
        self.server.clone()?.into_helper_thread(deliver).ok()
    }

    /// Takes up to `wanted` extra job slots, without waiting. Call it from a task.
    pub fn spare(&self, wanted: usize) -> Spare<'_> {
        let mut spare = Spare { pool: self, tokens: Vec::new() };
        while spare.count() < wanted && self.occupy() {
            match self.server.as_ref().map(Client::try_acquire) {
                None => spare.tokens.push(None),
                Some(Ok(token @ Some(_))) => spare.tokens.push(token),
                Some(_) => {
                    self.busy.fetch_sub(1, Ordering::SeqCst);
                    break;
                }
            }
        }
        spare
    }

    /// Does `work` on each item. After a failure nothing new starts, what has started is waited
    /// for, and the error of the earliest item is returned.
    pub fn map<T: Sync, R: Send, E: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        let results = Mutex::new(Vec::new());
        lock(&results).resize_with(items.len(), || None);
        let work = |index: usize| {
            let result = work(&items[index]);
            lock(&results)[index].insert(result).is_ok()
        };
        self.run(&InOrder { left: Mutex::new(0..items.len()), work: &work });
        let mut values = Vec::new();
        for result in &mut *lock(&results) {
            values.extend(result.take().transpose()?);
        }
        Ok(values)
    }
}

/// Runs a task on a new thread, or on this one if the system allows no more threads.
fn start<'scope>(scope: &'scope thread::Scope<'scope, '_>, task: Task<'scope>, done: DoneSignal) {
    let task = Arc::new(Mutex::new(Some((task, done))));
    let run = move || {
        let taken = lock(&task).take();
        if let Some((task, _done)) = taken {
            task();
        }
    };
    if thread::Builder::new().spawn_scoped(scope, run.clone()).is_err() {
        run();
    }
}

/// Tasks that need nothing from each other. `work` says whether it succeeded.
struct InOrder<'a> {
    left: Mutex<Range<usize>>,
    work: &'a (dyn Fn(usize) -> bool + Sync),
}

impl Work for InOrder<'_> {
    fn ready(&self) -> usize {
        lock(&self.left).len()
    }

    fn take(&self) -> Option<Task<'_>> {
        let mut next = Some(lock(&self.left).next()?);
        // One task works through several items, since starting a thread can cost more than a small
        // item.
        Some(Box::new(move || {
            while let Some(index) = next {
                if !(self.work)(index) {
                    *lock(&self.left) = 0..0;
                }
                next = lock(&self.left).next();
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn work_goes_on_when_the_jobserver_has_no_token() {
        let pool = Pool::with(Some(Client::new(0).unwrap()), 4);
        assert_eq!(pool.map(&[1, 2, 3], |n| Ok::<_, ()>(n * 2)), Ok(vec![2, 4, 6]));
    }

    #[test]
    fn each_token_adds_one_worker_and_is_given_back() {
        let server = Client::new(2).unwrap();
        let pool = Pool::with(Some(server.clone()), 8);
        let (three_at_once, running, most) =
            (Barrier::new(3), AtomicUsize::new(0), AtomicUsize::new(0));
        let work = |_: &u8| {
            most.fetch_max(running.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            three_at_once.wait();
            Ok::<_, ()>(running.fetch_sub(1, Ordering::SeqCst))
        };
        pool.map(&[0; 9], work).unwrap();
        assert_eq!((most.into_inner(), server.available().unwrap()), (3, 2));
    }

    // Only an inherited jobserver can be asked without waiting, so tests/speed covers spare tokens.
    #[test]
    fn spare_slots_stay_within_the_limit_and_are_given_back() {
        for (limit, expected) in [(1, 0), (4, 3), (16, 6)] {
            let pool = Pool::with(None, limit);
            let counts = pool.map(&[()], |_| Ok::<_, ()>([0; 2].map(|_| pool.spare(6).count())));
            assert_eq!(counts, Ok(vec![[expected; 2]]));
        }
    }

    #[test]
    fn nothing_starts_after_a_failure() {
        let started = AtomicUsize::new(0);
        let work =
            |n: &usize| if started.fetch_add(1, Ordering::SeqCst) == 1 { Err(*n) } else { Ok(()) };
        assert_eq!(Pool::with(None, 1).map(&[0, 1, 2, 3], work), Err(1));
        assert_eq!(started.into_inner(), 2);
    }

    #[test]
    fn a_task_can_use_the_pool_that_it_fills() {
        let pool = Pool::with(None, 1);
        let rows = pool.map(&[1, 2], |row| pool.map(&[10, 20], |it| Ok::<_, ()>(row + it)));
        assert_eq!(rows, Ok(vec![vec![11, 21], vec![12, 22]]));
    }
}

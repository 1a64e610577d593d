//! Parallel work within Cargo's job limit.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, mpsc};
use std::thread;

use jobserver::{Acquired, Client};

use crate::error::Result;
use crate::host::{Host, lock};

/// The right to run a number of processes at once.
#[derive(Debug)]
pub(super) struct Jobs {
    server: Option<Client>,
    limit: usize,
}

enum Event {
    /// Leave to start one more worker, with the jobserver's token if there is a jobserver.
    Slot(Option<Acquired>),
    WorkerDone,
}

/// Says that a worker is done even if it panics, so that the panic is seen and not waited for.
struct Farewell(mpsc::Sender<Event>);

impl Drop for Farewell {
    fn drop(&mut self) {
        let _ = self.0.send(Event::WorkerDone);
    }
}

#[allow(unsafe_code)]
fn cargos_jobserver() -> Option<Client> {
    static CLIENT: OnceLock<Option<Client>> = OnceLock::new();
    // SAFETY: Cargo keeps the descriptors that it names in CARGO_MAKEFLAGS open for the build
    // script, and they are checked to be pipes. The client is never dropped, so it never closes them.
    CLIENT.get_or_init(|| unsafe { Client::from_env_ext(true) }.client.ok()).clone()
}

impl Jobs {
    pub fn new(host: &Host) -> Self {
        let asked = host.unwatched_var("NUM_JOBS").and_then(|count| count.to_str()?.parse().ok());
        let limit =
            asked.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        Jobs { server: cargos_jobserver(), limit }
    }

    /// Does `work` on each item. After a failure nothing new starts, what has started is waited
    /// for, and the error of the earliest item is returned.
    pub fn map<T: Sync, R: Send, E: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        let next = AtomicUsize::new(0);
        let results = Mutex::new(Vec::new());
        let drain = || {
            loop {
                let index = next.fetch_add(1, Ordering::SeqCst);
                let Some(item) = items.get(index) else { break };
                let result = work(item);
                if result.is_err() {
                    next.store(items.len(), Ordering::SeqCst);
                }
                lock(&results).push((index, result));
            }
        };

        let (sender, events) = mpsc::channel();
        // The script's own slot needs no token. Under `-j1` it is the only one there will be.
        let _ = sender.send(Event::Slot(None));
        let more = self.limit.min(items.len()).saturating_sub(1);
        let tokens = self.server.clone().filter(|_| more > 0).map(|server| {
            let sender = sender.clone();
            server.into_helper_thread(move |token| {
                drop(token.map(|token| sender.send(Event::Slot(Some(token)))))
            })
        });
        for _ in 0..more {
            match &tokens {
                Some(Ok(tokens)) => tokens.request_token(),
                Some(Err(_)) => {}
                None => drop(sender.send(Event::Slot(None))),
            }
        }
        thread::scope(|scope| {
            // A worker ends only when no item is left, so the first to end closes the hiring.
            while let Ok(Event::Slot(token)) = events.recv() {
                let (drain, farewell) = (&drain, Farewell(sender.clone()));
                scope.spawn(move || {
                    let _held = (token, farewell);
                    drain();
                });
            }
            drop((tokens, events));
        });

        let mut results = std::mem::take(&mut *lock(&results));
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn work_goes_on_when_the_jobserver_has_no_token() {
        let jobs = Jobs { server: Some(Client::new(0).unwrap()), limit: 4 };
        assert_eq!(jobs.map(&[1, 2, 3], |n| Ok::<_, ()>(n * 2)), Ok(vec![2, 4, 6]));
    }

    #[test]
    fn each_token_adds_one_worker_and_is_given_back() {
        let server = Client::new(2).unwrap();
        let jobs = Jobs { server: Some(server.clone()), limit: 8 };
        let (three_at_once, running, most) =
            (Barrier::new(3), AtomicUsize::new(0), AtomicUsize::new(0));
        let work = |_: &u8| {
            most.fetch_max(running.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            three_at_once.wait();
            Ok::<_, ()>(running.fetch_sub(1, Ordering::SeqCst))
        };
        jobs.map(&[0; 9], work).unwrap();
        assert_eq!((most.into_inner(), server.available().unwrap()), (3, 2));
    }

    #[test]
    fn nothing_starts_after_a_failure() {
        let started = AtomicUsize::new(0);
        let work =
            |n: &usize| if started.fetch_add(1, Ordering::SeqCst) == 1 { Err(*n) } else { Ok(()) };
        assert_eq!(Jobs { server: None, limit: 1 }.map(&[0, 1, 2, 3], work), Err(1));
        assert_eq!(started.into_inner(), 2);
    }
}

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

const MOST_THREADS: usize = 64;

/// Runs `work` on all items at once, and returns the results in their order.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(usize, &T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        places.map_while(|place| Some((place, work(place, items.get(place)?)))).collect::<Vec<_>>()
    };
    let mut results = std::thread::scope(|scope| {
        // This thread works too, so one item needs no other, and a thread that cannot start costs only time.
        let helpers = (1..items.len().min(MOST_THREADS))
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, worker).ok());
        let helpers: Vec<_> = helpers.collect();
        let mut results = worker();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Lets every item finish, and then returns the first error if there is one.
pub(crate) fn try_map<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(usize, &T) -> crate::Result<R> + Sync,
) -> crate::Result<Vec<R>> {
    map(items, work).into_iter().collect()
}

/// Runs `chore` in the background, with a pause before each time, until `subject` is dropped.
pub(crate) fn repeat_while_alive<T: Send + Sync + ?Sized + 'static>(
    subject: &Arc<T>,
    pause: Duration,
    chore: impl Fn(&T) + Send + 'static,
) -> crate::Result {
    let subject = Arc::downgrade(subject);
    let started = std::thread::Builder::new().spawn(move || {
        loop {
            std::thread::sleep(pause);
            let Some(subject) = subject.upgrade() else { return };
            chore(&subject);
        }
    });
    started.map(drop).map_err(|error| {
        crate::Error::failed(format!(
            "cannot start a thread ({error}); raise the limit on processes"
        ))
    })
}

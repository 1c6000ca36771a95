use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::timeout;

/// Drops `job` when it is woken after `polls` polls, or after `time`.
///
/// The first leaves it no chance to see what woke it, such as a grant.
pub async fn cut_short(job: impl Future<Output = ()>, mut polls: u32, time: Duration) {
    let mut job = pin!(job);
    let counted = poll_fn(|cx| {
        let Some(left) = polls.checked_sub(1) else {
            return Poll::Ready(());
        };
        polls = left;
        job.as_mut().poll(cx)
    });
    match time {
        // A timer this far off would let paused time jump there.
        Duration::MAX => counted.await,
        _ => drop(timeout(time, counted).await),
    }
}

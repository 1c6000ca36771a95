use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};

use crate::{Access, DistributedLock, DistributedLockExt, Error, LockRequest, Result, millis};

/// How often an observer looks.
const LOOK_INTERVAL: Duration = millis(200);

/// The choice of one leader among many. See [`election`](DistributedLockExt::election).
#[derive(Debug)]
pub struct Election<'a, L: ?Sized> {
    pub(crate) locks: &'a L,
    pub(crate) name: &'a str,
}

/// Who leads.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// What it campaigned with.
    pub value: String,
    /// The [fence](crate::Guard::fence) of its term.
    pub fence: u64,
}

impl<'a, L: DistributedLock + ?Sized> Election<'a, L> {
    /// Waits, for ever unless told otherwise, to lead with a `value` of up to 1,024 bytes.
    ///
    /// The caller leads while the guard is held, and resigns by unlocking or dropping it. The next in
    /// line then leads at once, and after a crash within one lease. The value is the hold's label.
    pub fn campaign(&self, value: &str) -> LockRequest<'a, L> {
        self.locks.lock(self.name).label(value).wait(Duration::MAX)
    }

    /// Who leads now.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        let info = self.locks.info(self.name).await?;
        let hold = info.as_ref().and_then(|info| info.holder());
        let hold = hold.filter(|hold| hold.access == Access::Exclusive);
        Ok(hold.map(|hold| Leader {
            value: hold.label.clone().unwrap_or_default(),
            fence: hold.fence,
        }))
    }

    /// Who leads now, and then each change. It looks five times a second, so it can miss a shorter term.
    ///
    /// An outage gives one [`Error::Unreachable`], and the stream goes on. Any other error ends it.
    pub fn observe(&self) -> BoxStream<'a, Result<Option<Leader>>> {
        let (locks, name) = (self.locks, self.name);
        let next = move |last: Option<Result<Option<Leader>>>| async move {
            loop {
                match &last {
                    Some(Ok(_) | Err(Error::Unreachable(_))) => {
                        tokio::time::sleep(LOOK_INTERVAL).await
                    }
                    Some(Err(_)) => return None,
                    None => {}
                }
                let seen = Election { locks, name }.leader().await;
                let is_news = match (&last, &seen) {
                    (Some(Err(_)), Err(error)) => !error.is_unreachable(),
                    (last, seen) => last.as_ref() != Some(seen),
                };
                if is_news {
                    return Some((seen.clone(), Some(seen)));
                }
            }
        };
        stream::unfold(None, next).boxed()
    }
}

//! What jobs have in common.

use std::borrow::Borrow;
use std::time::Duration;

use lock_core::{DistributedLock, DistributedLockExt, Guard, LockRequest, Result, Retry, millis};
use tokio::time::{sleep, timeout};

use super::Worker;
use super::jobs::Want;
use super::recorder::Watched;
use crate::history::{Access, Fact};

/// How often a worker looks at its guard. The history knows only of deadlines that were seen.
const LOOK_INTERVAL: Duration = millis(200);

impl Worker<'_> {
    /// Uses a new guard, and gives it up.
    pub(super) async fn see_through(&mut self, guard: Guard, want: &Want) -> Result<()> {
        let held = self.recorder.watch(guard, want);
        match want.access {
            Access::Exclusive => self.update(&held).await,
            Access::Shared | Access::Permits { .. } => self.work(&held).await,
        }
        self.give_up(held).await;
        Ok(())
    }

    /// Gives a call random options.
    pub(super) fn vary<'r, L>(&mut self, request: LockRequest<'r, L>) -> LockRequest<'r, L>
    where
        L: DistributedLock + ?Sized,
    {
        if self.is_patient {
            let longest = self.plan.leases.iter().max().expect("a plan has leases");
            return request.lease(*longest).wait(self.plan.patience);
        }
        let request = request.lease(*self.pick(&self.plan.leases));
        let request = request.renew(self.random.u8(..5) > 0);
        match self.random.u8(..8) {
            0 => request.wait(Duration::ZERO),
            1 => request.retry(Retry::spin(4, millis(50))),
            2..5 => request.wait(self.up_to(self.plan.longest_step)),
            _ => request.wait(self.plan.longest_step),
        }
    }

    pub(super) async fn reenter<G: Borrow<Guard>>(
        &mut self,
        locks: &dyn DistributedLock,
        held: &Watched<'_, G>,
    ) -> Option<Guard> {
        let request = locks.try_lock(held.guard().name());
        let request = request.lease(*self.pick(&self.plan.leases));
        let inner = request.await.ok()??;
        // An owner that has lost the lock takes it anew, which is no re-entry.
        held.look().then(|| {
            let (hold, fence) = (held.hold, inner.fence());
            self.recorder.note(Fact::Reentered { hold, fence });
            inner
        })
    }

    /// Reads the register, works, and writes it whether or not the lock is still held.
    pub(super) async fn update<G: Borrow<Guard>>(&mut self, held: &Watched<'_, G>) {
        self.recorder.note(Fact::Read(held.hold));
        self.work(held).await;
        self.recorder.note(Fact::Wrote(held.hold));
    }

    pub(super) async fn work<G: Borrow<Guard>>(&mut self, held: &Watched<'_, G>) {
        let time = self.up_to(self.plan.longest_step);
        match self.random.u8(..8) {
            0 => {
                let lease = *self.pick(&self.plan.leases);
                held.heed(held.guard().extend(lease).await);
                held.look();
                sleep(time).await;
            }
            1..4 => drop(timeout(time, held.guard().lost()).await),
            _ => {
                let watch = async {
                    loop {
                        sleep(LOOK_INTERVAL).await;
                        held.look();
                    }
                };
                let _: std::result::Result<(), _> = timeout(time, watch).await;
            }
        }
        held.look();
    }

    pub(super) async fn give_up(&mut self, held: Watched<'_, Guard>) {
        if self.random.bool() {
            held.unlock().await;
        }
    }
}

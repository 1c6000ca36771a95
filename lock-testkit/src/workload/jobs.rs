//! What a worker does with each kind of lock.

use std::time::Duration;

use lock_core::{
    DistributedLock, DistributedLockExt, Error, Guard, LockRequest, Result, Ticket, millis,
};
use tokio::time::sleep;

use super::Worker;
use crate::history::{Access, Fact};

const PERMITS: u32 = 3;

/// One way to use a lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Job {
    /// `lock`, and an update of the register.
    Lock,
    /// The same in a closure, which re-enters.
    Scope,
    /// The same through an owner, which re-enters.
    Owner,
    /// `lock` on a name that is never used again, and so shows what idle names leave behind.
    FreshName,
    /// `read`.
    Read,
    /// `lock`, and then `downgrade`.
    Downgrade,
    /// Some permits of a semaphore.
    Permits,
    /// `lock_all` on all the names.
    All,
    /// `lock` with `hold_at_least` and `hold_at_most`.
    Bounded,
    /// `once_per`.
    OncePer,
    /// `campaign`.
    Campaign,
    /// A hold of any kind becomes a ticket, which its issuer redeems unless a rival is quicker.
    Ticket,
    /// `redeem` of the latest ticket that any worker has issued.
    Rival,
}

impl Job {
    /// Every job.
    pub const ALL: &[Self] = &[
        Self::Lock,
        Self::Scope,
        Self::Owner,
        Self::FreshName,
        Self::Read,
        Self::Downgrade,
        Self::Permits,
        Self::All,
        Self::Bounded,
        Self::OncePer,
        Self::Campaign,
        Self::Ticket,
        Self::Rival,
    ];
}

/// What a call asks for.
#[derive(Debug, Clone)]
pub(super) struct Want {
    pub names: Vec<String>,
    pub access: Access,
}

impl Want {
    fn one(name: impl Into<String>, access: Access) -> Self {
        let names = vec![name.into()];
        Self { names, access }
    }

    fn of<'a, L: DistributedLock + ?Sized>(&'a self, locks: &'a L) -> LockRequest<'a, L> {
        match (&self.names[..], self.access) {
            ([name], Access::Exclusive) => locks.lock(name),
            ([name], Access::Shared) => locks.read(name),
            ([name], Access::Permits { taken, of }) => locks.semaphore(name, of).acquire(taken),
            (names, _) => locks.lock_all(names),
        }
    }
}

impl Worker<'_> {
    pub(super) async fn do_a_job(&mut self) {
        if let Some(schedule) = self.schedule.filter(|_| !self.is_patient)
            && self.random.bool()
        {
            let want = Want::one(&schedule.name, Access::Exclusive);
            let result = self.once_per(&want, schedule.period).await;
            self.note_failure(result);
        }
        let job = *self.pick(&self.plan.jobs);
        let want = self.want_for(job);
        let result = match job {
            // Some of the others have steps that do not wait.
            _ if self.is_patient => self.plain(&want).await,
            Job::Lock | Job::FreshName | Job::Read | Job::Permits | Job::All => {
                self.plain(&want).await
            }
            Job::Scope => self.scope(&want).await,
            Job::Owner => self.owner(&want).await,
            Job::Downgrade => self.downgrade(&want).await,
            Job::Bounded => self.bounded(&want).await,
            Job::OncePer => self.once_per(&want, self.plan.longest_step / 2).await,
            Job::Campaign => self.campaign(&want).await,
            Job::Ticket => self.issue_and_redeem().await,
            Job::Rival => self.redeem_anothers().await,
        };
        self.note_failure(result);
    }

    fn note_failure(&self, result: Result<()>) {
        match result {
            Ok(()) | Err(Error::Lost { .. }) => {}
            Err(error) => self.recorder.note(Fact::Failed {
                error: error.to_string(),
                was_patient: self.is_patient,
            }),
        }
    }

    fn want_for(&mut self, job: Job) -> Want {
        let (names, access) = (&self.plan.names, Access::Exclusive);
        let name = self.pick(names);
        match job {
            Job::FreshName => Want::one(format!("{name}:{:x}", self.random.u64(..)), access),
            Job::Read => Want::one(name, Access::Shared),
            Job::Permits => {
                let (taken, of) = (*self.pick(&[1, 1, 1, 2, PERMITS]), PERMITS);
                // Mostly a name of its own, where other kinds do not keep it from filling up.
                let own = format!("{}:permits", names[0]);
                let name = if self.random.u8(..4) > 0 { &own } else { name };
                Want::one(name, Access::Permits { taken, of })
            }
            Job::All => Want {
                names: names.clone(),
                access,
            },
            _ => Want::one(name, access),
        }
    }

    async fn plain(&mut self, want: &Want) -> Result<()> {
        let locks = self.locks.clone();
        let guard = self.vary(want.of(&*locks)).await?;
        self.see_through(guard, want).await
    }

    async fn scope(&mut self, want: &Want) -> Result<()> {
        let locks = self.locks.clone();
        let request = self.vary(want.of(&*locks));
        let body = async |guard: &Guard| {
            let held = self.recorder.watch(guard, want);
            let _inner = self.reenter(&*locks, &held).await;
            self.update(&held).await;
        };
        request.run(body).await
    }

    async fn owner(&mut self, want: &Want) -> Result<()> {
        let owner = self.locks.owner();
        let held = self.recorder.watch(self.vary(want.of(&owner)).await?, want);
        let inner = self.reenter(&owner, &held).await;
        self.work(&held).await;
        drop(inner);
        self.update(&held).await;
        self.give_up(held).await;
        Ok(())
    }

    async fn downgrade(&mut self, want: &Want) -> Result<()> {
        let locks = self.locks.clone();
        let guard = self.vary(want.of(&*locks)).await?;
        let mut held = self.recorder.watch(guard, want);
        self.update(&held).await;
        held.downgrade().await;
        self.work(&held).await;
        self.give_up(held).await;
        Ok(())
    }

    async fn bounded(&mut self, want: &Want) -> Result<()> {
        let (locks, step) = (self.locks.clone(), self.plan.longest_step);
        let (at_least, more) = (self.up_to(step), self.up_to(step));
        let request = self.vary(want.of(&*locks)).hold_at_least(at_least);
        let guard = request.hold_at_most(at_least + more + millis(100)).await?;
        self.see_through(guard, want).await
    }

    async fn once_per(&mut self, want: &Want, period: Duration) -> Result<()> {
        let locks = self.locks.clone();
        let request = self.vary(want.of(&*locks)).if_free();
        if let Some(guard) = request.once_per(period).await? {
            let held = self.recorder.watch(guard, want);
            held.count_as_run();
            self.update(&held).await;
            self.give_up(held).await;
        }
        Ok(())
    }

    async fn campaign(&mut self, want: &Want) -> Result<()> {
        let locks = self.locks.clone();
        let request = locks.election(&want.names[0]).campaign("a worker");
        let guard = self.vary(request.wait(self.plan.longest_step)).await?;
        self.see_through(guard, want).await
    }

    async fn issue_and_redeem(&mut self) -> Result<()> {
        let kind = *self.pick(&[Job::Lock, Job::Read, Job::Permits, Job::All]);
        let (locks, want) = (self.locks.clone(), self.want_for(kind));
        let request = self.vary(want.of(&*locks)).lease(self.ticket_lease());
        let mut held = self.recorder.watch(request.await?, &want);
        sleep(self.up_to(self.plan.longest_step / 4)).await;
        let ticket = held.leave().into_ticket().await?;
        self.postbox.0.replace(Some((ticket.clone(), want.clone())));
        sleep(self.up_to(self.plan.longest_step / 4)).await;
        self.redeem(&ticket, &want).await
    }

    async fn redeem_anothers(&mut self) -> Result<()> {
        let latest = self.postbox.0.borrow().clone();
        match latest {
            Some((ticket, want)) => self.redeem(&ticket, &want).await,
            None => self.issue_and_redeem().await,
        }
    }

    async fn redeem(&mut self, ticket: &Ticket, want: &Want) -> Result<()> {
        let locks = self.locks.clone();
        let guard = locks.redeem(ticket).lease(self.ticket_lease()).await?;
        self.see_through(guard, want).await
    }

    /// A ticket that nobody redeems keeps its lock for this long.
    fn ticket_lease(&self) -> Duration {
        self.plan.leases[0]
    }
}

//! Random operations, beside a model that is too simple to be wrong.

use std::collections::BTreeSet;

use lock_core::{
    Access, DistributedLock, DistributedLockExt, Error, Guard, Holder, Options, Owner, millis, secs,
};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{is_lost, is_timeout};
use crate::{Client, Rig, Scene, soon};

const SEQUENCES: usize = 12;
const PERMITS: u32 = 3;

/// Actors 0 and 1 are two clients. Actors 2 and 3 are an owner on each.
#[derive(Debug, Clone, Copy)]
enum Step {
    Take {
        actor: usize,
        name: usize,
        access: Access,
        wait_ms: u64,
    },
    TakeBoth {
        actor: usize,
    },
    Use {
        guard: usize,
        action: Action,
    },
    Force {
        name: usize,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Action {
    Unlock,
    Drop,
    Extend,
    Downgrade,
    PassTo(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let access = prop_oneof![
        Just(Access::Exclusive),
        Just(Access::Shared),
        (1..3u32).prop_map(|count| Access::Permits { count, of: PERMITS }),
    ];
    let take = (
        0..4usize,
        0..2usize,
        access,
        prop_oneof![2 => Just(0), 1 => Just(5)],
    );
    let action = prop_oneof![
        2 => Just(Action::Unlock),
        2 => Just(Action::Drop),
        1 => Just(Action::Extend),
        1 => Just(Action::Downgrade),
        1 => (0..4usize).prop_map(Action::PassTo),
    ];
    let step = prop_oneof![
        9 => take.prop_map(|(actor, name, access, wait_ms)| Step::Take { actor, name, access, wait_ms }),
        1 => (0..2usize).prop_map(|actor| Step::TakeBoth { actor }),
        7 => (0..8usize, action).prop_map(|(guard, action)| Step::Use { guard, action }),
        1 => (0..2usize).prop_map(|name| Step::Force { name }),
    ];
    prop::collection::vec(step, 1..30)
}

/// A guard, and what the model says of it. Guards with the same `hold` have re-entered.
struct Entry {
    guard: Guard,
    hold: usize,
    actor: usize,
    access: Access,
    /// Those of its names that have not been broken.
    names: Vec<usize>,
    is_held: bool,
}

struct Trial<'a> {
    clients: &'a [Client; 2],
    owners: [Owner; 2],
    names: [String; 2],
    entries: Vec<Entry>,
    /// The name, access and fence of every hold so far.
    history: Vec<(usize, Access, u64)>,
}

impl Trial<'_> {
    fn actor(&self, actor: usize) -> &dyn DistributedLock {
        match actor {
            0 | 1 => &*self.clients[actor],
            _ => &self.owners[actor - 2],
        }
    }

    fn on(&self, name: usize) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(move |entry| entry.names.contains(&name))
    }

    fn has_room(&self, name: usize, access: Access) -> bool {
        let permits = |access| match access {
            Access::Permits { count, .. } => count,
            _ => 0,
        };
        let used: u32 = self.on(name).map(|entry| permits(entry.access)).sum();
        used + permits(access) <= PERMITS && !self.on(name).any(|e| e.access.excludes(access))
    }

    fn begin(
        &mut self,
        guard: Guard,
        actor: usize,
        access: Access,
        names: Vec<usize>,
    ) -> Result<(), TestCaseError> {
        for &(name, earlier, fence) in &self.history {
            prop_assert!(
                !names.contains(&name) || !earlier.excludes(access) || fence < guard.fence()
            );
        }
        self.history
            .extend(names.iter().map(|name| (*name, access, guard.fence())));
        let (hold, is_held) = (self.history.len(), true);
        self.entries.push(Entry {
            guard,
            hold,
            actor,
            access,
            names,
            is_held,
        });
        Ok(())
    }

    async fn take(
        &mut self,
        actor: usize,
        name: usize,
        access: Access,
        wait_ms: u64,
    ) -> Result<(), TestCaseError> {
        let mut options = Options::default();
        (options.access, options.wait) = (access, Some(millis(wait_ms)));
        let result = self.actor(actor).acquire(&self.names[name], options).await;
        let reenters = |entry: &&Entry| {
            actor >= 2
                && entry.actor == actor
                && entry.access.capacity().or(access.capacity()).is_none()
        };
        let own = self
            .on(name)
            .filter(reenters)
            .max_by_key(|e| e.access == Access::Exclusive);
        match own {
            Some(own) if own.access == Access::Shared && access == Access::Exclusive => {
                prop_assert!(matches!(result, Err(Error::Invalid(_))), "{result:?}");
            }
            Some(own) => {
                let (guard, hold, names, is_held) = (result?, own.hold, vec![name], true);
                prop_assert_eq!(guard.fence(), own.guard.fence());
                self.entries.push(Entry {
                    guard,
                    hold,
                    actor,
                    access,
                    names,
                    is_held,
                });
            }
            None if self.has_room(name, access) => {
                self.begin(result?, actor, access, vec![name])?
            }
            None => prop_assert!(is_timeout(&result), "{result:?}"),
        }
        Ok(())
    }

    async fn act(&mut self, index: usize, action: Action) -> Result<(), TestCaseError> {
        let mut entry = self.entries.remove(index);
        let is_alone = self.entries.iter().all(|other| other.hold != entry.hold);
        match action {
            Action::Unlock => {
                let result = entry.guard.unlock().await;
                prop_assert!(
                    if entry.is_held {
                        result.is_ok()
                    } else {
                        is_lost(&result)
                    },
                    "{result:?}"
                );
                return Ok(());
            }
            Action::Drop => return Ok(()),
            // An owner that came by a second hold of one name would re-enter only the later.
            Action::PassTo(actor)
                if entry.is_held
                    && is_alone
                    && (actor < 2
                        || entry.access == Access::Exclusive && entry.names.len() == 1) =>
            {
                let ticket = entry.guard.into_ticket().await?;
                let guard = self.actor(actor).redeem(&ticket).await?;
                return self.begin(guard, actor, entry.access, entry.names);
            }
            Action::Extend => {
                prop_assert_eq!(entry.guard.extend(secs(40)).await.is_ok(), entry.is_held)
            }
            Action::Downgrade if entry.is_held && entry.access == Access::Exclusive => {
                entry.guard.downgrade().await?;
                entry.access = Access::Shared;
            }
            Action::Downgrade | Action::PassTo(_) => {}
        }
        self.entries.push(entry);
        Ok(())
    }

    async fn step(&mut self, step: Step) -> Result<(), TestCaseError> {
        match step {
            Step::Take {
                actor,
                name,
                access,
                wait_ms,
            } => self.take(actor, name, access, wait_ms).await?,
            Step::TakeBoth { actor } => {
                let guard = self.clients[actor].lock_all(&self.names).if_free().await?;
                prop_assert_eq!(guard.is_some(), self.on(0).chain(self.on(1)).count() == 0);
                if let Some(guard) = guard {
                    self.begin(guard, actor, Access::Exclusive, vec![0, 1])?;
                }
            }
            Step::Use { .. } if self.entries.is_empty() => {}
            Step::Use { guard, action } => self.act(guard % self.entries.len(), action).await?,
            Step::Force { name } => {
                let broken = self.clients[0].force_unlock(&self.names[name]).await?;
                prop_assert_eq!(broken.is_some(), self.on(name).count() > 0);
                for entry in self.entries.iter_mut().filter(|e| e.names.contains(&name)) {
                    soon("the holder is told", entry.guard.lost()).await;
                    entry.names.retain(|other| *other != name);
                    entry.is_held = false;
                }
            }
        }
        self.compare().await
    }

    /// Each client's answer comes after its own background releases, so these end up in order too.
    async fn compare(&self) -> Result<(), TestCaseError> {
        for Entry {
            guard,
            hold,
            is_held,
            ..
        } in &self.entries
        {
            let count = self
                .entries
                .iter()
                .filter(|other| other.hold == *hold)
                .count();
            prop_assert_eq!(
                (guard.is_held(), guard.hold_count() as usize),
                (*is_held, count)
            );
        }
        for (index, name) in self.names.iter().enumerate() {
            tokio::try_join!(self.clients[0].info(name), self.clients[1].info(name))?;
            // Another client sees no more of a fence than the server's part.
            let fence = |holder| match holder {
                Holder::Client(hold) => hold.fence >> 10,
                _ => 0,
            };
            let holders = self.clients[1].info(name).await?.map(|info| info.holders);
            let seen: BTreeSet<u64> = holders.into_iter().flatten().map(fence).collect();
            prop_assert_eq!(
                seen,
                self.on(index).map(|e| e.guard.fence() >> 10).collect()
            );
        }
        Ok(())
    }
}

/// Set `DISTLOCK_TEST_SEED` to try other sequences.
pub async fn random_operations_agree_with_the_model<R: Rig>(scene: Scene<R>) {
    let seed =
        std::env::var("DISTLOCK_TEST_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    println!("DISTLOCK_TEST_SEED={seed}");
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed),
        ..Config::default()
    });
    let clients = scene.clients().await;
    let failure_of = async |steps: Vec<Step>| {
        let mut trial = Trial {
            clients: &clients,
            owners: clients.each_ref().map(|client| client.owner()),
            names: [(); 2].map(|()| scene.named(fastrand::u64(..))),
            entries: Vec::new(),
            history: Vec::new(),
        };
        for step in &steps {
            if let Err(error) = trial.step(*step).await {
                return Some(format!("{error}\nat {step:?} of {steps:?}"));
            }
        }
        None
    };
    for _ in 0..SEQUENCES {
        let mut tree = steps().new_tree(&mut runner).unwrap();
        let Some(mut smallest) = failure_of(tree.current()).await else {
            continue;
        };
        let mut can_go_on = tree.simplify();
        while can_go_on {
            can_go_on = match failure_of(tree.current()).await {
                Some(failure) => {
                    smallest = failure;
                    tree.simplify()
                }
                None => tree.complicate(),
            };
        }
        panic!("with seed {seed}: {smallest}");
    }
    scene.is_left_clean().await;
}

//! What a quorum asks its nodes and what it answers, given their votes.

mod inspection;
mod members;
mod releases;
mod seats;
mod votes;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lock_core::recovery::EpochId;
use lock_core::store::{
    About, Approach, Ballot, Event, Fence, HoldState, Name, Notice, Op, Origin, Outcome, Request,
    Retain, Role, Seats, Snapshot, Source, Stake, Stance, Standing, Status, Store, Stored, Token,
};
use lock_core::time::SimulatedTime;
use lock_core::{Access, Config, Error, millis, secs};
use lock_redlock::Quorum;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::puppet::{CLIENT, Call, Puppet, RIVAL, busy, busy_with, outage, pass, settle};

const GRANTED: Outcome = Outcome::Granted(Fence(1));
const RELEASE: Op = Op::Release(None);

/// A running quorum, with the test in place of both the engine and the nodes.
struct Board {
    nodes: Vec<Puppet>,
    store: Arc<dyn Store>,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Board {
    /// No node has been heard from yet.
    fn unheard(size: usize) -> Self {
        let nodes: Vec<_> = (0..size).map(|n| Puppet::new(format!("n{n}"))).collect();
        let context = nodes[0].context(Config::default()).unwrap();
        let store = Quorum::from_iter(nodes.clone()).open(&context, Role::Sole);
        let (store, events) = (store.unwrap(), Arc::new(Mutex::new(Vec::new())));
        let (running, reported) = (store.clone(), events.clone());
        tokio::spawn(async move { running.run(&|new| reported.lock().extend(new)).await });
        Self {
            nodes,
            store,
            events,
        }
    }

    async fn new(size: usize) -> Self {
        let board = Self::unheard(size);
        for node in 0..size {
            board.is_well(node).await;
        }
        board
    }

    /// Has `node` report the status of a sound node, after `change`.
    async fn reports(&self, node: usize, change: impl FnOnce(&mut Status)) {
        let mut status = Status {
            asked: self.nodes[node].now(),
            server: Some(node as u64),
            epoch: EpochId(node as u64 + 1),
            counter: Fence(0),
            clock: 0,
            grace: Duration::ZERO,
            longest_grace: secs(30),
            standing: Standing::Voter,
        };
        change(&mut status);
        self.nodes[node].tell(Event::Status(status)).await;
    }

    async fn is_well(&self, node: usize) {
        self.reports(node, |_| ()).await;
    }

    async fn has_forgotten(&self, node: usize, epoch: u64, grace: Duration) {
        let change = |s: &mut Status| {
            (s.standing, s.epoch, s.grace) = (Standing::Recovering, EpochId(epoch), grace)
        };
        self.reports(node, change).await;
    }

    /// The first nodes report these standings, and sit out a grace unless they are admitted.
    async fn with(standings: &[Standing]) -> Self {
        let board = Self::unheard(3);
        for (node, &standing) in standings.iter().enumerate() {
            let grace = secs(if standing == Standing::Voter { 0 } else { 30 });
            board
                .reports(node, |s| (s.standing, s.grace) = (standing, grace))
                .await;
        }
        board
    }

    fn ask(&self, serial: u64, op: Op) {
        self.store.send(&mut vec![Request {
            name: name(),
            token: token(serial),
            sent: self.nodes[0].now(),
            tag: 0,
            op,
        }]);
    }

    /// Has `node` answer the one request that it has, which is returned.
    async fn votes(&self, node: usize, outcome: Outcome) -> Request {
        let [request] = self.nodes[node].gets();
        self.nodes[node].answer(&request, outcome).await;
        request
    }

    /// The first nodes answer together, and the others keep their requests.
    async fn vote(&self, outcomes: impl IntoIterator<Item = Outcome>) -> Op {
        let cast = |(node, outcome): (&Puppet, _)| {
            let [request] = node.gets();
            node.post(Event::Answer(request.clone(), outcome));
            request.op
        };
        let mut ops: Vec<Op> = self.nodes.iter().zip(outcomes).map(cast).collect();
        settle().await;
        ops.remove(0)
    }

    /// Asks, and returns the answer that these votes give at once.
    async fn decides<const N: usize>(
        &self,
        serial: u64,
        op: Op,
        outcomes: [Outcome; N],
    ) -> Option<Outcome> {
        self.ask(serial, op);
        self.vote(outcomes).await;
        self.answer()
    }

    fn answer(&self) -> Option<Outcome> {
        match &std::mem::take(&mut *self.events.lock())[..] {
            [] => None,
            // The nodes' clocks are not the subject of a look.
            [Event::Answer(_, Outcome::Seen(seen))] => Some(Outcome::Seen(Box::new(Snapshot {
                now: Duration::ZERO,
                ..*seen.clone()
            }))),
            [Event::Answer(_, outcome)] => Some(outcome.clone()),
            events => panic!("{events:#?}"),
        }
    }

    fn checks(&self) -> Vec<usize> {
        let take = |node: &Puppet| std::mem::take(&mut node.seen().checks);
        self.nodes.iter().map(take).collect()
    }
}

fn name() -> Name {
    Name::new("a").unwrap()
}

fn token(serial: u64) -> Token {
    let client = CLIENT;
    Token { client, serial }
}

fn stake(access: Access) -> Stake {
    let about = About {
        count: 1,
        thread: "".into(),
        label: None,
    };
    Stake {
        access,
        seats: None,
        about,
        reservation: None,
    }
}

fn acquire(approach: Approach, access: Access) -> Op {
    Op::Acquire {
        lease: secs(30),
        approach,
        stake: stake(access),
        ballot: None,
    }
}

fn try_once() -> Op {
    acquire(Approach::Try, Access::Exclusive)
}

fn queue() -> Op {
    acquire(Approach::Queue, Access::Exclusive)
}

fn renew(access: Access) -> Op {
    Op::Renew {
        lease: secs(30),
        fence: Fence(1),
        stake: stake(access),
        refill: false,
    }
}

fn ballot(op: &Op) -> Ballot {
    let Op::Acquire { ballot, .. } = op else {
        panic!("{op:?}")
    };
    ballot.unwrap()
}

fn error(answer: Option<Outcome>) -> Error {
    let Some(Outcome::Failed(failure)) = answer else {
        panic!("{answer:?}")
    };
    failure.error.clone()
}

fn down() -> Outcome {
    Outcome::not_done(outage())
}

fn refused() -> Outcome {
    Outcome::not_done(Error::Refused("no".into()))
}

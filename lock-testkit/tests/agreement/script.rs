//! Random calls, described apart from either store.

use std::time::Duration;

use lock_core::store::{PLACE_LEASE, Role, Stance};
use lock_core::{Access, millis, secs};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

pub const TOKENS: usize = 6;
pub const SHORT_LEASE: Duration = millis(700);
pub const LEASES: [Duration; 3] = [SHORT_LEASE, secs(3600), secs(7200)];
/// It ends with the places.
pub const GRACE: Duration = PLACE_LEASE;
/// More short waits would add up to nearly a place's lease.
const MOST_WAITS: usize = 2;

#[derive(Debug, Clone)]
pub struct Script {
    pub role: Role,
    /// What each token is for.
    pub parts: Vec<Part>,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, Copy)]
pub struct Part {
    pub name: &'static str,
    pub access: Access,
    /// Otherwise it is the token of a client that may be dead.
    pub is_listening: bool,
    pub way: Way,
}

#[derive(Debug, Clone)]
pub enum Step {
    /// One batch.
    Send(Vec<Call>),
    Wait(Wait),
    /// The record goes, with the locks or without them.
    LoseData {
        keeps_locks: bool,
    },
}

#[derive(Debug, Clone, Copy)]
pub enum Wait {
    ShortLeasesEnd,
    PlacesLapse,
}

impl Wait {
    pub fn length(self) -> Duration {
        millis(20)
            + match self {
                Self::ShortLeasesEnd => SHORT_LEASE,
                Self::PlacesLapse => PLACE_LEASE,
            }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Call {
    New(usize, Verb),
    /// The last request once more.
    Repeat,
    /// Any earlier one.
    Late(Index),
}

#[derive(Debug, Clone, Copy)]
pub enum Verb {
    Acquire {
        lease: Duration,
        queues: bool,
        stance: Stance,
        first_seat: u16,
    },
    Renew {
        lease: Duration,
        refill: bool,
        downgrade: bool,
        reserve: Option<Duration>,
    },
    Release,
    LeaveTicket,
    LeaveReservation(Duration),
    Restore(Duration),
    Break,
}

/// How a token comes by its lock. One that goes by another token never queues.
#[derive(Debug, Clone, Copy)]
pub enum Way {
    Usual,
    Redeem(usize),
    Beside(usize),
}

impl Script {
    pub fn strategy(role: Role) -> impl Strategy<Value = Self> {
        let steps = prop_oneof![
            400 => vec(call(), 1..5).prop_map(Step::Send),
            16 => any::<bool>().prop_map(|keeps_locks| Step::LoseData { keeps_locks }),
            8 => Just(Step::Wait(Wait::ShortLeasesEnd)),
            3 => Just(Step::Wait(Wait::PlacesLapse)),
        ];
        (parts(role), vec(steps, 1..20)).prop_map(move |(parts, mut steps)| {
            let mut waits = 0;
            steps.retain(|step| {
                waits += usize::from(matches!(step, Step::Wait(_)));
                waits <= MOST_WAITS || !matches!(step, Step::Wait(_))
            });
            Self { role, parts, steps }
        })
    }

    /// How long its calls may take in all, with no lease ending because of that.
    pub fn slack(&self) -> Duration {
        SHORT_LEASE - millis(20)
    }
}

fn parts(role: Role) -> impl Strategy<Value = Vec<Part>> {
    let permits = |count, of| Access::Permits { count, of };
    let kinds = vec![
        vec![Access::Exclusive],
        vec![Access::Exclusive, Access::Shared, Access::Shared],
        vec![permits(1, 3), permits(1, 3), permits(2, 3)],
        vec![
            Access::Exclusive,
            Access::Shared,
            permits(1, 3),
            permits(2, 3),
            permits(1, 2),
        ],
    ];
    // A node's counter serves all names, and the Lua steps it once for a whole batch. So which
    // ballots count as late would differ, harmlessly, as soon as there were two names.
    let names = match role {
        Role::Sole => vec!["a", "a", "a", "b"],
        Role::Node => vec!["a"],
    };
    select(kinds).prop_flat_map(move |accesses| {
        let way = prop_oneof![
            8 => Just(Way::Usual),
            2 => (0..TOKENS).prop_map(Way::Redeem),
            1 => (0..TOKENS).prop_map(Way::Beside),
        ];
        let part = (
            select(names.clone()),
            select(accesses),
            prop::bool::weighted(0.7),
            way,
        );
        let part = part.prop_map(|(name, access, is_listening, way)| Part {
            name,
            access,
            is_listening,
            way,
        });
        vec(part, TOKENS)
    })
}

fn call() -> impl Strategy<Value = Call> {
    let lease = || select(LEASES.to_vec());
    let stance = select(vec![
        Stance::Keep,
        Stance::GiveWay,
        Stance::GiveWay,
        Stance::StandAside,
    ]);
    let verb = prop_oneof![
        12 => (lease(), prop::bool::weighted(0.7), stance, 0..3u16).prop_map(|(lease, queues, stance, first_seat)| {
            Verb::Acquire { lease, queues, stance, first_seat }
        }),
        5 => (lease(), any::<bool>(), prop::bool::weighted(0.2), prop::option::weighted(0.2, lease())).prop_map(|(lease, refill, downgrade, reserve)| {
            Verb::Renew { lease, refill, downgrade, reserve }
        }),
        6 => Just(Verb::Release),
        1 => Just(Verb::LeaveTicket),
        1 => lease().prop_map(Verb::LeaveReservation),
        1 => lease().prop_map(Verb::Restore),
        1 => Just(Verb::Break),
    ];
    prop_oneof![
        8 => (0..TOKENS, verb).prop_map(|(token, verb)| Call::New(token, verb)),
        1 => Just(Call::Repeat),
        1 => any::<Index>().prop_map(Call::Late),
    ]
}

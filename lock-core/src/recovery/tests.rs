use std::assert_matches;
use std::time::Duration;

use super::*;
use crate::store::{Admission, Fence, Role, Standing};
use crate::time::Moment;
use crate::{Config, millis, secs};

/// The server's clock at the first look. It has been up for a minute.
const FIRST_LOOK: Duration = secs(1_800_000_000);
const GRACE: Duration = secs(10);

/// A client and a server that have been through nothing yet.
#[derive(Clone)]
struct Case {
    seen: Observation,
    memory: Option<Memory>,
    config: Config,
    role: Role,
    admission: Option<Admission>,
}

impl Case {
    fn blank() -> Self {
        let server = ServerInfo {
            identity: Identity {
                process: 1,
                history: 10,
                ..Identity::default()
            },
            started: FIRST_LOOK - secs(60),
            is_untouched: true,
            ..ServerInfo::default()
        };
        let seen = Observation {
            clock: ClockReading {
                time: FIRST_LOOK,
                ..ClockReading::default()
            },
            record: Found::Nothing,
            server: Some(server),
            node: 0,
            database: 0,
            is_local: false,
            former_primary: None,
            predecessor: None,
        };
        Self {
            seen,
            memory: None,
            config: Config::default(),
            role: Role::Sole,
            admission: None,
        }
    }

    /// The record is a minute old, and the client verified it a second ago.
    fn in_use() -> Self {
        let mut case = Self::blank();
        case.settle();
        case.pass(secs(60));
        case.settle();
        case.pass(secs(1));
        case
    }

    fn fresh(mut self) -> Self {
        self.memory = None;
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn server(&mut self) -> &mut ServerInfo {
        self.seen.server.as_mut().unwrap()
    }

    fn record(&mut self) -> &mut Record {
        match &mut self.seen.record {
            Found::Record(record) => record,
            other => panic!("{other:?}"),
        }
    }

    fn pass(&mut self, time: Duration) {
        let clock = &mut self.seen.clock;
        (clock.time, clock.asked, clock.arrived) =
            (clock.time + time, clock.asked + time, clock.arrived + time);
    }

    fn restart(&mut self, ago: Duration) {
        let started = self.seen.clock.time - ago;
        let server = self.server();
        (
            server.identity.process,
            server.identity.history,
            server.started,
        ) = (2, 20, started);
    }

    /// A replica takes over at `offset`, and the primary follows it from `former_offset`.
    fn fail_over(&mut self, offset: u64, former_offset: u64) {
        let (clock, mut former) = (self.seen.clock, *self.server());
        let promotion = |offset| {
            Some(Promotion {
                previous: 10,
                offset,
            })
        };
        (former.identity.history, former.promotion) = (20, promotion(former_offset));
        self.restart(secs(3600));
        self.server().promotion = promotion(offset);
        self.seen.former_primary = Some(FormerPrimary {
            server: former,
            clock,
        });
    }

    fn decide(&self) -> Decision {
        let client = Client {
            config: &self.config,
            role: self.role,
            memory: self.memory.as_ref(),
            admission: self.admission,
            random: 0,
        };
        decide(&self.seen, &client)
    }

    /// Installs what is decided, which a second look has to find true. Returns the pause.
    fn settle(&mut self) -> Option<Pause> {
        if let Decision::Install(record) = self.decide() {
            self.seen.record = Found::Record(record);
        }
        let Decision::Keep(record) = self.decide() else {
            panic!("{:?} after {:?}", self.decide(), self.seen.record)
        };
        self.memory = Some(Memory {
            record,
            clock: self.seen.clock,
            confirmed: self.seen.clock.asked,
            predecessor: self.seen.predecessor,
        });
        record
            .epoch
            .pause_at(self.seen.clock.time, self.config.recovery_grace)
    }

    fn pause(mut self) -> Duration {
        self.settle()
            .map_or(Duration::ZERO, |pause| pause.remaining)
    }
}

type Change = fn(&mut Case);

#[test]
fn what_any_client_can_see_costs_a_whole_grace() {
    let losses: [(Cause, Change); 10] = [
        (Cause::NoRecord, |c| c.seen.record = Found::Nothing),
        (Cause::NoRecord, |c| c.seen.record = Found::Damage),
        (Cause::Restart, |c| c.restart(secs(50))),
        (Cause::Restart, |c| c.record().server = None),
        (Cause::Failover, |c| c.fail_over(500, 501)),
        (Cause::Failover, |c| {
            (c.seen.server, c.seen.node, c.record().node) = (None, 7, 8)
        }),
        (Cause::Database, |c| c.seen.database = 1),
        (Cause::Database, |c| c.server().identity.swaps = 2),
        (Cause::Eviction, |c| {
            c.server().eviction = Eviction::Volatile
        }),
        (Cause::Eviction, |c| c.server().identity.evictions = 1),
    ];
    for (cause, change) in losses {
        for case in [Case::in_use(), Case::in_use().fresh()] {
            let remaining = GRACE;
            assert_eq!(case.with(change).settle(), Some(Pause { cause, remaining }));
        }
    }
}

#[test]
fn what_only_a_client_with_a_memory_can_see_costs_one_too() {
    let losses: [(Cause, Change); 4] = [
        (Cause::Rollback, |c| c.record().counter.0 -= 1),
        (Cause::Rollback, |c| c.record().epoch.id.0 -= 1),
        (Cause::Clock, |c| c.seen.clock.time += secs(25)),
        (Cause::Clock, |c| c.seen.clock.time -= millis(200)),
    ];
    for (cause, change) in losses {
        let (mut case, remaining) = (Case::in_use().with(change), GRACE);
        let before = case.memory.unwrap().record;
        assert_eq!(case.settle(), Some(Pause { cause, remaining }));
        assert!(
            case.record().counter >= before.counter && case.record().epoch.id > before.epoch.id
        );
    }
}

#[test]
fn a_clock_that_has_gone_back_an_hour_costs_one_grace() {
    let case = Case::in_use()
        .fresh()
        .with(|c| c.seen.clock.time -= secs(3600));
    assert_eq!(case.pause(), GRACE);
}

#[test]
fn what_loses_nothing_keeps_the_epoch() {
    let changes: [Change; 5] = [
        |c| c.server().identity.history = 11,
        |c| c.fail_over(500, 500),
        |c| c.server().is_untouched = false,
        |c| c.seen.clock.time += millis(100),
        |c| c.seen.server = None,
    ];
    for change in changes {
        let mut case = Case::in_use();
        let epoch = case.record().epoch;
        change(&mut case);
        assert_eq!((case.settle(), case.record().epoch), (None, epoch));
    }
}

#[test]
fn a_failover_is_lossless_only_with_every_part_of_the_proof() {
    fn former(case: &mut Case) -> &mut FormerPrimary {
        case.seen.former_primary.as_mut().unwrap()
    }
    let flaws: [Change; 10] = [
        |c| former(c).server.eviction = Eviction::Volatile,
        |c| former(c).server.identity.evictions += 1,
        |c| c.server().identity.evictions = 1,
        |c| c.seen.former_primary = None,
        |c| former(c).server.identity.process = 3,
        |c| former(c).server.identity.history = 10,
        |c| former(c).server.promotion = None,
        |c| former(c).clock.time -= secs(5),
        |c| former(c).clock.time -= Duration::from_millis(36),
        |c| c.record().server.as_mut().unwrap().history = 9,
    ];
    for flaw in flaws {
        let case = Case::in_use().with(|c| c.fail_over(500, 500));
        assert_eq!(case.with(flaw).pause(), GRACE);
    }
}

#[test]
fn the_pause_of_a_local_server_counts_from_its_start_unless_it_has_been_touched() {
    let local = Case::blank().with(|c| c.seen.is_local = true);
    assert_eq!(local.clone().pause(), Duration::ZERO);
    assert_eq!(local.clone().with(|c| c.restart(secs(4))).pause(), secs(6));
    let flaws: [Change; 4] = [
        |c| c.seen.is_local = false,
        |c| c.seen.record = Found::Damage,
        |c| c.server().is_untouched = false,
        |c| {
            c.server().promotion = Some(Promotion {
                previous: 9,
                offset: 1,
            })
        },
    ];
    for flaw in flaws {
        assert_eq!(local.clone().with(flaw).pause(), GRACE);
    }
    // The client has used this very process, or another since this one started.
    let used = Case::in_use().with(|c| (c.seen.is_local, c.seen.record) = (true, Found::Nothing));
    assert_eq!(used.clone().pause(), GRACE);
    assert_eq!(used.clone().with(|c| c.restart(secs(30))).pause(), GRACE);
    assert_eq!(used.with(|c| c.restart(secs(1))).pause(), secs(9));
}

#[test]
fn a_client_joins_the_pause_that_another_has_started() {
    let mut first = Case::in_use().with(|c| c.seen.record = Found::Nothing);
    let mut second = first.clone();
    first.settle();
    second.seen.record = first.seen.record;
    second.pass(secs(3));
    assert_eq!(second.pause(), secs(7));
}

#[test]
fn a_longer_grace_binds_others_only_while_it_may_hold_a_lock() {
    for (lapses_in, pause) in [(secs(1), secs(3600)), (Duration::ZERO, GRACE)] {
        let mut case = Case::in_use().fresh();
        let (length, until) = (secs(3600), case.seen.clock.time + lapses_in);
        case.record().trust = Trust { length, until };
        assert_eq!(case.with(|c| c.restart(secs(1))).pause(), pause);
    }
}

#[test]
fn a_client_with_no_grace_waives_only_its_own_pause() {
    let mut holder = Case::in_use();
    let (length, until) = (GRACE, holder.seen.clock.time + GRACE);
    holder.memory.as_mut().unwrap().record.trust = Trust { length, until };
    let mut careless = holder
        .clone()
        .fresh()
        .with(|c| c.seen.record = Found::Nothing);
    careless.config.recovery_grace = Duration::ZERO;
    assert_eq!(careless.settle(), None);

    holder.seen.record = careless.seen.record;
    assert_eq!(holder.clone().fresh().pause(), GRACE);
    holder.settle();
    careless.seen.record = holder.seen.record;
    assert_eq!(careless.pause(), GRACE);
}

#[test]
fn clients_that_disagree_about_the_topology_are_refused() {
    let case = Case::in_use().fresh().with(|c| c.role = Role::Node);
    assert_matches!(case.decide(), Decision::Refuse(_));
}

#[test]
fn a_blank_node_is_admitted_only_after_its_pause() {
    let mut case = Case::blank().with(|c| c.role = Role::Node);
    case.settle();
    case.admission = Some(Admission {
        epoch: case.record().epoch.id,
        counter: Fence::MAX,
        longest_grace: 2 * GRACE,
    });
    for standing in [Standing::Recovering, Standing::Voter] {
        case.pass(GRACE);
        case.settle();
        assert_eq!(
            (case.record().standing, case.record().counter),
            (standing, Fence::MAX)
        );
    }
}

#[test]
fn the_record_of_the_earlier_format_vouches_for_its_own_server_and_lengthens_a_pause() {
    let mut case = Case::blank();
    case.seen.predecessor = Some(Predecessor {
        process: 1,
        history: 10,
        lost_at: FIRST_LOOK - secs(50),
        paused_until: Duration::ZERO,
        grace: secs(30),
        standing: Standing::Voter,
        counter: Fence::MAX,
    });
    assert_eq!(case.clone().with(|c| c.restart(secs(40))).pause(), secs(30));
    let just_made = |c: &mut Case| c.seen.predecessor.as_mut().unwrap().lost_at = FIRST_LOOK;
    assert_eq!(case.clone().with(just_made).pause(), GRACE);
    assert_eq!((case.settle(), case.record().counter), (None, Fence::MAX));

    // Its clients have seen a loss that no newer client could.
    case.seen.predecessor.as_mut().unwrap().paused_until = FIRST_LOOK + secs(20);
    assert_eq!(case.settle().unwrap().remaining, secs(20));
    assert_eq!(case.clone().with(|c| c.seen.database = 1).pause(), secs(30));
    (case.seen.predecessor, case.seen.record) = (None, Found::Nothing);
    assert_eq!(case.pause(), secs(30));
}

#[test]
fn a_slow_answer_is_no_jump_of_the_clock() {
    let reading = |time, asked, arrived| ClockReading {
        time: secs(time),
        asked: Moment::START + secs(asked),
        arrived: Moment::START + secs(arrived),
    };
    for (time, has_jumped) in [(107, true), (108, false), (112, false), (113, true)] {
        assert_eq!(
            reading(100, 0, 2).has_jumped(&reading(time, 10, 12)),
            has_jumped
        );
    }
}

#[test]
fn clients_with_different_names_for_one_server_leave_its_record_alone() {
    let mut case = Case::in_use().with(|c| c.seen.node = 7);
    case.settle();
    for node in [0, 8] {
        case.seen.node = node;
        assert_matches!(case.decide(), Decision::Keep(_));
    }
}

//! For each promise, a history that breaks it and a close one that does not.

use lock_core::secs;

use super::Access::{Exclusive, Shared};
use super::Fact::{Calm, Downgrading, Leaving, Lost, Read, Unlocked, Wrote};
use super::Promise::*;
use super::*;

/// The client, the second, and what it saw. Each client has one hold.
type Line = (u32, u64, Fact);

/// A hold that is valid for 10 s.
fn takes(client: u32, at: u64, access: Access, fence: u64) -> Line {
    let fact = Fact::Acquired {
        hold: 0,
        names: vec!["a".into()],
        access,
        fence: Some(fence),
        until: secs(at + 10),
    };
    (client, at, fact)
}

fn confirmed(client: u32, at: u64) -> Line {
    let until = secs(at + 10);
    (client, at, Fact::Confirmed { hold: 0, until })
}

fn check<const N: usize>(lines: [Line; N]) -> Vec<Violation> {
    let event = |(client, at, fact)| Event {
        at: secs(at),
        client,
        fact,
    };
    History::from_iter(lines.map(event)).check()
}

fn broken<const N: usize>(lines: [Line; N]) -> Vec<Promise> {
    check(lines).iter().map(|found| found.promise).collect()
}

#[test]
fn a_hold_lasts_until_its_deadline_or_until_it_is_given_up() {
    let (first, second) = (|| takes(1, 0, Exclusive, 1), |at| takes(2, at, Shared, 2));
    assert_eq!(broken([first(), second(9)]), [Exclusion]);
    assert_eq!(broken([first(), second(10)]), []);
    assert_eq!(broken([first(), second(10), confirmed(1, 11)]), [Exclusion]);
    assert_eq!(broken([first(), (1, 5, Leaving(0)), second(5)]), []);
    assert_eq!(
        broken([first(), second(5), (1, 5, Leaving(0))]),
        [Exclusion]
    );
}

#[test]
fn a_downgraded_hold_admits_readers_only() {
    let then = |access| {
        let downgrade = (1, 1, Downgrading(0));
        broken([takes(1, 0, Exclusive, 1), downgrade, takes(2, 2, access, 2)])
    };
    assert_eq!(then(Shared), []);
    assert_eq!(then(Exclusive), [Exclusion]);
}

#[test]
fn permits_add_up() {
    let two = |client, of| takes(client, 0, Access::Permits { taken: 2, of }, 1);
    assert_eq!(broken([two(1, 6), two(2, 6), two(3, 6)]), []);
    assert_eq!(broken([two(1, 5), two(2, 5), two(3, 5)]), [PermitCeiling]);
    assert_eq!(broken([two(1, 3), two(2, 3)]), [Exclusion, RisingFences]);
}

#[test]
fn fences_rise_among_holds_that_conflict() {
    let after_readers = |fence| {
        let writer = takes(3, 20, Exclusive, fence);
        broken([takes(1, 0, Shared, 5), takes(2, 1, Shared, 4), writer])
    };
    assert_eq!(after_readers(6), []);
    assert_eq!(after_readers(5), [RisingFences]);
}

#[test]
fn a_guard_keeps_to_what_it_has_said() {
    let then = |first, second| broken([takes(1, 0, Exclusive, 1), first, second]);
    let again = |fence| (1, 1, Fact::Reentered { hold: 0, fence });
    assert_eq!(then(again(1), (1, 10, Lost(0))), []);
    assert_eq!(then(again(2), (1, 10, Lost(0))), [SameFenceOnReentry]);
    assert_eq!(then(again(1), (1, 9, Lost(0))), [OwnerOnly]);
    assert_eq!(then((1, 10, Lost(0)), (1, 11, Unlocked(0))), [OwnerOnly]);
    assert!(then((1, 10, Lost(0)), confirmed(1, 11)).contains(&LossIsFinal));
}

#[test]
fn only_a_higher_fence_saves_the_register_from_a_stalled_writer() {
    let with_second_fence = |fence| {
        broken([
            takes(1, 0, Exclusive, 1),
            (1, 1, Read(0)),
            takes(2, 20, Exclusive, fence),
            (2, 21, Read(0)),
            (2, 22, Wrote(0)),
            (1, 23, Wrote(0)),
        ])
    };
    assert_eq!(with_second_fence(2), []);
    assert_eq!(with_second_fence(1), [RisingFences, NoLostUpdate]);
}

#[test]
fn a_period_runs_again_only_after_a_loss_that_its_client_may_have_missed() {
    let ran = |client, at, period| (client, at, Fact::Ran { hold: 0, period });
    let then = |period, lost_at, (client, until)| {
        let until = secs(until);
        broken([
            takes(1, 5, Exclusive, 1),
            ran(1, 5, 7),
            (client, 0, Fact::OutOfTouch { until }),
            (
                0,
                lost_at,
                Fact::DataLost {
                    until: secs(lost_at),
                },
            ),
            takes(2, 20, Exclusive, 2),
            ran(2, 20, period),
        ])
    };
    assert_eq!(then(7, 10, (1, 11)), []);
    assert_eq!(then(7, 10, (1, 9)), [OncePerPeriod]);
    assert_eq!(then(7, 10, (2, 11)), [OncePerPeriod]);
    assert_eq!(then(7, 4, (1, 11)), [OncePerPeriod]);
    assert_eq!(then(7, 21, (1, 30)), [OncePerPeriod]);
    assert_eq!(then(8, 21, (1, 30)), []);
}

#[test]
fn after_the_faults_all_get_on_and_nothing_is_left() {
    let fails = |was_patient| {
        let error = String::new();
        (1, 2, Fact::Failed { error, was_patient })
    };
    let then = |line| broken([(1, 0, Calm), takes(1, 1, Exclusive, 1), line]);
    assert_eq!(then(fails(false)), []);
    assert_eq!(then(fails(true)), [Progress]);
    assert_eq!(then((2, 0, Calm)), [Progress]);
    assert_eq!(then((0, 9, Fact::LeftBehind("a".into()))), [NothingLeft]);
}

#[test]
fn a_violation_shows_only_what_led_to_it() {
    let found = check([
        takes(3, 0, Exclusive, 1),
        takes(1, 10, Exclusive, 2),
        (0, 11, Fact::Fault("the server restarts".into())),
        takes(2, 12, Exclusive, 3),
    ]);
    let timeline = "two holders:
   10.0000 s  client 1 hold 0 takes a (Exclusive) with fence 2 until 20.0000 s
   11.0000 s  fault: the server restarts
   12.0000 s  client 2 hold 0 takes a (Exclusive) with fence 3 until 22.0000 s";
    assert_eq!(found[0].to_string(), timeline);
}

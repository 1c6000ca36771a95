use std::assert_matches;
use std::time::Duration;

use lock_core::store::{
    About, Approach, Event, Fence, Name, Op, Outcome, Request, Stake, Standing, Status, Token,
};
use lock_core::time::Moment;
use lock_core::{Access, Error, secs};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

use super::Council;
use super::tally::{self, Verdict, Vote};

const SEED: u64 = 1;

fn check<S: Strategy>(strategy: S, property: impl Fn(S::Value) -> TestCaseResult) {
    println!("seed {SEED}");
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(SEED),
        cases: 3000,
        failure_persistence: None,
        ..Config::default()
    });
    runner.run(&strategy, property).unwrap();
}

fn token(serial: u64) -> Token {
    Token { client: 1, serial }
}

fn stake() -> Stake {
    Stake {
        access: Access::Exclusive,
        seats: None,
        reservation: None,
        about: About {
            count: 1,
            thread: "".into(),
            label: None,
        },
    }
}

fn acquire() -> Op {
    Op::Acquire {
        lease: secs(30),
        approach: Approach::Try,
        stake: stake(),
        ballot: None,
    }
}

fn votes(outcome: impl Strategy<Value = Outcome>) -> impl Strategy<Value = Vec<Vote>> {
    let failed = Vote::Cast(Outcome::in_doubt(Error::no_answer(secs(1))));
    let vote = prop_oneof![6 => outcome.prop_map(Vote::Cast), 1 => Just(Vote::Pending), 1 => Just(Vote::Absent), 1 => Just(failed)];
    prop::collection::vec(vote, 1..8)
}

fn count(votes: &[Vote], is_match: impl Fn(&Outcome) -> bool) -> usize {
    votes
        .iter()
        .filter(|vote| matches!(vote, Vote::Cast(outcome) if is_match(outcome)))
        .count()
}

#[test]
fn an_acquisition_is_won_only_by_a_majority_with_one_fence_and_an_outage_is_never_busy() {
    let outcome = prop_oneof![
        3 => (1..3u64).prop_map(|fence| Outcome::Granted(Fence(fence))),
        2 => (1..3u64).prop_map(|serial| Outcome::Busy { ask_in: secs(1), holder: token(serial) }),
        1 => Just(Outcome::Unseated([0].into())),
        1 => (0..3u64).prop_map(|left| Outcome::Recovering(secs(left))),
    ];
    check(votes(outcome), |votes| {
        let is_majority =
            |is_match: &dyn Fn(&Outcome) -> bool| 2 * count(&votes, is_match) > votes.len();
        let winner = (1..3)
            .map(|fence| Outcome::Granted(Fence(fence)))
            .find(|won| is_majority(&|o| o == won));
        let verdict = tally::count(&acquire(), &votes);
        match &verdict {
            _ if winner.is_some() => prop_assert_eq!(Some(verdict), winner.map(Verdict::Decided)),
            Verdict::Decided(Outcome::Busy { .. })
            | Verdict::Split { .. }
            | Verdict::Held { .. } => {
                let is_vote = |o: &Outcome| {
                    matches!(
                        o,
                        Outcome::Busy { .. } | Outcome::Granted(_) | Outcome::Unseated(_)
                    )
                };
                prop_assert!(is_majority(&is_vote));
            }
            Verdict::Decided(outcome) => prop_assert!(matches!(outcome, Outcome::Recovering(_))),
            Verdict::Unadmitted => {
                prop_assert!(votes.contains(&Vote::Cast(Outcome::Recovering(secs(0)))))
            }
            Verdict::Open | Verdict::Leaning => prop_assert!(votes.contains(&Vote::Pending)),
            Verdict::FencesDiffer => {
                prop_assert!(is_majority(&|o| matches!(o, Outcome::Granted(_))))
            }
            Verdict::Unseated => {
                prop_assert!(is_majority(&|o| matches!(
                    o,
                    Outcome::Granted(_) | Outcome::Unseated(_)
                )))
            }
            Verdict::NoMajority => {
                prop_assert!(!is_majority(&|o| !matches!(o, Outcome::Failed(_))))
            }
        }
        Ok(())
    });
}

#[test]
fn a_renewal_needs_a_majority_and_is_gone_only_when_none_is_possible() {
    check(
        votes(prop_oneof![Just(Outcome::Done), Just(Outcome::Gone)]),
        |votes| {
            let renew = Op::Renew {
                lease: secs(30),
                fence: Fence(1),
                stake: stake(),
                refill: false,
            };
            let verdict = tally::count(&renew, &votes);
            let (done, gone) = (
                count(&votes, |o| *o == Outcome::Done),
                count(&votes, |o| *o == Outcome::Gone),
            );
            prop_assert_eq!(
                verdict == Verdict::Decided(Outcome::Done),
                2 * done > votes.len()
            );
            prop_assert!(
                verdict != Verdict::Decided(Outcome::Gone)
                    || 2 * (votes.len() - gone) <= votes.len()
            );
            Ok(())
        },
    );
}

fn status(node: usize, asked: Moment, counter: u64, standing: Standing) -> Vec<Event> {
    vec![Event::Status(Status {
        asked,
        server: Some(node as u64 + 1),
        epoch: lock_core::recovery::EpochId(node as u64),
        counter: Fence(counter),
        clock: 0,
        grace: Duration::ZERO,
        longest_grace: secs(30),
        standing,
    })]
}

fn council(size: usize) -> Council {
    Council::new(
        (0..size).map(|node| node.to_string()).collect(),
        secs(2),
        SEED,
    )
}

/// Node 0 was one of a bare majority that knew fence 100, and has restarted empty.
#[test]
fn a_node_that_forgot_is_admitted_only_with_every_fence_that_it_knew() {
    let order = |size: usize| {
        (
            Just(size),
            Just((1..size).collect::<Vec<_>>()).prop_shuffle(),
        )
    };
    check((3..8usize).prop_flat_map(order), |(size, order)| {
        let mut council = council(size);
        // What the others said before they learnt that fence must not count.
        (1..size)
            .for_each(|node| council.hear(node, status(node, Moment::START, 1, Standing::Voter)));
        council.now = Moment::START + secs(1);
        council.hear(0, status(0, council.now, 0, Standing::Recovering));
        for node in order {
            let counter = if node <= size / 2 { 100 } else { 1 };
            council.hear(node, status(node, council.now, counter, Standing::Voter));
        }
        let admission = council.mail[0].admission;
        prop_assert!(admission.is_some_and(|admission| admission.counter == Fence(100)));
        Ok(())
    });
}

#[test]
fn a_frozen_node_gets_a_bounded_backlog_and_leaves_no_claim_once_it_answers() {
    let mut council = council(3);
    (0..3).for_each(|node| council.hear(node, status(node, Moment::START, 1, Standing::Voter)));
    let answer = |council: &mut Council, node: usize| {
        for request in std::mem::take(&mut council.mail[node].requests) {
            let outcome = match request.op {
                Op::Acquire { ballot, .. } => Outcome::Granted(ballot.unwrap().fence),
                _ => Outcome::Done,
            };
            council.hear(node, vec![Event::Answer(request, outcome)]);
        }
    };
    for serial in 0..20_000 {
        council.request(Request {
            name: Name::new("a").unwrap(),
            token: token(serial / 2),
            sent: Moment::START,
            tag: serial,
            op: if serial % 2 == 0 {
                acquire()
            } else {
                Op::Release(None)
            },
        });
        (1..3).for_each(|node| answer(&mut council, node));
    }
    assert_eq!(council.events.len(), 20_000);
    assert!(council.mail[0].requests.len() < 2100 && council.claims.len() < 1100);
    answer(&mut council, 0);
    assert!(council.claims.is_empty() && council.rounds.is_empty());
}

#[test]
fn a_release_that_overtook_its_acquisition_is_sent_again() {
    let mut council = council(3);
    (0..3).for_each(|node| council.hear(node, status(node, council.now, 0, Standing::Voter)));
    let sent = ask(&mut council, [acquire(), Op::Release(None)]).into_iter();
    let answers = sent.zip([Outcome::Granted(Fence(1)), Outcome::Gone]);
    council.hear(
        2,
        answers
            .map(|(r, outcome)| Event::Answer(r, outcome))
            .collect(),
    );
    let ops: Vec<_> = council.mail[2].requests.iter().map(|r| &r.op).collect();
    assert_matches!(ops[..], [Op::Release(None)], "{ops:?}");
}

#[test]
fn a_release_is_not_repeated_while_the_request_that_it_overtook_is_on_its_way() {
    let mut council = council(3);
    (0..3).for_each(|node| council.hear(node, status(node, council.now, 0, Standing::Voter)));
    let [first, second, release] = ask(&mut council, [acquire(), acquire(), Op::Release(None)]);
    let granted = || Outcome::Granted(Fence(1));
    council.hear(2, vec![Event::Answer(first, granted())]);
    council.hear(2, vec![Event::Answer(release, Outcome::Gone)]);
    assert!(council.mail[2].requests.is_empty());
    council.hear(2, vec![Event::Answer(second, granted())]);
    assert_eq!(council.mail[2].requests.len(), 1);
}

#[test]
fn a_release_that_came_between_two_acquisitions_is_sent_again() {
    let mut council = council(3);
    (0..3).for_each(|node| council.hear(node, status(node, council.now, 0, Standing::Voter)));
    let [first, second, release] = ask(&mut council, [acquire(), acquire(), Op::Release(None)]);
    let grants = [first, second].map(|asked| Event::Answer(asked, Outcome::Granted(Fence(1))));
    council.hear(2, grants.into());
    council.hear(2, vec![Event::Answer(release, Outcome::Done)]);
    assert_eq!(council.mail[2].requests.len(), 1);
}

#[test]
fn a_recovering_nodes_word_does_not_show_that_a_release_came_last() {
    let mut council = council(3);
    (0..2).for_each(|node| council.hear(node, status(node, council.now, 0, Standing::Voter)));
    council.hear(2, status(2, council.now, 0, Standing::Recovering));
    let [asked, release] = ask(&mut council, [acquire(), Op::Release(None)]);
    council.hear(2, vec![Event::Answer(asked, Outcome::Granted(Fence(1)))]);
    council.hear(2, vec![Event::Answer(release, Outcome::Done)]);
    assert_eq!(council.mail[2].requests.len(), 1);
}

/// Makes requests for one token, and returns what node 2 is sent.
fn ask<const N: usize>(council: &mut Council, ops: [Op; N]) -> [Request; N] {
    for op in ops {
        council.request(Request {
            name: Name::new("a").unwrap(),
            token: token(1),
            sent: council.now,
            tag: 0,
            op,
        });
    }
    let sent = std::mem::take(&mut council.mail[2].requests);
    sent.try_into().unwrap()
}

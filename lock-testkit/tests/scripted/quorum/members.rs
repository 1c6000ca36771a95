use lock_core::store::Verification;
use lock_core::time::Moment;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_node_that_is_down_gets_no_requests_and_few_checks() {
    let board = Board::new(3).await;
    board
        .decides(1, queue(), [GRANTED, GRANTED, refused()])
        .await;
    board.decides(2, queue(), [GRANTED, GRANTED, down()]).await;
    for serial in 3..13 {
        board.decides(serial, queue(), [GRANTED; 2]).await;
        pass(millis(25)).await;
    }
    let [] = board.nodes[2].gets();
    assert_eq!(board.checks(), [0, 0, 3]);
    board.store.check(&mut std::iter::empty());
    assert_eq!(board.checks(), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_node_is_admitted_on_what_the_others_say_after_its_last_grace() {
    let board = Board::new(3).await;
    let admitted = || board.nodes[0].seen().admissions.pop();
    let others_report = async |counter| {
        for node in 1..3 {
            board.reports(node, |s| s.counter = Fence(counter)).await;
        }
    };
    for (epoch, counter) in [(10, 100), (11, 200)] {
        pass(secs(1)).await;
        board.has_forgotten(0, epoch, secs(0)).await;
        assert_eq!((admitted(), board.checks()), (None, vec![0, 1, 1]));
        others_report(counter).await;
        let admission = admitted().unwrap();
        assert_eq!(
            (admission.epoch, admission.counter),
            (EpochId(epoch), Fence(counter))
        );
    }

    // It has learnt of a longer grace, in which further fences are given out.
    board.has_forgotten(0, 11, secs(5)).await;
    pass(secs(5)).await;
    board.has_forgotten(0, 11, secs(0)).await;
    assert_eq!(admitted(), None);
    others_report(300).await;
    assert_eq!(admitted().unwrap().counter, Fence(300));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_keeps_reporting_does_not_put_off_its_admission() {
    let board = Board::new(3).await;
    pass(secs(1)).await;
    board.has_forgotten(0, 10, secs(0)).await;
    for node in 1..3 {
        board.is_well(node).await;
        pass(secs(1)).await;
        board.has_forgotten(0, 10, secs(0)).await;
    }
    assert!(!board.nodes[0].seen().admissions.is_empty());

    let mut ready = Call::start(board.store.ready());
    board.is_well(0).await;
    ready.waits();
    pass(millis(10)).await;
    assert_eq!(ready.result(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_set_is_ready_at_once_only_with_a_majority_of_voters() {
    use Standing::{Recovering, Voter};
    for (standings, is_ready) in [
        (&[Voter, Voter][..], true),
        (&[Voter, Voter, Recovering], true),
        (&[Voter, Recovering, Recovering], false),
        (&[Recovering; 3], false),
    ] {
        let board = Board::with(standings).await;
        let ready = timeout(secs(29), board.store.ready()).await;
        assert_eq!(ready.is_ok(), is_ready, "{standings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_frozen_node_is_not_waited_for() {
    let board = Board::with(&[Standing::Voter; 2]).await;
    board.nodes[2].freeze();
    assert_eq!(timeout(secs(1), board.store.ready()).await, Ok(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_try_waits_for_an_admission_only_if_there_can_be_one() {
    let ripe = || Outcome::Recovering(secs(0));
    for (third, can_admit) in [(Outcome::Recovering(secs(9)), true), (down(), false)] {
        let board = Board::new(3).await;
        pass(secs(1)).await;
        board.has_forgotten(0, 10, secs(0)).await;
        let answer = board.decides(1, try_once(), [ripe(), GRANTED, third]).await;
        assert_eq!(answer.is_none(), can_admit, "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_blank_set_is_admitted_only_after_its_pause() {
    let board = Board::with(&[Standing::Recovering; 3]).await;
    let mut ready = Call::start(board.store.ready());
    pass(secs(30)).await;
    ready.waits();
    assert!(board.nodes.iter().all(|n| n.seen().admissions.is_empty()));
    for node in 0..3 {
        board.has_forgotten(node, node as u64 + 1, secs(0)).await;
    }
    for (index, node) in board.nodes.iter().enumerate() {
        assert!(!node.seen().admissions.is_empty());
        board.is_well(index).await;
    }
    pass(millis(10)).await;
    assert_eq!(ready.result(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_check_verifies_a_hold_only_on_nodes_that_have_had_it_throughout() {
    let board = Board::new(3).await;
    pass(secs(1)).await;
    board.decides(1, queue(), [GRANTED, GRANTED, busy()]).await;
    let verifies = async |since: [Option<Moment>; 3]| {
        pass(secs(1)).await;
        board.store.check(&mut std::iter::empty());
        for (node, since) in board.nodes.iter().zip(since) {
            let (asked, only) = (node.now(), None);
            if let Some(since) = since {
                node.tell(Event::Verified(Verification { since, asked, only }))
                    .await;
            }
        }
        let covers = |event: &Event| matches!(event, Event::Verified(Verification { only: Some(has), .. }) if has(&name(), token(1)));
        std::mem::take(&mut *board.events.lock()).iter().any(covers)
    };
    let (always, later) = (Some(Moment::START), Some(board.nodes[0].now() + millis(1)));
    assert!(verifies([always, always, None]).await);
    assert!(!verifies([always, None, always]).await);
    assert!(!verifies([always, later, always]).await);
}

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
            (epoch, Fence(counter))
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
async fn a_set_that_another_client_may_be_founding_is_watched_until_it_has_a_majority() {
    use Standing::{Admitted, Amnesic, Blank};
    for (standings, is_ready) in [
        (&[Admitted, Blank, Blank][..], false),
        (&[Admitted, Admitted, Blank], true),
        (&[Admitted, Amnesic, Amnesic], true),
        (&[Admitted, Blank], true),
    ] {
        let board = Board::with(standings).await;
        board.checks();
        let ready = timeout(secs(1), board.store.ready()).await;
        assert_eq!(ready.is_ok(), is_ready, "{standings:?}");
        assert_eq!(board.checks()[0] == 0, is_ready, "{standings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_frozen_node_is_waited_for_only_if_the_others_are_blank() {
    for (standing, is_ready) in [(Standing::Admitted, true), (Standing::Blank, false)] {
        let board = Board::with(&[standing; 2]).await;
        board.nodes[2].freeze();
        let ready = timeout(secs(1), board.store.ready()).await;
        assert_eq!(ready.is_ok(), is_ready, "{standing:?}");
    }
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
async fn a_new_set_is_ready_once_it_is_founded_and_has_settled() {
    let board = Board::with(&[Standing::Blank; 3]).await;
    let mut ready = Call::start(board.store.ready());
    pass(millis(100)).await;
    ready.waits();
    for (index, node) in board.nodes.iter().enumerate() {
        assert!(node.seen().admissions[0].founding);
        board.reports(index, |status| status.grace = secs(1)).await;
    }
    for _ in 0..2 {
        pass(millis(500)).await;
        ready.waits();
    }
    pass(millis(500)).await;
    assert_eq!(ready.result(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_used_set_is_ready_at_once_with_a_bare_majority_or_in_a_grace() {
    for (heard, grace) in [(2, 0), (3, 20)] {
        let board = Board::unheard(3);
        for node in 0..heard {
            board.reports(node, |s| s.grace = secs(grace)).await;
        }
        let started = board.nodes[0].now();
        board.store.ready().await.unwrap();
        assert_eq!(board.nodes[0].now(), started);
    }
}

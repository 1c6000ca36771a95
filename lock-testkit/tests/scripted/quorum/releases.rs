use std::assert_matches;

use super::*;

const DONE: Outcome = Outcome::Done;

#[tokio::test(start_paused = true)]
async fn the_quorum_is_flushed_when_the_last_node_has_confirmed() {
    let board = Board::new(3).await;
    board.decides(1, queue(), [GRANTED; 3]).await;
    assert_eq!(board.decides(1, RELEASE, [DONE; 2]).await, Some(DONE));
    assert!(!board.store.is_flushed());
    board.votes(2, DONE).await;
    assert!(board.store.is_flushed());
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_in_doubt_is_released_again_once_nothing_can_arrive() {
    for (failure, is_in_doubt) in [(Outcome::in_doubt(outage()), true), (down(), false)] {
        let board = Board::new(3).await;
        board.decides(1, queue(), [GRANTED, GRANTED, failure]).await;
        board.is_well(2).await;
        board.ask(1, RELEASE);
        let failed = board.nodes[2].now();
        board.vote([DONE, DONE, Outcome::Gone]).await;
        assert!(board.store.is_flushed());
        let again = board.nodes[2].next().await;
        assert_eq!(again.is_some(), is_in_doubt);
        assert!(again.is_none_or(|again| again.sent > failed + Config::default().timeout));
    }
}

#[tokio::test(start_paused = true)]
async fn a_place_is_left_on_a_node_as_soon_as_it_is_back() {
    let board = Board::new(3).await;
    board.decides(1, queue(), [busy(), busy(), busy()]).await;
    board
        .decides(1, RELEASE, [Outcome::Gone, Outcome::Gone, down()])
        .await;
    let [] = board.nodes[2].gets();
    board.is_well(2).await;
    board.nodes[2].tell(Event::Recheck).await;
    assert_matches!(board.votes(2, DONE).await.op, Op::Release(_));
}

#[tokio::test(start_paused = true)]
async fn a_release_that_a_node_refuses_is_repeated_after_a_pause() {
    let board = Board::new(3).await;
    board.decides(1, queue(), [GRANTED; 3]).await;
    board.decides(1, RELEASE, [DONE, DONE, refused()]).await;
    let refused = board.nodes[2].now();
    let pause = board.nodes[2].next().await.unwrap().sent - refused;
    assert!(millis(200) < pause && pause < secs(1), "{pause:?}");
}

#[tokio::test(start_paused = true)]
async fn a_release_that_found_the_only_grant_is_final_unless_its_node_is_in_a_grace() {
    for (grace, repeats) in [(0, 0), (2, 1)] {
        let board = Board::new(3).await;
        board.decides(1, queue(), [GRANTED; 2]).await;
        board.decides(1, RELEASE, [DONE; 2]).await;
        let [asked, release] = board.nodes[2].gets();
        board.reports(2, |status| status.grace = secs(grace)).await;
        board.nodes[2].answer(&asked, GRANTED).await;
        board.nodes[2].answer(&release, DONE).await;
        assert_eq!(board.nodes[2].seen().requests.len(), repeats);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_far_behind_is_sent_only_the_releases_that_it_is_owed() {
    let board = Board::new(3).await;
    board.decides(1, queue(), [GRANTED; 3]).await;
    board.decides(2, queue(), [GRANTED; 2]).await;
    for _ in 0..2100 {
        board.decides(9, Op::Break, [DONE; 2]).await;
    }
    let backlog = std::mem::take(&mut board.nodes[2].seen().requests).len();
    assert!((2000..2100).contains(&backlog), "{backlog}");
    board.decides(3, queue(), [GRANTED; 2]).await;
    (1..=3).for_each(|serial| board.ask(serial, RELEASE));
    assert_eq!(board.nodes[2].gets().map(|r| r.token), [1, 2].map(token));
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_wakes_whoever_has_not_won_and_a_leaver_gives_it_back() {
    let board = Board::new(3).await;
    board.decides(1, queue(), [GRANTED; 3]).await;
    board.decides(2, try_once(), [busy(), busy()]).await;
    board.decides(3, Op::Break, [DONE; 2]).await;
    let granted = Notice::Granted {
        fence: Fence(1),
        lease: secs(30),
        sent: board.nodes[0].now(),
    };
    for (serial, notice, passed_on) in [
        (1, granted, None),
        (1, Notice::Revoked, Some(Notice::Revoked)),
        (2, granted, None),
        (3, granted, Some(Notice::Wake)),
        (3, Notice::Revoked, None),
    ] {
        let event = Event::Notice(name(), token(serial), notice);
        board.nodes[0].tell(event).await;
        let heard = board.events.lock().pop().map(|event| match event {
            Event::Notice(_, _, notice) => notice,
            other => panic!("{other:?}"),
        });
        assert_eq!(heard, passed_on, "{notice:?} for token {serial}");
    }
    assert_eq!(board.votes(0, DONE).await.token, token(2));
}

#[tokio::test(start_paused = true)]
async fn the_flush_waits_briefly_for_a_node_that_has_just_failed() {
    let board = Board::new(3).await;
    board.decides(1, queue(), [GRANTED; 3]).await;
    board.decides(1, RELEASE, [DONE, DONE, down()]).await;
    pass(millis(300)).await;
    assert!(!board.store.is_flushed());
    pass(millis(400)).await;
    assert!(board.store.is_flushed());
}

#[tokio::test(start_paused = true)]
async fn a_ticket_is_not_left_on_a_node_that_its_redeemer_may_reach_first() {
    let token = token(1).heir();
    for (is_late, downgrades) in [(false, false), (true, false), (true, true)] {
        let board = Board::new(3).await;
        board.decides(1, queue(), [GRANTED; 2]).await;
        if downgrades {
            board.votes(2, GRANTED).await;
            board.decides(1, renew(Access::Shared), [DONE; 2]).await;
        }
        let issue = Op::Release(Some(Retain::Ticket(token)));
        assert_eq!(board.decides(1, issue, [DONE; 2]).await, None);
        let [asked, issued] = board.nodes[2].gets();
        pass(millis(if is_late { 20 } else { 1 })).await;
        let outcome = if downgrades { DONE } else { GRANTED };
        board.nodes[2].answer(&asked, outcome).await;
        board.nodes[2].answer(&issued, DONE).await;
        assert_eq!(board.answer(), Some(DONE));
        let released = board.nodes[2].next().await.map(|request| request.token);
        assert_eq!(released, is_late.then_some(token));
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_that_overtook_the_grant_does_not_answer_for_a_later_one() {
    let board = Board::new(3).await;
    board.decides(1, queue(), [GRANTED; 2]).await;
    board.decides(1, RELEASE, [DONE; 2]).await;
    let [asked, early] = board.nodes[2].gets();
    board.nodes[2].answer(&asked, GRANTED).await;
    board
        .decides(1, RELEASE, [Outcome::Gone, Outcome::Gone])
        .await;
    let [lost] = board.nodes[2].gets();
    board.nodes[2].answer(&early, Outcome::Gone).await;
    board.nodes[2].answer(&lost, down()).await;
    board.is_well(2).await;
    assert_matches!(board.nodes[2].next().await.unwrap().op, Op::Release(_));
}

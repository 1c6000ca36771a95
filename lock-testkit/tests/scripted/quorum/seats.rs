use std::assert_matches;

use super::*;

const PERMITS: Access = Access::Permits { count: 2, of: 6 };

fn seats(op: &Op) -> Seats {
    let (Op::Acquire { stake, .. } | Op::Renew { stake, .. }) = op else {
        panic!("{op:?}")
    };
    stake.seats.clone().expect("seats")
}

fn taken(seats: &[u16]) -> Outcome {
    Outcome::Unseated(seats.into())
}

#[tokio::test(start_paused = true)]
async fn seats_that_no_node_calls_taken_are_picked_and_then_renewed() {
    let board = Board::new(3).await;
    board.ask(1, acquire(Approach::Queue, PERMITS));
    board.vote([taken(&[0, 1]), taken(&[3, 5, 6])]).await;
    let [_, _] = board.nodes[2].gets();
    let picked = seats(&board.vote([GRANTED; 2]).await);
    assert_matches!(*picked, [2, 4] | [4, 2], "{picked:?}");
    board.ask(1, renew(PERMITS));
    assert_eq!(seats(&board.vote([Outcome::Done]).await), picked);
}

#[tokio::test(start_paused = true)]
async fn seats_are_kept_while_a_majority_may_still_give_them() {
    let board = Board::new(3).await;
    let op = acquire(Approach::Queue, PERMITS);
    assert_eq!(board.decides(1, op, [GRANTED, taken(&[0])]).await, None);
    board.votes(2, GRANTED).await;
    assert_eq!(board.answer(), Some(GRANTED));
}

#[tokio::test(start_paused = true)]
async fn a_try_that_finds_no_seats_is_busy_and_gives_its_permits_back() {
    let board = Board::new(1).await;
    board.ask(1, acquire(Approach::Try, PERMITS));
    for _ in 0..20 {
        let request = board.nodes[0].next().await.expect("a release");
        if let Op::Release(_) = request.op {
            return assert_matches!(board.answer(), Some(Outcome::Busy { .. }));
        }
        let all = taken(&[0, 1, 2, 3, 4, 5]);
        board.nodes[0].answer(&request, all).await;
    }
    panic!("it never gave up");
}

#[tokio::test(start_paused = true)]
async fn a_try_goes_on_while_rivals_take_the_free_seats_that_it_picks() {
    let board = Board::new(1).await;
    board.ask(1, acquire(Approach::Try, PERMITS));
    for round in 0..=12 {
        let request = board.nodes[0].next().await.unwrap();
        let rivals = taken(&seats(&request.op));
        let vote = if round < 12 { rivals } else { GRANTED };
        board.nodes[0].answer(&request, vote).await;
    }
    assert_eq!(board.answer(), Some(GRANTED));
}

use super::*;

fn seen(is_held: bool, waiters: usize) -> Outcome {
    let stored = Stored::Client {
        origin: Origin::here().clone(),
        stake: stake(Access::Exclusive),
        fence: Fence(1),
        since: SystemTime::UNIX_EPOCH,
    };
    Outcome::Seen(Box::new(Snapshot {
        holders: Vec::from_iter(is_held.then_some((RIVAL, stored))),
        time_left: None,
        waiters,
    }))
}

#[tokio::test(start_paused = true)]
async fn a_lock_is_held_if_a_majority_has_it_or_may_have_it() {
    let (held, free) = (|| seen(true, 0), || seen(false, 0));
    for (last, verdict) in [(held(), held()), (free(), free()), (down(), held())] {
        let board = Board::new(3).await;
        assert_eq!(board.decides(1, Op::Inspect, [held(), free()]).await, None);
        pass(secs(1)).await;
        assert_eq!(board.answer(), None, "it guessed");
        board.votes(2, last).await;
        assert_eq!(board.answer(), Some(verdict));
    }
    let board = Board::new(3).await;
    let agreed = board.decides(1, Op::Inspect, [held(), held()]).await;
    assert_eq!(agreed, Some(held()));
}

#[tokio::test(start_paused = true)]
async fn as_many_wait_as_a_majority_knows_of() {
    let board = Board::new(5).await;
    let counts = [seen(true, 7), seen(false, 1), seen(true, 3), seen(true, 4)];
    assert_eq!(
        board.decides(1, Op::Inspect, counts).await,
        Some(seen(true, 3))
    );
    let board = Board::new(3).await;
    let counts = [seen(true, 1), seen(true, 0)];
    assert_eq!(
        board.decides(1, Op::Inspect, counts).await,
        Some(seen(true, 0))
    );
}

use super::*;

fn stored(fence: Fence, access: Access) -> Stored {
    Stored::Client {
        origin: Origin::here().clone(),
        stake: stake(access),
        fence,
        since: SystemTime::UNIX_EPOCH,
        state: HoldState::Live,
    }
}

fn seen(is_held: bool, waiters: usize) -> Outcome {
    seen_with(is_held.then_some(Fence(1)), waiters)
}

fn seen_with(fence: Option<Fence>, waiters: usize) -> Outcome {
    Outcome::Seen(Box::new(Snapshot {
        holders: Vec::from_iter(fence.map(|fence| (RIVAL, stored(fence, Access::Exclusive)))),
        waiters,
        ..Snapshot::default()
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

#[tokio::test(start_paused = true)]
async fn of_fences_that_tie_the_lowest_is_shown() {
    let held = |fence| seen_with(Some(Fence(fence)), 0);
    for [first, second] in [[4, 7], [7, 4]] {
        let (board, votes) = (Board::new(3).await, [held(first), held(second), down()]);
        assert_eq!(board.decides(1, Op::Inspect, votes).await, Some(held(4)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_lags_behind_a_downgrade_hides_no_reader() {
    let view = |holds: &[(u64, Access)]| {
        let hold = |&(serial, access)| (token(serial), stored(Fence(serial), access));
        Outcome::Seen(Box::new(Snapshot {
            holders: holds.iter().map(hold).collect(),
            ..Snapshot::default()
        }))
    };
    let readers = view(&[(1, Access::Shared), (2, Access::Shared)]);
    for laggard in 0..3 {
        let mut votes = [(); 3].map(|()| readers.clone());
        votes[laggard] = view(&[(1, Access::Exclusive)]);
        let board = Board::new(3).await;
        assert_eq!(
            board.decides(9, Op::Inspect, votes).await,
            Some(readers.clone())
        );
    }
}

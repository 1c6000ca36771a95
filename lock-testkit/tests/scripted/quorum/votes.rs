use std::assert_matches;
use std::collections::BTreeSet;

use super::*;

#[tokio::test(start_paused = true)]
async fn fences_that_differ_take_a_second_round_above_them_all() {
    let board = Board::new(3).await;
    let differing = [500, 1].map(|fence| Outcome::Granted(Fence(fence)));
    assert_eq!(board.decides(1, queue(), differing).await, None);
    let [first, _] = board.nodes[2].gets();
    assert_eq!(ballot(&first.op).stance, Stance::GiveWay);
    let agreed = Outcome::Granted(Fence(501));
    let second = ballot(&board.vote([agreed.clone(), agreed.clone()]).await);
    assert_eq!((second.fence, second.stance), (Fence(501), Stance::Keep));
    assert_eq!(board.answer(), Some(agreed));
}

#[tokio::test(start_paused = true)]
async fn a_proposed_fence_follows_the_most_advanced_clock() {
    let board = Board::new(3).await;
    pass(secs(5)).await;
    board.reports(1, |status| status.clock = 70_000_000).await;
    pass(secs(1)).await;
    board.ask(1, try_once());
    assert_eq!(ballot(&board.vote([busy()]).await).fence, Fence(71_000_000));
}

#[tokio::test(start_paused = true)]
async fn a_winner_that_asks_again_gives_no_node_away() {
    let board = Board::new(3).await;
    board.decides(1, queue(), [GRANTED; 3]).await.unwrap();
    board.ask(1, queue());
    assert_eq!(ballot(&board.vote([GRANTED]).await).stance, Stance::Keep);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_stood_aside_for_nobody_asks_again_at_once() {
    let board = Board::new(3).await;
    board
        .decides(1, queue(), [busy(), busy(), busy()])
        .await
        .unwrap();
    board.ask(1, queue());
    let aside = board.vote([(); 2].map(|()| busy_with(token(1)))).await;
    assert_eq!(ballot(&aside).stance, Stance::StandAside);
    assert_eq!(board.answer(), None);
    board.vote([GRANTED; 2]).await;
    assert_eq!(board.answer(), Some(GRANTED));
}

#[tokio::test(start_paused = true)]
async fn the_vote_that_could_tip_it_is_waited_for_briefly() {
    let board = Board::new(3).await;
    assert_eq!(board.decides(1, queue(), [GRANTED, busy()]).await, None);
    board.votes(2, GRANTED).await;
    assert_eq!(board.answer(), Some(GRANTED));

    let mixed = [Outcome::Done, Outcome::Gone];
    assert_eq!(board.decides(1, RELEASE, mixed).await, None);
    pass(millis(400)).await;
    board.votes(2, Outcome::Gone).await;
    assert_eq!(board.answer(), Some(Outcome::Gone));

    assert_eq!(board.decides(2, queue(), [GRANTED, busy()]).await, None);
    pass(millis(20)).await;
    assert_matches!(board.answer(), Some(Outcome::Contested(_)));
}

#[tokio::test(start_paused = true)]
async fn a_lock_with_no_holder_in_sight_is_busy_only_after_some_rounds() {
    for op in [try_once(), queue()] {
        let board = Board::new(2).await;
        board.ask(1, op.clone());
        for round in 1.. {
            for (node, serial) in board.nodes.iter().zip([1, 2]) {
                let request = node.next().await.unwrap();
                let stray = busy_with(Token { serial, ..RIVAL });
                node.answer(&request, stray).await;
            }
            match board.answer() {
                Some(Outcome::Busy { .. }) if round > 4 => break,
                Some(Outcome::Contested(_)) if round < 50 => board.ask(1, op.clone()),
                None if round < 50 => {}
                answer => panic!("{answer:?} in round {round} of {op:?}"),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn in_a_tie_the_higher_token_makes_room_for_the_lower() {
    let lower = Token { client: 1, ..RIVAL };
    let redeem = Approach::Redeem(RIVAL);
    for (approach, rival, stands_aside, rounds) in [
        (Approach::Try, lower, true, 20..50),
        (Approach::Try, RIVAL, false, 20..50),
        (redeem, lower, false, 2..3),
        (redeem, RIVAL, false, 20..50),
        (Approach::Queue, lower, false, 1..2),
    ] {
        let (board, mut stances) = (Board::new(2).await, Vec::new());
        board.ask(1, acquire(approach, Access::Exclusive));
        while board.answer().is_none() && stances.len() < 50 {
            for (node, vote) in board.nodes.iter().zip([GRANTED, busy_with(rival)]) {
                let request = node.next().await.unwrap();
                let stance = ballot(&request.op).stance;
                stances.extend((vote == GRANTED).then_some(stance));
                let vote = match (vote, stance) {
                    (Outcome::Granted(_), Stance::StandAside) => busy_with(token(1)),
                    (vote, _) => vote,
                };
                node.answer(&request, vote).await;
            }
        }
        let case = format!("{approach:?} against {rival:?}: {stances:?}");
        assert_eq!(
            stances.iter().take(8).any(|s| *s == Stance::StandAside),
            stands_aside,
            "{case}"
        );
        assert!(rounds.contains(&stances.len()), "{case}");
        // With no free majority in sight, a try that has stood aside takes nothing again.
        let mut later = stances.iter().skip_while(|s| **s != Stance::StandAside);
        assert!(later.all(|s| *s == Stance::StandAside), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_holders_majority_is_an_answer_at_once() {
    let board = Board::new(3).await;
    let answer = board.decides(1, try_once(), [busy(), busy()]).await;
    assert_eq!(answer, Some(busy()));
    board.votes(2, GRANTED).await;
    assert_matches!(board.votes(2, Outcome::Done).await.op, Op::Release(_));
    let [] = board.nodes[0].gets();
}

#[tokio::test(start_paused = true)]
async fn a_renewal_with_no_majority_either_way_is_no_loss() {
    let board = Board::new(5).await;
    let votes = [
        Outcome::Done,
        Outcome::Done,
        Outcome::Gone,
        Outcome::Gone,
        down(),
    ];
    let answer = board.decides(1, renew(Access::Exclusive), votes).await;
    assert!(error(answer).is_unreachable());
}

#[tokio::test(start_paused = true)]
async fn a_recovery_lasts_until_a_majority_can_vote() {
    for vote in [GRANTED, busy()] {
        let [a, b, c, d] = [9, 3, 7, 5].map(|left| Outcome::Recovering(secs(left)));
        let board = Board::new(5).await;
        let answer = board.decides(1, queue(), [vote, a, b, c, d]).await;
        assert_eq!(answer, Some(Outcome::Recovering(secs(5))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_ends_before_its_caller_gives_up_and_names_the_silent() {
    let board = Board::new(3).await;
    assert_eq!(board.decides(1, queue(), [GRANTED]).await, None);
    pass(Config::default().timeout - millis(1)).await;
    let why = error(board.answer()).to_string();
    assert!(
        why.contains("n1: no answer") && !why.contains("n0"),
        "{why}"
    );
}

#[tokio::test(start_paused = true)]
async fn it_is_a_refusal_only_if_the_refusals_alone_bar_a_majority() {
    for (third, is_refusal) in [(refused(), true), (down(), false)] {
        let board = Board::new(5).await;
        let error = error(
            board
                .decides(1, queue(), [refused(), refused(), third])
                .await,
        );
        assert_eq!(matches!(error, Error::Refused(_)), is_refusal, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_turns_out_to_be_listed_twice_has_one_vote() {
    let likenesses: [fn(&mut Status); 2] = [
        |s| s.server = Some(0),
        |s| (s.server, s.epoch) = (None, EpochId(1)),
    ];
    for likeness in likenesses {
        let board = Board::new(3).await;
        board.ask(1, queue());
        board.reports(1, likeness).await;
        board.vote([GRANTED, GRANTED, down()]).await;
        let why = error(board.answer()).to_string();
        assert!(why.contains("the same server"), "{why}");
    }
}

#[tokio::test(start_paused = true)]
async fn slow_rounds_end_a_split_try_in_time_to_say_busy() {
    let board = Board::new(2).await;
    let asked = board.nodes[0].now();
    board.ask(1, try_once());
    while board.events.lock().is_empty() {
        pass(millis(420)).await;
        board.vote([GRANTED, busy()]).await;
    }
    assert_matches!(board.answer(), Some(Outcome::Busy { .. }));
    assert!(board.nodes[0].now() - asked < Config::default().timeout);
}

#[tokio::test(start_paused = true)]
async fn a_try_that_stood_aside_comes_back_after_a_random_pause() {
    let (board, mut pauses) = (Board::new(3).await, BTreeSet::new());
    let stray = busy_with(Token { client: 1, ..RIVAL });
    for serial in 1..10 {
        board.ask(serial, try_once());
        pass(millis(20)).await;
        board.vote([stray.clone(), GRANTED, busy()]).await;
        pass(millis(20)).await;
        let free = busy_with(token(serial));
        board.vote([stray.clone(), free.clone(), free]).await;
        let looked = board.nodes[0].now();
        for node in &board.nodes {
            let request = node.next().await.unwrap();
            pauses.insert(request.sent - looked);
            node.answer(&request, GRANTED).await;
        }
        assert_eq!(board.answer(), Some(GRANTED));
    }
    assert!(pauses.len() > 4, "{pauses:?}");
}

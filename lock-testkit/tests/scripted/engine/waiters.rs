use std::assert_matches;

use super::*;

#[tokio::test(start_paused = true)]
async fn the_clients_own_hold_turns_a_try_down_without_the_server() {
    let (server, locks) = connect().await;
    let _guard = granted(&server, locks.lock("a")).await;
    let other_task = tokio::spawn(async move { locks.lock("a").wait(secs(0)).await });
    let error = other_task.await.unwrap().unwrap_err();
    assert!(is_timeout::<()>(&Err(error.clone())), "{error}");
    assert!(!error.to_string().contains("with_lock"), "{error}");
    let [] = server.gets();
}

#[tokio::test(start_paused = true)]
async fn a_wait_behind_the_clients_own_hold_needs_no_answer_and_no_spinning() {
    let (server, locks) = connect().await;
    let _guard = granted(&server, locks.lock("a")).await;
    for answer in [Some(busy()), Some(Outcome::not_done(outage())), None] {
        let call = Call::start(locks.lock("a").retry(Retry::spin(20, millis(10))));
        let [asked] = server.gets();
        if let Some(answer) = answer.clone() {
            server.answer(&asked, answer).await;
        }
        pass(millis(190)).await;
        assert!(is_timeout(&call.result()), "after {answer:?}");
        let requests = std::mem::take(&mut server.seen().requests);
        if answer == Some(busy()) {
            assert!(requests.iter().all(is_release), "{requests:#?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_place_takes_the_terms_of_the_next_waiter_at_once() {
    let (server, locks) = connect().await;
    let first = Call::start(locks.lock("a").lease(secs(5)));
    let _second = Call::start(locks.lock("a").lease(secs(9)));
    let place = turned_down(&server).await.token;
    drop(first);
    let [again] = server.gets();
    assert_eq!(again.token, place);
    assert_eq!(again.op.footprint(), Some((secs(9), true)));
}

#[tokio::test(start_paused = true)]
async fn tries_never_queue() {
    let (server, locks) = connect().await;
    let [first, _second] = [(); 2].map(|()| Call::start(locks.try_lock("a")));
    let [asked] = server.gets();
    drop(first);
    server.answer(&asked, Outcome::not_done(outage())).await;
    let again = server.next().await.unwrap().op;
    assert_matches!(again, Op::Acquire { approach, .. } if approach == Approach::Try);
}

#[tokio::test(start_paused = true)]
async fn there_are_as_many_places_as_holds_that_the_server_could_grant() {
    let (server, locks) = connect().await;
    let semaphore = locks.semaphore("a", 6);
    let _permits = [(); 5].map(|()| Call::start(semaphore.acquire(2)));
    let [_, _, _] = server.gets();
    let _readers = [(); 5].map(|()| Call::start(locks.read("b")));
    let [_] = server.gets();
}

#[tokio::test(start_paused = true)]
async fn a_refusal_spares_the_try_that_another_request_may_let_in() {
    let (server, locks) = connect().await;
    let semaphore = locks.semaphore("a", 2);
    let [first, second] = [(); 2].map(|()| Call::start(semaphore.acquire(1).if_free()));
    let [one, other] = server.gets();
    server.answer(&one, busy()).await;
    server.answer(&other, GRANTED).await;
    assert!(first.result().unwrap().is_some() && second.result().unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn the_refusal_of_a_writers_try_says_nothing_about_a_reader() {
    let (server, locks) = connect().await;
    let writer = Call::start(locks.try_lock("a"));
    let reader = Call::start(locks.read("a").if_free());
    let _patient = Call::start(locks.lock("a"));
    turned_down(&server).await;
    assert!(writer.result().unwrap().is_none());
    let [asked] = server.gets();
    server.answer(&asked, GRANTED).await;
    assert!(reader.result().unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn many_names_are_tried_together_unless_the_client_is_busy_with_the_first() {
    let (server, locks) = connect().await;
    let _free = Call::start(locks.lock_all(["a", "b"]));
    let [_, _] = server.gets();

    let _held = granted(&server, locks.lock("c")).await;
    let _behind_a_hold = Call::start(locks.lock_all(["c", "d"]));
    assert_eq!(&*turned_down(&server).await.name, "c");
    let _behind_a_waiter = Call::start(locks.lock_all(["a", "e"]));
    let [] = server.gets();
}

#[tokio::test(start_paused = true)]
async fn a_wait_does_not_end_on_a_split_vote() {
    for last in [GRANTED, busy()] {
        let (server, locks) = connect().await;
        let call = Call::start(locks.lock("a").wait(millis(5)));
        for outcome in [
            Outcome::Contested(millis(20)),
            Outcome::Contested(millis(40)),
        ] {
            server.answer(&server.next().await.unwrap(), outcome).await;
        }
        let asked = server.next().await.unwrap();
        assert!(is_acquisition(&asked), "{asked:?}");
        server.answer(&asked, last.clone()).await;
        assert_eq!(is_timeout(&call.result()), last == busy());
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_try_whose_request_is_withdrawn_asks_again_at_once() {
    let (server, locks) = connect().await;
    let semaphore = locks.semaphore("a", 2);
    let calls = [(); 2].map(|()| Call::start(semaphore.acquire(1).wait(millis(1))));
    let [one, _] = server.gets();
    pass(millis(5)).await;
    server.answer(&one, busy()).await;
    let requests: [_; 2] = server.gets();
    let again = requests.iter().find(|request| is_acquisition(request));
    server.answer(again.unwrap(), busy()).await;
    assert!(calls.into_iter().all(|call| is_timeout(&call.result())));
}

use super::*;

#[tokio::test(start_paused = true)]
async fn only_what_may_have_left_a_trace_is_released() {
    let (server, locks) = connect().await;
    let not_done = Outcome::not_done(outage());
    for (wait, answer, releases) in [(0, busy(), 0), (9, busy(), 1), (9, not_done, 0)] {
        let call = Call::start(locks.lock("a").wait(secs(wait)));
        let [asked] = server.gets();
        server.answer(&asked, answer.clone()).await;
        drop(call);
        let sent = std::mem::take(&mut server.seen().requests);
        assert_eq!(sent.len(), releases, "after {answer:?} in a wait of {wait}");
    }
}

/// Gives up an acquisition that is in doubt, and confirms its first release.
async fn in_doubt(server: &Puppet, locks: &Engine) -> Request {
    let call = Call::start(locks.lock("a"));
    let [asked] = server.gets();
    server.answer(&asked, Outcome::in_doubt(outage())).await;
    drop(call);
    let [release] = server.gets();
    server.answer(&release, Outcome::Gone).await;
    asked
}

#[tokio::test(start_paused = true)]
async fn an_acquisition_in_doubt_is_released_again_once_it_cannot_arrive() {
    let (server, locks) = connect().await;
    let asked = in_doubt(&server, &locks).await;
    let again = server.next().await.unwrap();
    assert!(is_release(&again) && again.sent > asked.sent + Config::default().timeout);
    server.answer(&again, Outcome::Gone).await;
    assert!(server.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_to_a_place_that_was_left_is_released_at_once() {
    let (server, locks) = connect().await;
    let asked = in_doubt(&server, &locks).await;
    hand_over(&server, &asked, secs(30)).await;
    assert!(server.gets::<1>().iter().all(is_release));
}

#[tokio::test(start_paused = true)]
async fn a_release_that_may_have_overtaken_its_acquisition_is_sent_once_more() {
    let (server, locks) = connect().await;
    drop(Call::start(locks.lock("a")));
    let [asked, release] = server.gets();
    server.answer(&release, Outcome::Gone).await;
    let [] = server.gets();
    server.answer(&asked, GRANTED).await;
    let [again] = server.gets();
    assert!(is_release(&again));
    server.answer(&again, Outcome::Done).await;
    assert!(server.next().await.is_none(), "nothing is renewed");
}

#[tokio::test(start_paused = true)]
async fn a_release_that_keeps_failing_stops_when_the_lock_has_expired() {
    let (server, locks) = connect().await;
    let started = server.now();
    drop(granted(&server, locks.lock("a").lease(secs(2))).await);
    while let Some(release) = server.next().await {
        assert!(release.sent < started + secs(6));
        server.answer(&release, Outcome::not_done(outage())).await;
    }
    assert!(server.now() > started + secs(60 + 2));
}

#[tokio::test(start_paused = true)]
async fn a_release_after_the_least_time_leaves_no_heir() {
    let (server, locks) = connect().await;
    let mut call = Call::start(locks.lock("a").hold_at_least(secs(1)));
    for outcome in [GRANTED, Outcome::Done] {
        call.waits();
        let [request] = server.gets();
        server.answer(&request, outcome).await;
    }
    let guard = call.result().unwrap();
    pass(secs(1)).await;
    drop(guard);
    assert!(server.gets::<1>().iter().all(is_release));
}

#[tokio::test(start_paused = true)]
async fn a_stray_grant_is_released_only_by_its_own_client() {
    let (server, _locks) = connect().await;
    let (name, mut own) = (Name::new("a").unwrap(), RIVAL);
    own.client = CLIENT;
    let tell = |token: Token, notice| server.tell(Event::Notice(name.clone(), token, notice));
    tell(RIVAL, Notice::Wake).await;
    tell(own, Notice::Revoked).await;
    let [] = server.gets();
    tell(own, Notice::Wake).await;
    let [release] = server.gets();
    assert!(is_release(&release) && release.token == own);
}

#[tokio::test(start_paused = true)]
async fn close_waits_for_one_confirmed_release_of_each_token() {
    let (server, locks) = connect().await;
    in_doubt(&server, &locks).await;
    let _guard = granted(&server, locks.lock("b")).await;
    let mut closing = Call::start(locks.close());
    let [release] = server.gets();
    pass(millis(100)).await;
    closing.waits();
    server.answer(&release, Outcome::Done).await;
    pass(millis(2)).await;
    assert_eq!(closing.result(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn an_idle_client_keeps_no_timer() {
    let (server, locks) = connect().await;
    drop(granted(&server, locks.lock("a")).await);
    let [release] = server.gets();
    server.answer(&release, Outcome::Done).await;
    pass(millis(1500)).await;
    let timers = server.seen().timers;
    pass(secs(60)).await;
    assert_eq!(server.seen().timers, timers);
}

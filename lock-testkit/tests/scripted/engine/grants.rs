use super::*;

#[tokio::test(start_paused = true)]
async fn a_late_grant_is_asked_for_again_and_three_are_given_up() {
    let (server, locks) = connect().await;
    let mut call = Call::start(locks.lock("a").lease(secs(4)).wait(millis(3900)));
    let mut tokens = Vec::new();
    for _ in 0..3 {
        let [asked] = server.gets();
        assert!(is_acquisition(&asked));
        pass(millis(1100)).await;
        server.answer(&asked, GRANTED).await;
        call.waits();
        tokens.push(asked.token);
    }
    let [release] = server.gets();
    assert!(is_release(&release) && tokens == [release.token; 3]);
    let afresh = server.next().await.unwrap();
    assert_eq!(afresh.sent - release.sent, millis(500));
    assert_ne!(afresh.token, release.token);
    pass(millis(100)).await;
    let error = call.result().unwrap_err();
    assert!(error.to_string().contains("longer lease"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_needs_no_round_trip_and_counts_from_the_refresh() {
    let (server, locks) = connect().await;
    let call = Call::start(locks.lock("a").lease(secs(10)));
    let refresh = turned_down(&server).await;
    pass(millis(500)).await;
    hand_over(&server, &refresh, secs(10)).await;
    let guard = call.result().unwrap();
    assert_eq!(guard.remaining(), millis(10_000 - 102 - 500));
    let [] = server.gets();
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_from_before_the_last_refusal_is_void() {
    let (server, locks) = connect().await;
    let mut call = Call::start(locks.lock("a"));
    let first = turned_down(&server).await;
    pass(secs(1)).await;
    turned_down(&server).await;
    hand_over(&server, &first, secs(30)).await;
    call.waits();
    assert!(is_acquisition(&turned_down(&server).await));
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_for_less_than_the_lease_is_renewed_before_entry() {
    let (server, locks) = connect().await;
    let mut call = Call::start(locks.lock("a"));
    let refresh = turned_down(&server).await;
    hand_over(&server, &refresh, secs(3)).await;
    call.waits();
    let [again] = server.gets();
    server.answer(&again, GRANTED).await;
    assert!(call.result().unwrap().remaining() > secs(9));
}

#[tokio::test(start_paused = true)]
async fn a_grant_ends_the_clients_own_hold_that_it_excludes() {
    let (server, locks) = connect().await;
    let first = granted(&server, locks.lock("a")).await;
    let second = granted(&server, locks.lock("a")).await;
    assert!(!first.is_held() && second.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_ends_the_wait_at_once() {
    let (server, locks) = connect().await;
    let (call, refusal) = (Call::start(locks.lock("a")), Error::Refused("no".into()));
    let [asked] = server.gets();
    let outcome = Outcome::not_done(refusal.clone());
    server.answer(&asked, outcome).await;
    assert_eq!(call.result().unwrap_err(), refusal);
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_its_own_client_breaks_is_lost_before_the_server_knows() {
    let (server, locks) = connect().await;
    let call = Call::start(locks.lock("a"));
    let [asked] = server.gets();
    server.answer(&asked, GRANTED).await;
    let (guard, mut forced) = (call.result().unwrap(), Call::start(locks.force_unlock("a")));
    let [look] = server.gets();
    let snapshot = Snapshot {
        holders: vec![(asked.token, Stored::Foreign(String::new()))],
        time_left: Some(secs(1)),
        ..Snapshot::default()
    };
    server.answer(&look, Outcome::Seen(snapshot.into())).await;
    forced.waits();
    assert!(!guard.is_held());
}

use lock_core::store::Verification;
use lock_core::time::Moment;

use super::*;

async fn verify(server: &Puppet, since: Moment) {
    let (asked, only) = (server.now(), None);
    server
        .tell(Event::Verified(Verification { since, asked, only }))
        .await;
}

#[tokio::test(start_paused = true)]
async fn checks_keep_a_hold_valid_with_no_request_of_its_own() {
    let (server, locks) = connect().await;
    let guard = granted(&server, locks.lock("a")).await;
    for _ in 0..9 {
        pass(secs(1)).await;
        verify(&server, Moment::START).await;
        assert_eq!(guard.remaining(), millis(9_898));
    }
    let [] = server.gets();
}

#[tokio::test(start_paused = true)]
async fn a_check_does_nothing_for_a_hold_from_before_the_epoch_until_that_is_taken_back() {
    let (server, locks) = connect().await;
    let guard = granted(&server, locks.lock("a")).await;
    pass(secs(1)).await;
    let (since, remaining) = (server.now(), guard.remaining());
    verify(&server, since).await;
    assert_eq!(guard.remaining(), remaining);
    let [renewal] = server.gets();
    server.answer(&renewal, Outcome::Done).await;
    pass(secs(1)).await;
    verify(&server, since).await;
    assert_eq!(guard.remaining(), millis(9_898));
}

#[tokio::test(start_paused = true)]
async fn parked_waiters_send_nothing_until_the_pause_ends() {
    for retry in [
        None,
        Some(Retry::spin(1, millis(5))),
        Some(Retry::spin_forever(millis(5))),
    ] {
        let (server, locks) = connect().await;
        let call = locks.lock("a");
        let _call = Call::start(
            retry
                .into_iter()
                .fold(call, |call, retry| call.retry(retry)),
        );
        let [asked] = server.gets();
        server.answer(&asked, Outcome::Recovering(secs(25))).await;
        let again = server.next().await.unwrap();
        assert!(
            is_acquisition(&again) && again.sent == asked.sent + secs(25),
            "{again:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_checks_of_a_server_that_was_replaced_do_not_count() {
    let (server, locks) = connect().await;
    let (guard, dialled) = (granted(&server, locks.lock("a")).await, server.now());
    pass(secs(3)).await;
    verify(&server, Moment::START).await;
    let replaced = async { server.tell(Event::Replaced(dialled)).await };
    tokio::join!(biased; guard.lost(), replaced);
    assert_eq!(server.now(), dialled + millis(9_898));
}

use std::assert_matches;

use super::*;

#[tokio::test(start_paused = true)]
async fn an_extension_is_not_confirmed_by_an_earlier_renewal() {
    let (server, locks) = connect().await;
    let guard = granted(&server, locks.lock("a")).await;
    let earlier = server.next().await.unwrap();
    let mut extension = Call::start(guard.extend(secs(30)));
    server.answer(&earlier, Outcome::Done).await;
    extension.waits();
    let [own] = server.gets();
    server.answer(&own, Outcome::Done).await;
    assert_eq!(extension.result(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn an_extension_that_is_confirmed_past_the_deadline_is_a_loss() {
    let (server, locks) = connect().await;
    let guard = granted(&server, locks.lock("a").lease(secs(1))).await;
    let extension = Call::start(guard.extend(secs(30)));
    let [renewal] = server.gets();
    // The answer is there before the timer is looked at.
    server.post(Event::Answer(renewal, Outcome::Done));
    tokio::time::advance(guard.remaining()).await;
    settle().await;
    assert_matches!(extension.result(), Err(Error::Lost { .. }));
    assert!(!guard.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_is_left_alone_until_its_margin_is_over() {
    let (server, locks) = connect().await;
    let started = server.now();
    let _guard = granted(&server, locks.lock("a").lease(secs(9)).renew(false)).await;
    let release = server.next().await.unwrap();
    assert!(is_release(&release) && release.sent == started + secs(9));
}

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_is_renewed_to_the_longest_that_a_reentry_wants() {
    let (server, locks) = connect().await;
    let owner = locks.owner();
    let mut guards = vec![granted(&server, owner.lock("a").lease(secs(9)).renew(false)).await];
    let last_of_many_renewals = async || {
        let mut lease = None;
        for _ in 0..20 {
            let renewal = server.next().await.unwrap();
            server.answer(&renewal, Outcome::Done).await;
            lease = renewal.op.footprint();
        }
        lease
    };
    for (asked, renewed) in [(2, 2), (3, 3), (1, 3)] {
        let reenter = owner.lock("a").lease(secs(asked)).into_future();
        let (inner, lease) = tokio::join!(biased; reenter, last_of_many_renewals());
        guards.push(inner.unwrap());
        assert_eq!(lease, Some((secs(renewed), false)));
    }
}

#[tokio::test(start_paused = true)]
async fn renewals_stop_once_the_lease_reaches_the_most_that_it_may() {
    let (server, locks) = connect().await;
    let started = server.now();
    let _guard = granted(
        &server,
        locks.lock("a").lease(secs(9)).hold_at_most(secs(10)),
    )
    .await;
    let renewal = server.next().await.unwrap();
    server.answer(&renewal, Outcome::Done).await;
    let release = server.next().await.unwrap();
    assert!(is_release(&release) && release.sent <= started + secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_writer_stays_one_when_an_inner_guard_goes() {
    let (server, locks) = connect().await;
    let owner = locks.owner();
    let _outer = granted(&server, owner.lock("a")).await;
    drop(owner.lock("a").await.unwrap());
    drop(owner.read("a").await.unwrap());
    let [] = server.gets();
    assert!(locks.read("a").if_free().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_name_that_has_aged_while_another_was_waited_for_is_renewed() {
    let (server, locks) = connect().await;
    let mut call = Call::start(locks.lock_all(["a", "b"]).lease(secs(8)).renew(false));
    let [a, b] = server.gets();
    server.answer(&a, GRANTED).await;
    server.answer(&b, busy()).await;
    call.waits();
    for _ in 0..3 {
        turned_down(&server).await;
        pass(secs(1)).await;
    }
    let [b] = server.gets();
    server.answer(&b, GRANTED).await;
    call.waits();
    let [renewal] = server.gets();
    server.answer(&renewal, Outcome::Done).await;
    assert!(call.result().unwrap().remaining() > secs(7));
}

#[tokio::test(start_paused = true)]
async fn a_recheck_confirms_holds_and_places_and_hurries_releases() {
    let (server, locks) = connect().await;
    let _held = granted(&server, locks.lock("held")).await;
    let _waiter = Call::start(locks.lock("wanted"));
    turned_down(&server).await;
    drop(granted(&server, locks.lock("released")).await);
    let [release] = server.gets();
    server.answer(&release, Outcome::not_done(outage())).await;
    server.tell(Event::Recheck).await;
    let mut names = server.gets().map(|request| request.name.to_string());
    names.sort();
    assert_eq!(names, ["held", "released", "wanted"]);
}

#[tokio::test(start_paused = true)]
async fn whatever_fails_is_tried_again_after_pauses_that_double() {
    let (server, locks) = connect().await;
    let fail_then = async |outcome: Outcome| {
        let mut request = server.next().await.unwrap();
        for pause in [2, 4, 8] {
            server.answer(&request, Outcome::not_done(outage())).await;
            let again = server.next().await.unwrap();
            assert_eq!(again.sent - request.sent, millis(pause), "{again:?}");
            request = again;
        }
        server.answer(&request, outcome).await;
    };
    let call = Call::start(locks.lock("a"));
    fail_then(GRANTED).await;
    let guard = call.result().unwrap();
    fail_then(Outcome::Done).await;
    let release = Call::start(guard.unlock());
    fail_then(Outcome::Done).await;
    assert_eq!(release.result(), Ok(()));
}

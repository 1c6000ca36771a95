use super::*;

#[tokio::test(start_paused = true)]
async fn a_hold_is_passed_on_for_two_milliseconds() {
    let (server, locks) = connect().await;
    let [first, second, mut third] = [(); 3].map(|()| Call::start(locks.lock("a")));
    let [asked] = server.gets();
    server.answer(&asked, GRANTED).await;
    let first = first.result().unwrap();
    let (fence, validity) = (first.fence(), first.remaining());
    pass(millis(1)).await;
    drop(first);
    let second = second.result().unwrap();
    assert!(second.fence() > fence);
    assert_eq!(second.remaining(), validity - millis(1));
    pass(millis(1)).await;
    drop(second);
    third.waits();
    assert!(server.seen().requests.iter().any(is_release));
}

#[tokio::test(start_paused = true)]
async fn a_spare_place_is_kept_while_the_hold_may_be_passed_on() {
    let (server, locks) = connect().await;
    let [first, second] = [(); 2].map(|()| Call::start(locks.lock("a")));
    let [asked] = server.gets();
    server.answer(&asked, GRANTED).await;
    let place = turned_down(&server).await.token;
    drop(first.result());
    let _second = second.result().unwrap();
    let [] = server.gets();
    pass(millis(2)).await;
    let [release] = server.gets();
    assert!(is_release(&release) && release.token == place);
}

#[tokio::test(start_paused = true)]
async fn passes_stop_before_their_fences_reach_the_servers_next() {
    let (server, locks) = connect().await;
    let calls: Vec<_> = (0..1025).map(|_| Call::start(locks.lock("a"))).collect();
    let [asked] = server.gets();
    server.answer(&asked, GRANTED).await;
    let mut last = 0;
    for (index, call) in calls.into_iter().enumerate() {
        if index == 1024 {
            let [place, release] = server.gets();
            assert!(is_release(&release));
            server.answer(&place, Outcome::Granted(Fence(2))).await;
        }
        let fence = call.result().unwrap().fence();
        assert!(std::mem::replace(&mut last, fence) < fence);
    }
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_has_aged_is_not_passed_on() {
    let (server, locks) = connect().await;
    let [first, mut second] = [(); 2].map(|()| Call::start(locks.lock("a").lease(secs(1))));
    let [asked] = server.gets();
    pass(millis(988 / 4)).await;
    server.answer(&asked, GRANTED).await;
    let first = first.result().unwrap();
    pass(millis(1)).await;
    drop(first);
    second.waits();
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_was_extended_is_not_passed_on() {
    let (server, locks) = connect().await;
    let first = granted(&server, locks.lock("a")).await;
    let mut second = Call::start(locks.lock("a"));
    drop(Call::start(first.extend(secs(3600))));
    drop(first);
    second.waits();
}

#[tokio::test(start_paused = true)]
async fn a_reader_joins_a_new_grant() {
    let (server, locks) = connect().await;
    let _first = granted(&server, locks.read("a")).await;
    let second = locks.read("a").into_future().now_or_never();
    assert!(second.unwrap().is_ok());
    let [] = server.gets();
}

/// The guard of `a` and `b`, and a call of `locks` that waits for them.
async fn both_are_wanted<'a>(
    server: &Puppet,
    owner: &dyn DistributedLock,
    locks: &'a Engine,
) -> (Guard, Call<'a, Result<Guard>>) {
    let first = Call::start(owner.lock_all(["a", "b"]));
    for asked in server.gets::<2>() {
        server.answer(&asked, GRANTED).await;
    }
    let first = first.result().unwrap();
    let second = Call::start(locks.lock_all(["a", "b"]));
    turned_down(server).await;
    (first, second)
}

fn has_released(server: &Puppet, name: &str) -> bool {
    let is_it = |request: &Request| is_release(request) && &*request.name == name;
    server.seen().requests.iter().any(is_it)
}

#[tokio::test(start_paused = true)]
async fn the_same_names_are_passed_on_together() {
    let (server, locks) = connect().await;
    let (first, second) = both_are_wanted(&server, &locks, &locks).await;
    let fence = first.fence();
    drop(first);
    pass(millis(1)).await;
    let second = second.result().unwrap();
    assert!(second.fence() > fence && !has_released(&server, "b"));
}

#[tokio::test(start_paused = true)]
async fn a_name_is_kept_only_a_moment_for_a_task_that_does_not_come() {
    let (server, locks) = connect().await;
    let (first, _second) = both_are_wanted(&server, &locks, &locks).await;
    drop(first);
    assert!(!has_released(&server, "b"));
    pass(millis(2)).await;
    assert!(has_released(&server, "b"));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_was_extended_is_not_kept_for_the_next_task() {
    let (server, locks) = connect().await;
    let owner = locks.owner();
    let (first, _second) = both_are_wanted(&server, &owner, &locks).await;
    let inner = owner.lock("b").await.unwrap();
    drop(Call::start(inner.extend(secs(3600))));
    drop((inner, first));
    assert!(has_released(&server, "b"));
}

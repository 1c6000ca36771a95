//! Every kind of lock under contention.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use lock_core::{Config, DistributedLockExt, Guard, secs};
use tokio::task::{JoinSet, yield_now};

use crate::{Client, Rig, Scene};

/// What one name has inside it.
#[derive(Default)]
struct Room {
    used: AtomicU32,
    last_writer: AtomicU64,
}

impl Room {
    const SIZE: u32 = 6;

    async fn visit(&self, guard: &Guard, weight: u32) {
        assert!(
            self.used.fetch_add(weight, SeqCst) + weight <= Self::SIZE,
            "too many holders"
        );
        let earlier = match weight {
            Self::SIZE => self.last_writer.swap(guard.fence(), SeqCst),
            _ => self.last_writer.load(SeqCst),
        };
        assert!(earlier < guard.fence(), "a fence went back");
        yield_now().await;
        self.used.fetch_sub(weight, SeqCst);
    }
}

/// Has two tasks on each of three clients do `step` 24 times, with a different number each time.
async fn contend<R: Rig, F: Future<Output = ()> + Send + 'static>(
    scene: &Scene<R>,
    step: impl Fn(Client, [String; 3], Arc<[Room; 3]>, usize) -> F + Copy + Send + 'static,
) {
    let (rooms, mut tasks) = (Arc::<[Room; 3]>::default(), JoinSet::new());
    for (index, client) in scene.clients::<3>().await.into_iter().enumerate() {
        for task in [2 * index, 2 * index + 1] {
            let (client, names, rooms) = (
                client.clone(),
                [0, 1, 2].map(|n| scene.named(n)),
                rooms.clone(),
            );
            tasks.spawn(async move {
                for turn in 0..24 {
                    step(
                        client.clone(),
                        names.clone(),
                        rooms.clone(),
                        task + 7 * turn,
                    )
                    .await;
                }
            });
        }
    }
    tasks.join_all().await;
    scene.is_left_clean().await;
}

pub async fn contending_readers_and_writers_exclude_each_other<R: Rig>(scene: Scene<R>) {
    contend(&scene, async |client, names, rooms, number| {
        let (request, weight) = match number % 4 {
            0 => (client.lock(&names[0]), Room::SIZE),
            _ => (client.read(&names[0]), 1),
        };
        let guard = request.await.unwrap();
        rooms[0].visit(&guard, weight).await;
    })
    .await;
}

pub async fn contending_permits_never_exceed_the_capacity<R: Rig>(scene: Scene<R>) {
    contend(&scene, async |client, names, rooms, number| {
        let count = [2, 2, 2, 1, 3, 6][number % 6];
        let guard = client
            .semaphore(&names[0], Room::SIZE)
            .acquire(count)
            .await
            .unwrap();
        rooms[0].visit(&guard, count).await;
    })
    .await;
}

pub async fn many_names_in_any_order_never_deadlock<R: Rig>(scene: Scene<R>) {
    contend(&scene, async |client, names, rooms, number| {
        let pair = [number % 3, (number % 3 + 1 + number % 2) % 3];
        let guard = client
            .lock_all(pair.map(|index| &names[index]))
            .await
            .unwrap();
        for index in pair {
            rooms[index].visit(&guard, Room::SIZE).await;
        }
    })
    .await;
}

pub async fn tasks_that_want_the_same_names_pass_them_on_together<R: Rig>(scene: Scene<R>) {
    contend(&scene, async |client, names, rooms, number| {
        let wanted = if number % 5 == 0 { 1..2 } else { 0..3 };
        let guard = client.lock_all(&names[wanted.clone()]).await.unwrap();
        for room in &rooms[wanted] {
            room.visit(&guard, Room::SIZE).await;
        }
    })
    .await;
}

pub async fn thousands_of_names_are_taken_in_one_call<R: Rig>(scene: Scene<R>) {
    let client = scene.client_with(Config::default().timeout(secs(10))).await;
    let all = client
        .lock_all((0..2100).map(|n| scene.named(n)))
        .await
        .unwrap();
    let last = client.info(&scene.named(2099)).await.unwrap().unwrap();
    assert_eq!(last.holder().unwrap().fence, all.fence());
    all.unlock().await.unwrap();
    scene.is_left_clean().await;
}

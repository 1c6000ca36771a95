//! What a subscriber and a recorder are told. Both are global, so this is a program of its own.

use distlock::Error;
use distlock::prelude::*;
use lock_testkit::servers::Server;
use lock_testkit::{eventually, soon};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

#[tokio::test(flavor = "multi_thread")]
async fn waits_holds_losses_reconnects_and_recoveries_are_reported() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    subscriber.with_writer(file.reopen().unwrap()).init();
    let has_line = |words: &[&str]| {
        let log = std::fs::read_to_string(&file).unwrap();
        log.lines()
            .any(|line| words.iter().all(|word| line.contains(word)))
    };
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();

    let server = Server::start_with("user app on >s3cret ~* &* +@all");
    let url = format!("redis://app:s3cret@{}", server.address());
    let locks = distlock::connect(&url).await.unwrap();

    let work = locks.with_lock("order\n42", async |guard| {
        tracing::info!("working");
        drop(locks.lock("order\n42").await.unwrap());
        guard.fence()
    });
    let fence = format!("fence={}", work.await.unwrap());
    assert!(has_line(&[
        "DEBUG",
        "acquired",
        r#"lock="order\n42""#,
        &fence,
        "waited="
    ]));
    assert!(has_line(&["hold{", &fence, "working"]) && has_line(&["released", &fence, "held="]));

    let broken = locks.lock("broken").await.unwrap();
    assert!(locks.try_lock("broken").await.unwrap().is_none());
    let late = locks.read("broken").wait(millis(10)).await;
    assert!(matches!(late, Err(Error::Timeout { .. })) && has_line(&["timed out", "shared"]));
    locks.force_unlock("broken").await.unwrap();
    soon("it is lost", broken.lost()).await;
    assert!(has_line(&["WARN", "lost", r#"lock="broken""#, "cause="]));

    let _kept = locks.semaphore("gpu", 2).acquire(1).await.unwrap();
    server.restart();
    for words in [
        ["WARN", "disconnected"],
        ["INFO", "reconnected"],
        ["WARN", "recovering"],
    ] {
        eventually(words[1], async || has_line(&words)).await;
    }
    assert!(!has_line(&["s3cret"]));

    let mut figures = Vec::new();
    for (key, _, _, value) in snapshotter.snapshot().into_vec() {
        let labels: Vec<_> = key.key().labels().map(|label| label.value()).collect();
        let figure = match value {
            DebugValue::Counter(count) => count as f64,
            DebugValue::Gauge(level) => level.0,
            DebugValue::Histogram(samples) => samples.len() as f64,
        };
        figures.push(format!(
            "{} {} {figure}",
            key.key().name(),
            labels.join(",")
        ));
    }
    figures.sort();
    let expected = [
        "distlock_hold_seconds exclusive 2",
        "distlock_locks_held exclusive 0",
        "distlock_locks_held permits 1",
        "distlock_losses_total exclusive 1",
        "distlock_timeouts_total shared 1",
        "distlock_wait_seconds exclusive 2",
        "distlock_wait_seconds permits 1",
    ];
    assert_eq!(figures, expected);
}

//! Other processes: the test binary, started again to play one part.

use std::path::Path;
use std::process::Stdio;

use futures_util::future::join_all;
use lock_core::{Config, DistributedLock, DistributedLockExt, Error, secs};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};

use crate::{LEASE, RemoteRig, Scene};

const PART: &str = "DISTLOCK_KIT_PART";
const URL: &str = "DISTLOCK_KIT_URL";
const NAME: &str = "DISTLOCK_KIT_NAME";
const FILE: &str = "DISTLOCK_KIT_FILE";
/// Sets a child's words apart from those of the test harness.
const SAYS: &str = "child says: ";

pub const INCREMENTS: u32 = 50;

#[derive(Debug, Clone, Copy)]
pub enum Part {
    /// Adds one to the number in a file, [`INCREMENTS`] times.
    Increment,
    /// Holds the lock, and at its cue says whether it still does.
    Hold,
    /// Holds the lock, and at its cue calls `process::exit`.
    Exit,
    /// Returns from `main` with guards in all kinds of places.
    Return,
    /// At its cue redeems the ticket in a file, says its fence or `lost`, and waits for another cue.
    Redeem,
}

pub struct Child {
    process: tokio::process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    /// Must be called on the test's own thread, which is named after the test.
    pub fn start<R: RemoteRig>(scene: &Scene<R>, part: Part, file: &Path) -> Self {
        let thread = std::thread::current();
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args([
                "--exact",
                thread.name().expect("a test's thread"),
                "--nocapture",
            ])
            .env(PART, format!("{part:?}"))
            .env(URL, scene.rig.url())
            .env(NAME, &scene.name)
            .env(FILE, file)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("the test binary should start");
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    pub async fn hear(&mut self) -> String {
        loop {
            let line = self.output.next_line().await.unwrap();
            if let Some((_, words)) = line.expect("the child should speak").split_once(SAYS) {
                return words.into();
            }
        }
    }

    pub async fn cue(&mut self) {
        let input = self.process.stdin.as_mut().unwrap();
        if input.write_all(b"\n").await.is_err() {
            panic!("the child ended early: {:?}", self.process.wait().await);
        }
    }

    pub fn signal(&self, signal: Signal) {
        let pid = self
            .process
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?));
        kill_process(pid.expect("a running child"), signal).unwrap();
    }

    pub async fn succeeds(mut self) {
        assert!(
            self.process.wait().await.unwrap().success(),
            "a child failed"
        );
    }
}

/// Returns whether this process is a child, and has played its part.
pub fn play_if_asked<R: RemoteRig>() -> bool {
    let Ok(part) = std::env::var(PART) else {
        return false;
    };
    let [url, name, file] = [URL, NAME, FILE].map(|key| std::env::var(key).unwrap());
    let wait_for_cue = || std::io::stdin().read_line(&mut String::new()).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let outlives_the_runtime = runtime.block_on(async {
        let locks = R::connect(&url, Config::default()).await.unwrap();
        match part.as_str() {
            "Increment" => {
                println!("{SAYS}ready");
                wait_for_cue();
                increment(&*locks, &name, &file).await;
            }
            "Hold" | "Exit" => {
                let guard = locks.lock(&name).lease(LEASE).await.unwrap();
                println!("{SAYS}{}", guard.fence());
                wait_for_cue();
                if part == "Exit" {
                    std::process::exit(0);
                }
                println!("{SAYS}{} {}", guard.is_held(), guard.unlock().await.is_ok());
            }
            "Redeem" => {
                println!("{SAYS}ready");
                wait_for_cue();
                let ticket = std::fs::read_to_string(&file).unwrap().parse().unwrap();
                let redeemed = locks.redeem(&ticket).await;
                match &redeemed {
                    Ok(guard) => println!("{SAYS}{}", guard.fence()),
                    Err(Error::Lost { .. }) => println!("{SAYS}lost"),
                    Err(error) => panic!("{error}"),
                }
                wait_for_cue();
            }
            _ => {
                let take = async |place| locks.lock(&format!("{name}:{place}")).await.unwrap();
                let [_local, in_task, outside] = [
                    take("local").await,
                    take("task").await,
                    take("outside").await,
                ];
                tokio::spawn(async move { in_task.lost().await });
                println!("{SAYS}holding");
                return Some(outside);
            }
        }
        None
    });
    drop(runtime);
    drop(outlives_the_runtime);
    true
}

/// A plain read, change and write, by two tasks. The file also keeps the last fence.
async fn increment(locks: &dyn DistributedLock, name: &str, file: &str) {
    let task = async || {
        for _ in 0..INCREMENTS / 2 {
            let guard = locks.lock(name).wait(secs(60)).await.unwrap();
            let text = std::fs::read_to_string(file).unwrap();
            let (count, fence) = text.split_once(' ').expect("no write is half done");
            assert!(
                guard.fence() > fence.parse().unwrap(),
                "the fence went back"
            );
            tokio::task::yield_now().await;
            let count = count.parse::<u32>().unwrap() + 1;
            std::fs::write(file, format!("{count} {}", guard.fence())).unwrap();
            guard.unlock().await.unwrap();
        }
    };
    join_all([task(), task()]).await;
}

//! Runs a server program in a container or as a process.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal, getgid, getuid, kill_process};
use testcontainers::core::Mount;
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, GenericImage, ImageExt};

#[derive(Debug)]
enum Host {
    Docker { image: String },
    Processes { program: String },
}

static NEEDS_PROCESSES: AtomicBool = AtomicBool::new(false);

/// Runs the servers as processes even where Docker works. Call it before the first one starts.
pub fn use_processes() {
    NEEDS_PROCESSES.store(true, Ordering::SeqCst);
}

static HOST: LazyLock<Host> = LazyLock::new(|| {
    let works = |program: &str, arg| {
        let output = Command::new(program).arg(arg).output();
        output.is_ok_and(|output| output.status.success())
    };
    let variable = |name| {
        std::env::var(name)
            .ok()
            .filter(|value: &String| !value.is_empty())
    };
    let program = variable("DISTLOCK_TEST_SERVER");
    // The servers tell clients and each other their addresses, so containers share the host's
    // network, which only Linux offers.
    let host = if program.is_none()
        && !NEEDS_PROCESSES.load(Ordering::SeqCst)
        && cfg!(target_os = "linux")
        && works("docker", "version")
    {
        let image = variable("DISTLOCK_TEST_IMAGE").unwrap_or("redis:8".into());
        Host::Docker { image }
    } else {
        let program = program.unwrap_or("redis-server".into());
        assert!(
            works(&program, "--version"),
            "these tests need a Docker engine or `{program}`: install Docker, or Redis 6.2 or later \
             (`apt-get install redis-server`, `brew install redis`)"
        );
        Host::Processes { program }
    };
    let how = match &host {
        Host::Docker { image } => format!("in containers of the image {image}"),
        Host::Processes { program } => format!("as processes of {program}"),
    };
    // Straight to the stream, since the harness hides what a passing test prints.
    let _ = writeln!(std::io::stderr(), "lock-testkit: servers run {how}");
    host
});

/// A server program that is running. Dropping it kills it.
#[derive(Debug)]
pub enum Running {
    Container(Option<Box<Container<GenericImage>>>),
    Process(Child),
}

impl Running {
    /// Starts the server with `args`, and lets it read and write in `folder`.
    pub fn start(folder: &Path, args: &[String]) -> Self {
        match &*HOST {
            Host::Processes { program } => {
                let child = Command::new(program)
                    .args(args)
                    .stdin(Stdio::null())
                    .stdout(Stdio::null())
                    .spawn();
                Self::Process(child.expect("the server should start"))
            }
            Host::Docker { image } => {
                let tagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
                let (name, tag) = tagged.unwrap_or((image, "latest"));
                let folder = folder.to_string_lossy();
                let request = GenericImage::new(name, tag)
                    .with_entrypoint("redis-server")
                    .with_cmd(args)
                    .with_network("host")
                    .with_user(format!("{}:{}", getuid().as_raw(), getgid().as_raw()))
                    .with_mount(Mount::bind_mount(folder.clone(), folder));
                let container = off_runtime(|| request.start()).unwrap_or_else(|error| {
                    panic!("no container of {image} starts; `scripts/test` sets one up: {error}")
                });
                Self::Container(Some(Box::new(container)))
            }
        }
    }

    pub fn set_frozen(&self, frozen: bool) {
        match self {
            Self::Container(container) => container.iter().for_each(|container| {
                let change = || {
                    if frozen {
                        container.pause()
                    } else {
                        container.unpause()
                    }
                };
                off_runtime(change).expect("the container should obey");
            }),
            Self::Process(child) => {
                let signal = if frozen { Signal::STOP } else { Signal::CONT };
                kill_process(Pid::from_child(child), signal).expect("the process should be there");
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        match self {
            Self::Container(container) => off_runtime(|| drop(container.take())),
            Self::Process(child) => {
                let _ = child.kill();
                let _ = child.wait();
            }
        }
    }
}

/// The blocking calls of testcontainers panic on a runtime's thread.
fn off_runtime<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let result = std::thread::scope(|scope| scope.spawn(work).join());
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

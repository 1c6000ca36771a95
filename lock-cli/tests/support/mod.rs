//! Runs shell lines in which `distlock` is the binary under test.

use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::thread::JoinHandle;

use lock_protocol::Address;
use lock_testkit::Link;
use lock_testkit::servers::{Server, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

/// Its guard ends a second or more before its key, so that a busy machine has time to deliver a KILL.
pub const SHORT_LEASE: &str = "--lease 9s --url $SERVER?recovery_grace=5s";
/// In milliseconds. No server is taken for dead on a loaded machine.
pub const NEVER_DOWN: u32 = 60_000;
/// The parameter that spares a test the pause of a server that has only just started.
pub const NO_GRACE: &str = "recovery_grace=0";

/// A server, a folder and a lock name. Lines see them as `$SERVER`, `.` and `$N`.
pub struct Lab {
    pub server: Arc<Server>,
    /// `$DISTLOCK_URL`. At first it is the server's, with [`NO_GRACE`].
    pub url: String,
    pub name: String,
    pub folder: TempDir,
}

impl Lab {
    /// On the server that the running tests share.
    pub fn new() -> Self {
        static SHARED: Mutex<Weak<Server>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap();
        let server = shared.upgrade().unwrap_or_else(|| Server::start().into());
        *shared = Arc::downgrade(&server);
        Self::on(server)
    }

    pub fn on(server: impl Into<Arc<Server>>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let server = server.into();
        Self {
            url: format!("{}?{NO_GRACE}", server.url()),
            server,
            name: format!("job{:03}", NEXT.fetch_add(1, Ordering::Relaxed)),
            folder: TempDir::new().unwrap(),
        }
    }

    /// Gives its lines the default settings, and so the pauses.
    pub fn with_default_grace(mut self) -> Self {
        self.url = self.server.url();
        self
    }

    /// The arguments of `env` that start a shell with nothing from the developer's environment.
    fn shell(&self) -> Vec<String> {
        // A test run in the background ignores INT, and its children would too.
        static CAN_RESET_SIGNALS: LazyLock<bool> = LazyLock::new(|| {
            let output = Command::new("env")
                .args(["--default-signal", "true"])
                .output();
            output.unwrap().status.success()
        });
        let programs = Path::new(env!("CARGO_BIN_EXE_distlock")).parent().unwrap();
        let reset = CAN_RESET_SIGNALS.then(|| "--default-signal".into());
        let rest = [
            "-i".into(),
            format!(
                "PATH={}:{}",
                programs.display(),
                std::env::var("PATH").unwrap()
            ),
            format!("SERVER={}", self.server.url()),
            format!("DISTLOCK_URL={}", self.url),
            format!("N={}", self.name),
            "sh".into(),
        ];
        reset.into_iter().chain(rest).collect()
    }

    /// Starts `line` with pipes for its streams. With `exec`, the process is `distlock` itself.
    pub fn start(&self, line: &str) -> Process {
        let mut child = Command::new("env")
            .args(self.shell())
            .args(["-c", line])
            .current_dir(&self.folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Process {
            input: Box::new(child.stdin.take().unwrap()),
            stdout: Transcript::of(child.stdout.take().unwrap()),
            stderr: Transcript::of(child.stderr.take().unwrap()),
            child,
        }
    }

    /// Starts a shell with `args` on a pseudo-terminal of its own.
    pub fn on_terminal(&self, args: &[&str]) -> Process {
        let (terminal, side) = pty_process::blocking::open().unwrap();
        let command = pty_process::blocking::Command::new("env")
            .args(self.shell())
            .args(args);
        let end = || {
            std::fs::File::from(
                std::os::fd::AsFd::as_fd(&terminal)
                    .try_clone_to_owned()
                    .unwrap(),
            )
        };
        Process {
            child: command.current_dir(&self.folder).spawn(side).unwrap(),
            input: Box::new(end()),
            stdout: Transcript::of(end()),
            stderr: Transcript::of(std::io::empty()),
        }
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.start(line).finish()
    }

    /// Holds a lock until the process is finished. `options` end with the name.
    pub fn hold(&self, options: &str) -> Process {
        self.hold_with("distlock", options)
    }

    /// The same, with another build of the program.
    pub fn hold_with(&self, program: &str, options: &str) -> Process {
        let mut holder = self.start(&format!(
            "exec {program} run {options} -- sh -c 'echo in $DISTLOCK_FENCE; exec cat'"
        ));
        holder.shows("in ");
        holder
    }

    /// Starts a command with a child, both of which survive TERM. The script `look` then prints
    /// nothing if and only if that child is dead.
    pub fn hold_stubbornly(&self, options: &str) -> Process {
        self.write(
            "child",
            "trap 'echo TERM' TERM; echo child $$; for i in $(seq 500); do sleep 0.2; done",
        );
        self.write("job", "trap : TERM; sh child; true");
        let mut run = self.start(&format!("exec distlock run {options} $N -- sh job"));
        run.shows("child");
        self.write("look", &state_of(run.rest_of_line()));
        assert_ne!(self.run("sh look").succeeded(), "");
        run
    }

    pub fn info(&self) -> Value {
        serde_json::from_str(&self.run("distlock info --json $N").succeeded()).unwrap()
    }

    pub fn await_waiters(&self, count: usize) {
        wait_until("the waiters have queued", || {
            self.info()["waiters"] == count
        });
    }

    pub fn write(&self, file: &str, text: &str) {
        std::fs::write(self.folder.path().join(file), text).unwrap();
    }
}

/// A proxy before a server. Its port is not the server's, so no client takes the server for local.
pub struct Proxy {
    pub link: Link,
    pub address: Address,
    _runtime: Runtime,
}

impl Proxy {
    pub fn before(server: &Server) -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let link = Link::new();
        Self {
            address: runtime.block_on(link.entrance(server.address())),
            link,
            _runtime: runtime,
        }
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }
}

/// The URL of the quorum of `nodes`.
pub fn quorum_url(nodes: &[Server]) -> String {
    let addresses: Vec<_> = nodes
        .iter()
        .map(|node| node.address().to_string())
        .collect();
    format!("redlock://{}", addresses.join(","))
}

/// What has come out of a stream so far.
struct Transcript {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
    seen: usize,
}

impl Transcript {
    fn of(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let (sink, mut buffer) = (bytes.clone(), [0; 8192]);
        let reader = std::thread::spawn(move || {
            while let Ok(count @ 1..) = stream.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self {
            bytes,
            reader,
            seen: 0,
        }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

/// A process that is killed when this is dropped.
pub struct Process {
    child: Child,
    input: Box<dyn Write>,
    stdout: Transcript,
    stderr: Transcript,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn types(&mut self, text: &str) {
        self.input.write_all(text.as_bytes()).unwrap();
    }

    /// Waits until `text` comes out, after whatever the last call found.
    pub fn shows(&mut self, text: &str) {
        let output = &mut self.stdout;
        wait_until(&format!("the output has {text:?}"), || {
            let has_ended = output.reader.is_finished();
            let found = output.text()[output.seen..].find(text);
            assert!(found.is_some() || !has_ended, "{text:?} never came");
            found
                .inspect(|start| output.seen += start + text.len())
                .is_some()
        });
    }

    /// Waits for the rest of the line that [`shows`](Self::shows) was in.
    pub fn rest_of_line(&mut self) -> String {
        let start = self.stdout.seen;
        self.shows("\n");
        self.stdout.text()[start..self.stdout.seen].trim().into()
    }

    pub fn close_input(&mut self) {
        self.input = Box::new(std::io::sink());
    }

    /// Closes its input, and waits until it and everything that shares its output have ended.
    pub fn finish(mut self) -> Outcome {
        self.close_input();
        wait_until("the process and its children have ended", || {
            let streams = [&self.stdout, &self.stderr];
            self.child.try_wait().unwrap().is_some()
                && streams.iter().all(|stream| stream.reader.is_finished())
        });
        let status = self.child.wait().unwrap();
        Outcome {
            status: status
                .code()
                .or(status.signal().map(|signal| 128 + signal))
                .unwrap(),
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "stdout: {:?}\nstderr: {:?}",
                self.stdout.text(),
                self.stderr.text()
            );
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Outcome {
    /// As a shell reports it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Returns the output of a process that had nothing to complain of.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert!(self.status == 0 && self.stderr.is_empty(), "{self:?}");
        self.stdout
    }

    /// Checks the status and the message.
    #[track_caller]
    pub fn ended(self, status: i32, message: &str) -> Self {
        assert!(
            self.status == status && self.stderr.contains(message),
            "wanted {status} and {message:?}: {self:?}"
        );
        self
    }
}

/// A shell command that prints the state of a process as one letter, or nothing if it is dead.
pub fn state_of(pid: impl std::fmt::Display) -> String {
    format!("ps -o stat= -p {pid} | tr -d ' ' | cut -c1 | tr -d 'Z\\n'")
}

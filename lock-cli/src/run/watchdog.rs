//! A second process, which kills the command's group if `distlock` is killed or frozen.
//!
//! The system's parent-death signal reaches the command but not its children, and does nothing
//! about a parent that is only stopped. The watchdog is this same program under another name. On a
//! socket it reads a deadline, the group's id, and then later deadlines. It strikes when the socket
//! closes or the deadline passes.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use distlock::{millis, secs};
use lock_core::time::uptime;
use rustix::process::{Pid, Signal, kill_process_group};

/// It does not contain `distlock`, so that killing every process of that name leaves it to its
/// work.
const NAME: &str = "lock-watchdog";

/// The watchdog, as `distlock` sees it. Dropping it calls it off.
pub struct Watchdog {
    process: Child,
    socket: UnixStream,
}

impl Watchdog {
    /// Starts it. It inherits the blocked signals, so a TERM to a whole service does not end it.
    pub fn start(deadline: Duration) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        // This path still works after an upgrade has replaced the file.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let process = Command::new(program)
            .arg0(NAME)
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let watchdog = Self { process, socket };
        watchdog.postpone(deadline);
        Ok(watchdog)
    }

    /// A function that names the group to watch. It neither allocates nor locks.
    pub fn introduction(&self) -> io::Result<impl Fn(Pid) -> io::Result<()> + use<>> {
        let socket = self.socket.try_clone()?;
        Ok(move |group: Pid| (&socket).write_all(&group.as_raw_pid().to_ne_bytes()))
    }

    /// Sets the deadline, as a reading of [`uptime`].
    pub fn postpone(&self, deadline: Duration) {
        let nanos = u64::try_from(deadline.as_nanos()).unwrap_or(u64::MAX);
        // If the watchdog is gone, `distlock` still keeps the deadlines itself.
        let _ = (&self.socket).write_all(&nanos.to_ne_bytes());
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // After a panic the command may still be running. And once the watchdog has been reaped,
        // its id may be somebody else's.
        if !std::thread::panicking() && matches!(self.process.try_wait(), Ok(None)) {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

/// If this process was started as the watchdog, does that job and exits.
pub fn serve_if_called() {
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        std::process::exit(serve().is_err().into());
    }
}

fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut deadline = read_deadline(&socket)?;
    let group = Pid::from_raw(i32::from_ne_bytes(read(&socket)?).max(0));
    let group = group
        .filter(|group| !group.is_init())
        .ok_or(ErrorKind::InvalidData)?;
    loop {
        // Socket timeouts overshoot by up to an eighth, and stand still during a suspend.
        let pause = (deadline.saturating_sub(uptime()) / 2).clamp(millis(1), secs(1));
        let news = socket
            .set_read_timeout(Some(pause))
            .and_then(|()| read_deadline(&socket));
        match news {
            Ok(later) => deadline = later,
            Err(error) if error.kind() == ErrorKind::WouldBlock && uptime() < deadline => {}
            Err(_) => return Ok(kill_process_group(group, Signal::KILL)?),
        }
    }
}

fn read_deadline(socket: &UnixStream) -> io::Result<Duration> {
    read(socket)
        .map(u64::from_ne_bytes)
        .map(Duration::from_nanos)
}

fn read<const N: usize>(mut socket: &UnixStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).map(|()| bytes)
}

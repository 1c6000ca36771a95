//! Two processes of the service, over one SQLite file and one lock server.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};

use lock_testkit::servers::Server;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

struct Process {
    child: Child,
    log: Lines<BufReader<ChildStdout>>,
    address: String,
}

impl Process {
    fn start(server: &Server, folder: &TempDir) -> Self {
        let mut child = Command::new(env!("CARGO_BIN_EXE_order-service"))
            .args(["--url", &format!("{}?recovery_grace=0", server.url())])
            .args(["--lease-ms", "3000", "--carrier-ms", "4000"])
            .arg("--database")
            .arg(folder.path().join("orders.db"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let log = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut process = Self {
            child,
            log,
            address: String::new(),
        };
        process.address = process.logs("listening on ");
        process
    }

    /// Waits for the next line of the log, and returns what follows `start` in it.
    fn logs(&mut self, start: &str) -> String {
        let line = self.log.next().expect("a line").unwrap();
        line.strip_prefix(start).expect(&line).into()
    }

    fn send(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(distlock::secs(60))).unwrap();
        write!(stream, "{request} HTTP/1.0\r\n\r\n").unwrap();
        stream
    }

    fn call(&self, request: &str) -> String {
        answer(self.send(request))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The status and the body.
fn answer(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    format!("{} {}", head.split(' ').nth(1).unwrap(), body.trim())
}

/// Runs `test` while the first process is in the middle of shipping order 1.
fn while_shipping(test: impl FnOnce(&Process, &Process, TcpStream)) {
    let (server, folder) = (Server::start(), TempDir::new().unwrap());
    let [mut first, second] = [(); 2].map(|()| Process::start(&server, &folder));
    assert_eq!(second.call("POST /orders"), "200 1");
    let shipping = first.send("POST /orders/1/ship");
    first.logs("booking a parcel");
    test(&first, &second, shipping);
}

#[test]
fn a_cancellation_waits_for_a_shipment_that_outlasts_the_lease() {
    while_shipping(|_, second, shipping| {
        assert_eq!(
            second.call("POST /orders/1/cancel"),
            "409 the order is shipped already"
        );
        assert_eq!(answer(shipping), "200 shipped");
    });
}

#[test]
fn the_late_write_of_a_frozen_process_is_refused() {
    while_shipping(|first, second, shipping| {
        first.signal(Signal::STOP);
        assert_eq!(second.call("POST /orders/1/cancel"), "200 cancelled");
        first.signal(Signal::CONT);
        assert_eq!(
            answer(shipping),
            "409 the write was refused: its fence is stale"
        );
        assert_eq!(first.call("GET /orders/1"), "200 cancelled");
    });
}

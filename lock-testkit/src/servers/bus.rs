//! A proxy on a Cluster's bus, which can cut one node off from its peers and not from its clients.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;

use super::Port;

/// Where the sender's node id is in a message on the bus.
const SENDER: std::ops::Range<usize> = 40..80;

/// The node that is cut off: its id, and its own bus port.
pub type Isolated = Mutex<Option<(String, u16)>>;

/// One node's bus.
#[derive(Debug)]
pub struct Bus {
    /// Where the node listens.
    pub own: Port,
    /// Where its peers are told to connect.
    pub announced: Port,
}

impl Bus {
    /// The proxy ends once both this and `isolated` are dropped, in the other order.
    pub fn open(own: Port, isolated: &Arc<Isolated>) -> Self {
        let announced = Port::reserve();
        let listener = TcpListener::bind(("127.0.0.1", announced.number)).expect("a free port");
        let (isolated, port) = (Arc::downgrade(isolated), own.number);
        thread::spawn(move || {
            for peer in listener
                .incoming()
                .flatten()
                .take_while(|_| isolated.strong_count() > 0)
            {
                let isolated = isolated.clone();
                thread::spawn(move || relay(&peer, port, &isolated));
            }
        });
        Self { own, announced }
    }
}

impl Drop for Bus {
    fn drop(&mut self) {
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(("127.0.0.1", self.announced.number));
    }
}

fn relay(mut peer: &TcpStream, port: u16, isolated: &Weak<Isolated>) -> std::io::Result<()> {
    let mut head = [0; SENDER.end];
    peer.read_exact(&mut head)?;
    let node = TcpStream::connect(("127.0.0.1", port))?;
    let is_cut = || {
        let touches = |(id, own): &(String, u16)| *own == port || id.as_bytes() == &head[SENDER];
        isolated
            .upgrade()
            .is_none_or(|isolated| isolated.lock().as_ref().is_some_and(touches))
    };
    let copy = |from: &mut dyn Read, mut to: &TcpStream| {
        let mut buffer = [0; 16 * 1024];
        let mut has_lost_bytes = false;
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if is_cut() {
                has_lost_bytes = true;
            } else if has_lost_bytes || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    };
    peer.set_nodelay(true).and(node.set_nodelay(true))?;
    thread::scope(|scope| {
        scope.spawn(|| copy(&mut &node, peer));
        copy(&mut head.chain(peer), &node);
    });
    Ok(())
}

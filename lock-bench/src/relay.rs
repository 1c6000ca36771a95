//! A way to a server that takes longer, as a network would, and that can be led to another server.
//!
//! It runs on plain threads, because tokio's timer ticks only once a millisecond.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::metric::percentile_in_micros;

const CALIBRATIONS: usize = 4;
const PINGS: usize = 25;

/// It listens on loopback until the process ends.
pub struct Relay {
    pub address: SocketAddr,
    port: Arc<AtomicU16>,
}

impl Relay {
    /// Starts a relay through which a round trip to the loopback `port` takes `round_trip`.
    pub fn start(port: u16, round_trip: Duration) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let relay = Self {
            address: listener.local_addr()?,
            port: Arc::new(port.into()),
        };
        let delay = Arc::new(RwLock::new(round_trip));
        let (shared, port) = (delay.clone(), relay.port.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let delay = *shared.read().expect("no thread panics with it");
                // The client sees a failure as a closed connection, and reports that.
                let _ = carry(client, port.load(SeqCst), delay);
            }
        });
        // The hops and the waking of threads take a part of the time already.
        for _ in 0..CALIBRATIONS {
            let measured = Duration::try_from_secs_f64(relay.round_trip_in_micros()? / 1e6)?;
            let mut delay = delay.write().expect("no thread panics with it");
            *delay = (*delay + round_trip).saturating_sub(measured);
        }
        Ok(relay)
    }

    /// Sends new connections to another loopback port. The open ones stay where they are.
    pub fn lead_to(&self, port: u16) {
        self.port.store(port, SeqCst);
    }

    /// The median time of a `PING` through it.
    pub fn round_trip_in_micros(&self) -> Result<f64> {
        let client = redis::Client::open(format!("redis://{}", self.address))?;
        let mut connection = client.get_connection()?;
        let ping = |_| {
            let sent = Instant::now();
            redis::cmd("PING")
                .exec(&mut connection)
                .map(|()| sent.elapsed())
        };
        Ok(percentile_in_micros(
            (0..PINGS).map(ping).collect::<Result<_, _>>()?,
            50,
        ))
    }
}

/// Passes requests on at once and keeps replies back, since one sleep is more exact than two.
fn carry(client: TcpStream, port: u16, delay: Duration) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, mut to_client) = (client.try_clone()?, client);
    let (from_server, mut to_server) = (server.try_clone()?, server);
    let (replies, on_the_way) = mpsc::channel();
    thread::spawn(move || {
        read_while(from_client, |bytes| to_server.write_all(bytes).is_ok());
        to_server.shutdown(Shutdown::Both)
    });
    // Reading goes on during a sleep, so that replies are late but do not wait for each other.
    thread::spawn(move || {
        read_while(from_server, |bytes| {
            replies
                .send((Instant::now() + delay, bytes.to_vec()))
                .is_ok()
        });
    });
    thread::spawn(move || {
        for (due, bytes) in on_the_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to_client.write_all(&bytes)?;
        }
        to_client.shutdown(Shutdown::Both)
    });
    Ok(())
}

fn read_while(mut stream: TcpStream, mut pass_on: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = stream.read(&mut buffer)
        && pass_on(&buffer[..length])
    {}
}

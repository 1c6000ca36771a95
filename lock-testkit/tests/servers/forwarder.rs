//! One address in front of a server, as a managed service has.

use lock_testkit::servers::Server;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// A TCP proxy whose target can move. It ends with the runtime.
pub struct Forwarder {
    port: u16,
    target: watch::Sender<u16>,
}

impl Forwarder {
    pub async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (target, current) = watch::channel(server.port());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, *current.borrow()));
            }
        });
        Self { port, target }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// New connections go to `server`. Those that are open stay where they are.
    pub fn move_to(&self, server: &Server) {
        self.target.send_replace(server.port());
    }
}

async fn relay(mut client: TcpStream, port: u16) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

//! An order service that any number of processes can run over one SQLite file.
//!
//! An order is either shipped or cancelled, never both. Shipping calls a carrier, which is too slow
//! for a database transaction, so a lock covers it. A process can stall for longer than its lease,
//! so the database checks the lock's fence on each write.

mod orders;
mod routes;

use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;
use distlock::{Config, millis};
use tokio::net::TcpListener;

use self::orders::Orders;
use self::routes::Service;

/// An example order service
#[derive(Parser)]
struct Args {
    /// The lock server
    #[arg(long, env = "DISTLOCK_URL", hide_env_values = true)]
    url: String,
    /// The SQLite file, which is created if need be
    #[arg(long)]
    database: PathBuf,
    /// The loopback port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// How long a lock outlives a process that has stalled
    #[arg(long, default_value_t = 10_000)]
    lease_ms: u64,
    /// How long the imaginary carrier takes to book a parcel
    #[arg(long, default_value_t = 200)]
    carrier_ms: u64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args = Args::parse();
    let config = Config::default().lease(millis(args.lease_ms));
    let service = Service {
        locks: distlock::connect_with(&args.url, config).await?,
        orders: Orders::open(&args.database)?,
        carrier_time: millis(args.carrier_ms),
    };
    let listener = TcpListener::bind(("127.0.0.1", args.port)).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, routes::router(Arc::new(service))).await?)
}

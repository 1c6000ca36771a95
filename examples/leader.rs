//! Two candidates lead in turn, and an observer sees each.
//!
//! It runs on `memory://`, or on the URL given as the first argument.

use distlock::prelude::*;
use futures_util::TryStreamExt;

#[tokio::main]
async fn main() -> distlock::Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = distlock::connect(&url).await?;

    let election = locks.election("example:scheduler");
    let candidate = async |address: &str| {
        // The term ends, and the candidate resigns, when the closure returns.
        let term = async |_: &distlock::Guard| tokio::time::sleep(millis(500)).await;
        election.campaign(address).run(term).await
    };
    let observer = election.observe().try_for_each(async |leader| {
        println!("leader: {:?}", leader.map(|leader| leader.value));
        Ok(())
    });
    tokio::select! {
        terms = async { tokio::try_join!(candidate("web-1"), candidate("web-2")) } => terms.map(drop),
        end = observer => end,
    }
}

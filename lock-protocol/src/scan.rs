use bytes::Bytes;
use lock_core::store::Name;
use lock_core::{Config, Result};

use crate::connection::{Address, Command, Connector, Reply, ask, at, unexpected, within};
use crate::keys::Keys;

/// The locks on one server whose names start with `start`.
///
/// It takes a connection of its own and small steps, so that it holds up neither locks nor server.
pub async fn names(
    connector: &dyn Connector,
    address: &Address,
    config: &Config,
    start: &str,
) -> Result<Vec<Name>> {
    let keys = Keys::new(&config.prefix);
    let scan = async {
        let connection = within(config.timeout, connector.connect(address)).await?;
        let (pattern, mut cursor, mut names) = (keys.pattern(start), Bytes::from("0"), Vec::new());
        loop {
            let step = Command::new("SCAN").arg(&cursor).arg("MATCH").arg(&pattern);
            let step = ask(&*connection, step.arg("COUNT").arg("1000"));
            let reply = within(config.timeout, step).await?;
            let [Reply::Bytes(next), found] = reply.items() else {
                return Err(unexpected(&reply));
            };
            names.extend(
                found
                    .items()
                    .iter()
                    .filter_map(|key| keys.name(key.bytes()?))
                    .filter(|name| name.starts_with(start)),
            );
            if *next == "0" {
                return Ok(names);
            }
            cursor = next.clone();
        }
    };
    scan.await.map_err(|error| at(address, error))
}

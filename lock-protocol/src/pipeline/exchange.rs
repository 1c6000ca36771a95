//! One batch, from the queue to its replies.

use lock_core::recovery::ClockReading;
use lock_core::time::Moment;
use lock_core::{Error, Result};

use super::Pipeline;
use super::batch::Batch;
use super::look::Look;
use crate::connection::{Command, Connection, Reply, ask_all, at, unexpected, within};
use crate::discovery::FAILOVER_LAG;
use crate::wire::{self, Call, CallHeader, Decoded, Script};

/// A batch and what came back. None of it counts yet.
pub struct Exchange<'a> {
    pub batch: Batch<'a>,
    /// For each call, what it went by, and its reply or the server's error.
    pub replies: Vec<(CallHeader, Result<Decoded, String>)>,
    /// The server just after the calls.
    pub look: Option<Box<Look>>,
    /// Why its grants and renewals do not count.
    pub unconfirmed: Option<Error>,
    asked: Moment,
    arrived: Moment,
}

impl Exchange<'_> {
    /// The reading of a server's clock that showed `time` in one of the calls.
    pub fn clock(&self, time: std::time::Duration) -> ClockReading {
        ClockReading {
            time,
            asked: self.asked,
            arrived: self.arrived,
        }
    }
}

impl Pipeline {
    /// The first poll sends `batch`. An error ends the connection.
    pub(super) async fn exchange<'a>(
        &self,
        connection: &dyn Connection,
        batch: Batch<'a>,
    ) -> Result<Exchange<'a>> {
        let (config, asked) = (&self.common.context.config, self.now());
        self.start_confirming_primary(asked);
        let (headers, look) = self.prepare(&batch, asked);
        let encode = |(index, (call, header)): (usize, (&Call, _))| {
            let is_first = batch.loads_script && index == 0;
            call.encode(
                &self.sender,
                header,
                if is_first {
                    Script::Full
                } else {
                    Script::Cached
                },
            )
        };
        let calls = batch.calls.iter().zip(&headers).enumerate();
        let mut commands: Vec<Command> = calls.map(encode).collect();
        let waits =
            config.confirm_replicas > 0 && batch.requests().any(|r| r.op.footprint().is_some());
        if waits {
            // Calls queue up behind it on the connection, so it gets only a share of their time.
            let wait = Command::new("WAIT").arg(config.confirm_replicas.to_string());
            commands.push(wait.arg((config.timeout / 4).as_millis().to_string()));
        }
        let look_starts = commands.len();
        commands.extend(look.iter().flat_map(|look| self.look_commands(look)));

        let replies = within(config.timeout, ask_all(connection, commands)).await?;
        let arrived = self.now();
        let look = look.map(|look| self.read_look(&look, &replies[look_starts..], asked, arrived));
        let look = look.transpose()?.map(Box::new);
        let unconfirmed = waits
            .then(|| self.unconfirmed(&replies[look_starts - 1]))
            .flatten();
        let decode = |((reply, call), header): ((&Reply, &Call), CallHeader)| match reply {
            Reply::Bytes(bytes) => wire::decode(bytes, call, &header, config.recovery_grace)
                .map(|decoded| (header, Ok(decoded)))
                .ok_or_else(|| unexpected(reply)),
            // After a demotion, the name may lead to the new primary.
            Reply::Error(message) if !message.contains("READONLY") => {
                Ok((header, Err(message.clone())))
            }
            _ => Err(unexpected(reply)),
        };
        let replies = replies.iter().zip(&batch.calls).zip(headers).map(decode);
        let replies = replies.collect::<Result<_>>()?;
        self.confirm_primary().await?;
        Ok(Exchange {
            batch,
            replies,
            look,
            unconfirmed,
            asked,
            arrived,
        })
    }

    /// Sets going what [`confirm_primary`](Self::confirm_primary) will need, to overlap with a call.
    fn start_confirming_primary(&self, now: Moment) {
        match &self.common.discovery {
            Some(discovery) => discovery.refresh(FAILOVER_LAG / 2),
            None => self.check_address_if_due(now),
        }
    }

    /// Waits until a reply that has just come may be taken for the primary's.
    pub(super) async fn confirm_primary(&self) -> Result<()> {
        match &self.common.discovery {
            Some(discovery) => discovery.vouch_for(&self.address).await?,
            None => self.await_address_check().await,
        }
        Ok(())
    }

    /// The error for a reply to `WAIT` that falls short.
    fn unconfirmed(&self, reply: &Reply) -> Option<Error> {
        let wanted = self.common.context.config.confirm_replicas;
        match reply.number() {
            Some(confirmed) if confirmed >= wanted => None,
            Some(confirmed) => Some(Error::Unconfirmed { wanted, confirmed }),
            None => Some(at(&self.address, unexpected(reply))),
        }
    }
}

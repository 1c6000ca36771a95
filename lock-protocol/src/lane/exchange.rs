//! One batch, from the queue to its answers.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lock_core::store::{Event, Op, Outcome};
use lock_core::{Error, Result, millis};

use super::Lane;
use super::batch::{Batch, Pending};
use super::knowledge::Link;
use crate::connection::{Command, Reply, at, server_error, unexpected, within};
use crate::discovery::FAILOVER_LAG;
use crate::keys::RecordKey;
use crate::wire::{self, Call, Decoded, Mode, Script, Visit};

/// How often waiters ask while no notice can reach them.
const POLL_INTERVAL: Duration = millis(50);

/// What stands in the way of the calls that a round left unanswered.
#[derive(Default)]
struct Obstacles {
    unsettled: bool,
    /// The calls that failed, and why.
    failures: Vec<(RecordKey, Error)>,
}

impl Lane {
    /// An error ends the connection.
    pub(super) async fn exchange(&self, link: &Link, mut batch: Batch<'_>) -> Result<Pending<'_>> {
        let discovery = self.common.discovery.as_ref();
        if let Some(discovery) = discovery {
            discovery.refresh(FAILOVER_LAG / 2);
        }
        let mut pending = Pending {
            lane: self,
            events: Vec::new(),
        };
        let timeout = self.common.context.config.timeout;
        within(
            timeout,
            self.complete(link, &mut batch, &mut pending.events),
        )
        .await?;
        if let Some(discovery) = discovery {
            discovery.vouch_for(&self.address).await?;
            self.believe();
        }
        Ok(pending)
    }

    /// Reads the primary's own records, and goes by one that is there to be read.
    pub(super) async fn read_own_record(&self, link: &Link) -> Result<Vec<Event>> {
        let (own, mut events, mut failures) = (self.own_records(), Vec::new(), Vec::new());
        let mut batch = Batch::new(self, Vec::new(), own.clone(), None);
        for _ in [Script::Cached, Script::Full] {
            if !batch.calls.is_empty() {
                let round = self.round(link, &mut batch, Mode::Decides, &mut events);
                failures.extend(round.await?.failures);
            }
        }
        let is_read = |key: &RecordKey| failures.iter().all(|(failed, _)| failed != key);
        let Some(read) = own
            .into_iter()
            .find(is_read)
            .filter(|_| batch.calls.is_empty())
        else {
            return Err(failures
                .pop()
                .map_or(unexpected(&Reply::Nil), |(_, error)| error));
        };
        let seat = &mut *self.seat.lock();
        if let Some(spare) = seat.spare.as_mut().filter(|spare| **spare == read) {
            std::mem::swap(spare, &mut seat.record);
        }
        Ok(events)
    }

    async fn complete(
        &self,
        link: &Link,
        batch: &mut Batch<'_>,
        events: &mut Vec<Event>,
    ) -> Result<()> {
        let mut mode = Mode::Follows;
        // The script may be missing, and then the slot unsettled.
        for _ in 0..3 {
            let obstacles = self.round(link, batch, mode, events).await?;
            if batch.calls.is_empty() {
                return Ok(());
            } else if obstacles.unsettled {
                match Box::pin(self.read_own_record(link)).await {
                    Ok(news) => events.extend(news),
                    Err(_) => break,
                }
                mode = Mode::FollowsFresh;
            }
        }
        let error = at(
            &self.address,
            Error::Unreachable("its slots are changing".into()),
        );
        for call in batch.calls.drain(..) {
            answer_all(call, &Outcome::not_done(error.clone()), events);
        }
        Ok(())
    }

    /// Sends the calls of `batch`, and leaves in it those that have to be sent again.
    async fn round(
        &self,
        link: &Link,
        batch: &mut Batch<'_>,
        slot_mode: Mode,
        events: &mut Vec<Event>,
    ) -> Result<Obstacles> {
        let (config, clock) = (&self.common.context.config, &self.common.context.clock);
        let asked = clock.now();
        let visit = |call| self.visit(link, call, slot_mode, batch.admission, asked);
        let visits: Vec<Visit> = batch.calls.iter().map(visit).collect();
        let encode = |(call, visit): (&Call, _)| call.encode(&self.sender, visit, batch.script);
        let mut commands: Vec<Command> = batch.calls.iter().zip(&visits).map(encode).collect();
        let mut requests = batch.calls.iter().flat_map(|call| &call.requests);
        let waits = config.confirm_replicas > 0 && requests.any(|request| makes_hold(&request.op));
        if waits {
            // Calls queue up behind it on the connection, so it gets only a share of their time.
            let limit = (config.timeout / 4).as_millis().to_string();
            commands.push(
                Command::new("WAIT")
                    .arg(config.confirm_replicas.to_string())
                    .arg(limit),
            );
        }

        let count = commands.len();
        let mut replies = link.connection.call(commands).await?;
        if replies.len() != count {
            return Err(unexpected(&Reply::Nil));
        }
        let unconfirmed = replies
            .pop_if(|_| waits)
            .and_then(|reply| self.unconfirmed(&reply));
        let decode = |((reply, call), visit): ((&Reply, &Call), &Visit)| match reply {
            Reply::Bytes(bytes) => wire::decode(bytes, visit.id, call)
                .map(Ok)
                .ok_or_else(|| unexpected(reply)),
            // After a demotion, the name may lead to the new primary.
            Reply::Error(message) if !message.starts_with("READONLY") => Ok(Err(message.clone())),
            _ => Err(unexpected(reply)),
        };
        let decoded = replies.iter().zip(&batch.calls).zip(&visits).map(decode);
        let decoded: Vec<_> = decoded.collect::<Result<_>>()?;

        let mut obstacles = Obstacles::default();
        let arrived = clock.now();
        batch.script = Script::Cached;
        for ((call, visit), decoded) in std::mem::take(&mut batch.calls)
            .into_iter()
            .zip(visits)
            .zip(decoded)
        {
            match decoded {
                Ok(Decoded::Answers(answers)) => {
                    self.learn(
                        link,
                        call.record,
                        &visit,
                        &answers,
                        (asked, arrived),
                        events,
                    );
                    events.reserve(call.requests.len());
                    for (request, outcome) in call.requests.into_iter().zip(answers.outcomes) {
                        let outcome = self.adjust(&request.op, outcome, unconfirmed.as_ref());
                        events.push(Event::Answer(request, outcome));
                    }
                }
                Ok(Decoded::Released) => answer_all(call, &Outcome::Done, events),
                Ok(Decoded::Unsettled) => {
                    obstacles.unsettled = true;
                    batch.calls.push(call);
                }
                Err(message) if message.starts_with("NOSCRIPT") => {
                    batch.script = Script::Full;
                    batch.calls.push(call);
                }
                Err(message) => {
                    if let Some(discovery) = &self.common.discovery {
                        discovery.refresh(FAILOVER_LAG / 10);
                    }
                    let error = server_error(&message);
                    obstacles.failures.push((call.record, error.clone()));
                    answer_all(call, &Outcome::in_doubt(at(&self.address, error)), events);
                }
            }
        }
        Ok(obstacles)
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

    fn adjust(&self, op: &Op, outcome: Outcome, unconfirmed: Option<&Error>) -> Outcome {
        match (outcome, unconfirmed) {
            (Outcome::Granted(_) | Outcome::Done, Some(error)) if makes_hold(op) => {
                Outcome::in_doubt(error.clone())
            }
            (Outcome::Busy { ask_in, holder }, _) if !self.is_listening.load(Relaxed) => {
                let ask_in = ask_in.min(POLL_INTERVAL);
                Outcome::Busy { ask_in, holder }
            }
            (outcome, _) => outcome,
        }
    }
}

fn makes_hold(op: &Op) -> bool {
    op.footprint().is_some()
}

fn answer_all(call: Call, outcome: &Outcome, events: &mut Vec<Event>) {
    let requests = call.requests.into_iter();
    events.extend(requests.map(|request| Event::Answer(request, outcome.clone())));
}

//! Group commit: whatever is waiting leaves as soon as there is room for one more batch.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{maybe_done, poll_immediate};
use lock_core::store::{Event, Op, Outcome, Report, Request};
use lock_core::{Error, Result, millis};
use tokio::task::coop::unconstrained;
use tokio::task::yield_now;

use super::Pipeline;
use super::exchange::Exchange;
use super::verify::Doubts;
use crate::connection::{Connection, at, server_error};
use crate::discovery::FAILOVER_LAG;
use crate::keys::RecordKey;
use crate::wire::{Call, Decoded};

/// With a second call on its way, the client and the server work at the same time.
pub const CALLS_IN_FLIGHT: usize = 3;
/// The pipeline steps aside after it has sent this many requests, so that they are written at once,
/// and after as many answers, so that their callers ask again together. Otherwise all calls would
/// merge into one convoy, and client and server would take turns to idle.
const CROWD: usize = 8;
/// How often waiters ask while no notice can reach them.
const POLL_INTERVAL: Duration = millis(50);
/// How often in a row requests may have to be sent again.
const MOST_REPEATS: u32 = 16;

impl Pipeline {
    /// Carries requests until the connection fails.
    pub(super) async fn commit(
        &self,
        connection: &dyn Connection,
        report: Report<'_>,
    ) -> Result<!> {
        if let Some(quiet_until) = self.quiet_until {
            self.common.context.clock.sleep_until(quiet_until).await;
        }
        let (mut in_flight, mut repeats) = (VecDeque::with_capacity(CALLS_IN_FLIGHT), 0);
        loop {
            while in_flight.len() < CALLS_IN_FLIGHT
                && let Some(batch) = self.take_batch()
            {
                let is_crowd = batch.requests().nth(CROWD - 1).is_some();
                let mut exchange = Box::pin(maybe_done(self.exchange(connection, batch)));
                // The first poll sends it. A task that has used up its budget would put that off,
                // and the next batch would overtake this one.
                let _ = unconstrained(poll_immediate(&mut exchange)).await;
                in_flight.push_back(exchange);
                if is_crowd {
                    yield_now().await;
                }
            }
            let has_room = in_flight.len() < CALLS_IN_FLIGHT;
            let Some(first) = in_flight.front_mut() else {
                self.has_work.notified().await;
                continue;
            };
            tokio::select! {
                biased;
                () = first => {}
                () = self.has_work.notified(), if has_room => continue,
            }
            let Some(exchange) = in_flight
                .pop_front()
                .and_then(|mut e| e.as_mut().take_output())
            else {
                continue;
            };
            let (exchange, mut events, mut again) = (exchange?, Vec::new(), Vec::new());
            if self.learn(&exchange) && self.accept_look(&exchange, &mut events) {
                self.answer(exchange, &mut events, &mut again);
            } else {
                // Those behind it went by the same view, and have to keep their order.
                let mut exchanges = vec![exchange];
                for mut later in std::mem::take(&mut in_flight) {
                    later.as_mut().await;
                    exchanges.extend(later.as_mut().take_output().transpose()?);
                }
                exchanges[1..]
                    .iter()
                    .for_each(|exchange| _ = self.learn(exchange));
                Box::pin(self.verify(connection, &doubts(&exchanges), report)).await?;
                for exchange in exchanges {
                    self.answer(exchange, &mut events, &mut again);
                }
            }
            repeats = if again.is_empty() { 0 } else { repeats + 1 };
            let is_crowd = events.len() >= CROWD;
            self.send_again(again, repeats, &mut events);
            report(events);
            if is_crowd {
                yield_now().await;
            }
        }
    }

    /// Whether the look that came with `exchange`, if any, finds nothing to change.
    fn accept_look(&self, exchange: &Exchange<'_>, events: &mut Vec<Event>) -> bool {
        exchange.look.as_ref().is_none_or(|look| {
            let doubts = Doubts {
                is_check: exchange.batch.is_check,
                admission: exchange.batch.admission,
                slots: Vec::new(),
            };
            self.adopt_if_true(look, &doubts, events)
        })
    }

    /// Answers the calls that ran in the epoch that is in force, and puts the others in `again`.
    fn answer(
        &self,
        mut exchange: Exchange<'_>,
        events: &mut Vec<Event>,
        again: &mut Vec<Request>,
    ) {
        let calls = std::mem::take(&mut exchange.batch.calls);
        events.reserve(calls.iter().map(|call| call.requests.len()).sum());
        for (call, (header, reply)) in calls.into_iter().zip(std::mem::take(&mut exchange.replies))
        {
            let epoch = self.view.lock().epoch_of(call.record).map(|epoch| epoch.id);
            match reply {
                Ok(Decoded::Answers(answers))
                    if self.is_read_only() || epoch == header.epoch.map(|e| e.id) =>
                {
                    events.extend(self.status(&exchange.clock(answers.now)));
                    for (request, outcome) in call.requests.into_iter().zip(answers.outcomes) {
                        let outcome =
                            self.adjust(&request.op, outcome, exchange.unconfirmed.as_ref());
                        events.push(Event::Answer(request, outcome));
                    }
                }
                Ok(_) if epoch.is_none() && !self.is_read_only() => {
                    self.fail(
                        call,
                        Error::Unreachable("its slots are changing".into()),
                        events,
                    );
                }
                Ok(_) => again.extend(call.requests),
                Err(message) if message.starts_with("NOSCRIPT") => {
                    self.queue.lock().needs_script = true;
                    again.extend(call.requests);
                }
                Err(message) => self.fail(call, server_error(&message), events),
            }
        }
    }

    fn fail(&self, call: Call, error: Error, events: &mut Vec<Event>) {
        if let Some(discovery) = &self.common.discovery {
            discovery.refresh(FAILOVER_LAG / 10);
        }
        let outcome = Outcome::in_doubt(at(&self.address, error));
        let requests = call.requests.into_iter();
        events.extend(requests.map(|request| Event::Answer(request, outcome.clone())));
    }

    /// Puts `requests` at the front of the queue, unless that has got nowhere `repeats` times.
    fn send_again(&self, requests: Vec<Request>, repeats: u32, events: &mut Vec<Event>) {
        if repeats > MOST_REPEATS {
            let error = Error::Unreachable("its record keeps changing".into());
            self.fail(Call::new(RecordKey::Whole, requests), error, events);
        } else if !requests.is_empty() {
            let queue = &mut self.queue.lock().requests;
            requests
                .into_iter()
                .rev()
                .for_each(|request| queue.push_front(request));
        }
    }

    fn adjust(&self, op: &Op, outcome: Outcome, unconfirmed: Option<&Error>) -> Outcome {
        match (outcome, unconfirmed) {
            (Outcome::Granted(_) | Outcome::Done, Some(error)) if op.footprint().is_some() => {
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

fn doubts(exchanges: &[Exchange<'_>]) -> Doubts {
    let mut doubts = Doubts::default();
    for Exchange { batch, replies, .. } in exchanges {
        doubts.is_check |= batch.is_check;
        doubts.admission = batch.admission.or(doubts.admission);
        for (call, (header, reply)) in batch.calls.iter().zip(replies) {
            if let (RecordKey::Slot(slot), Some(expected), Ok(Decoded::OtherRecord(found))) =
                (call.record, header.epoch, reply)
            {
                doubts
                    .slots
                    .push((slot, expected.id, found.unwrap_or_default().epoch));
            }
        }
    }
    doubts
}

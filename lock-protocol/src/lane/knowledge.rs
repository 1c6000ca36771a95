//! What a client remembers about a server. Each call takes it along, and each reply adds to it.

use std::time::Duration;

use foldhash::HashMap;
use lock_core::millis;
use lock_core::store::{Admission, Event, LONGEST_SETTLING, Role, Standing, Status};
use lock_core::time::Moment;
use parking_lot::Mutex;

use super::{Lane, Layout};
use crate::connection::Connection;
use crate::keys::RecordKey;
use crate::wire::{Answers, Call, Identity, Mode, Record, Visit};

/// A restart ends the connection, but a failback or a proxy need not. So a busy client has the
/// server's identity checked this often.
const VERIFY_INTERVAL: Duration = millis(250);
/// The slots that are in use are checked every second, so one that is silent for this long is not.
const IN_USE: Duration = millis(2500);
const MOST_SHARDS: usize = 64;

#[derive(Default)]
pub struct Histories {
    records: HashMap<RecordKey, History>,
    /// Behind a proxy: since when, on its own clock, each shard is known to have been a primary. That
    /// dates a failover for the slots that have not been used since.
    shards: Vec<(Identity, u64)>,
}

/// What the client remembers of one record.
#[derive(Clone, Copy)]
struct History {
    record: Record,
    asked: Moment,
    /// The same, but not counting the answers of a primary that may have been deposed.
    believed: Moment,
    verified: Moment,
}

/// A connection for commands, and what has been learnt on it.
pub struct Link {
    pub connection: Box<dyn Connection>,
    opened: Moment,
    learnt: Mutex<Learnt>,
}

#[derive(Clone, Copy, Default)]
struct Learnt {
    /// The server's clock in microseconds, and when that reading arrived.
    clock: Option<(u64, Moment)>,
    /// The end of the latest grace that the primary's own record has started.
    grace_until: u64,
}

impl Link {
    pub fn new(connection: Box<dyn Connection>, opened: Moment) -> Self {
        Self {
            connection,
            opened,
            learnt: Mutex::default(),
        }
    }
}

impl Learnt {
    /// The least that the server's clock shows at `moment`.
    fn server_time(&self, moment: Moment) -> Option<u64> {
        let (reading, arrived) = self.clock?;
        Some(reading.saturating_add((moment - arrived).as_micros() as u64))
    }
}

impl Lane {
    /// When the server grants locks, if all that holds it back is its youth.
    pub(super) fn settled_at(&self, link: &Link) -> Moment {
        let own = self.seat.lock().record;
        let history = self.common.histories.lock().records.get(&own).copied();
        match (history, link.learnt.lock().clock) {
            (Some(History { record, .. }), Some((now, arrived)))
                if !record.lost && record.grace_until > now =>
            {
                arrived + Duration::from_micros(record.grace_until - now).min(LONGEST_SETTLING)
            }
            _ => Moment::START,
        }
    }

    pub(super) fn visit(
        &self,
        link: &Link,
        call: &Call,
        slot_mode: Mode,
        admission: Option<Admission>,
        now: Moment,
    ) -> Visit {
        let (mode, key, other_homes) = match (self.common.layout, call.record) {
            (Layout::Cluster, RecordKey::Slot(_)) => {
                (slot_mode, self.seat.lock().record, Vec::new())
            }
            (Layout::Cluster, key) => (Mode::Decides, key, self.seat.lock().other_homes.clone()),
            (_, key) => (Mode::Decides, key, Vec::new()),
        };
        let histories = self.common.histories.lock();
        let (history, shards) = (
            histories.records.get(&key).copied(),
            histories.shards.clone(),
        );
        drop(histories);
        let memory = history.map(|history| history.record);
        let learnt = *link.learnt.lock();
        let is_probe = call.requests.is_empty();
        let is_unverified =
            |h: History| h.verified < link.opened || now - h.verified > VERIFY_INTERVAL;
        let server_now = learnt.server_time(now);
        let is_closed = |record: Record| {
            record.standing != Standing::Admitted
                || record.grace_until.max(learnt.grace_until) > server_now.unwrap_or(0)
        };
        let followed = memory.filter(|_| mode != Mode::Decides);
        Visit {
            id: fastrand::u64(1..1 << 53),
            mode,
            verify: is_probe || history.is_none_or(is_unverified),
            closed: memory.is_some_and(is_closed),
            memory,
            silence: history.map_or(Duration::ZERO, |history| now - history.believed),
            not_after: learnt
                .server_time(now + self.common.context.config.timeout)
                .unwrap_or(0),
            inherited_grace_until: followed
                .map_or(0, |r| r.grace_until)
                .max(learnt.grace_until),
            admission: admission.filter(|_| is_probe),
            other_homes,
            shards,
        }
    }

    /// A majority has named this primary since its own record was last read.
    pub(super) fn believe(&self) {
        let own = self.seat.lock().record;
        if let Some(history) = self.common.histories.lock().records.get_mut(&own) {
            history.believed = history.asked;
        }
    }

    pub(super) fn learn(
        &self,
        link: &Link,
        key: RecordKey,
        visit: &Visit,
        &Answers { now, record, .. }: &Answers,
        (asked, arrived): (Moment, Moment),
        events: &mut Vec<Event>,
    ) {
        let mut learnt = link.learnt.lock();
        learnt.clock = Some((now, arrived));
        if visit.mode != Mode::Decides {
            let own = self.seat.lock().record;
            if let Some(history) = self
                .common
                .histories
                .lock()
                .records
                .get_mut(&own)
                .filter(|_| visit.verify)
            {
                history.verified = asked;
            }
            return;
        }
        // Another slot's loss may be an old one, only just noticed, so it starts no grace but its own.
        let is_own = self.common.layout != Layout::Proxy || key == self.seat.lock().record;
        if record.lost && is_own {
            learnt.grace_until = learnt.grace_until.max(record.grace_until);
        }
        if self.common.role == Role::Node {
            events.push(Event::Status(Status {
                asked,
                server: record.server,
                epoch: record.epoch,
                counter: record.counter,
                clock: now,
                grace: Duration::from_micros(record.grace_until.saturating_sub(now)),
                longest_grace: record.longest_grace,
                standing: record.standing,
            }));
        }
        let mut histories = self.common.histories.lock();
        let shards = &mut histories.shards;
        if self.common.layout == Layout::Proxy
            && shards.iter().all(|(shard, _)| *shard != record.identity)
        {
            shards.insert(
                0,
                (record.identity, if record.lost { record.born } else { now }),
            );
            shards.truncate(MOST_SHARDS);
        }
        let earlier = histories.records.get(&key).copied();
        let verified = earlier
            .filter(|_| !visit.verify)
            .map_or(asked, |earlier| earlier.verified);
        let believed = earlier
            .filter(|_| self.common.discovery.is_some())
            .map_or(asked, |earlier| earlier.believed);
        histories.records.insert(
            key,
            History {
                record,
                asked,
                believed,
                verified,
            },
        );
        let is_news = earlier.is_none_or(|earlier| earlier.record.epoch != record.epoch);
        if is_news && record.lost && record.grace_until > now {
            let grace = Duration::from_micros(record.grace_until - now);
            tracing::warn!(target: "distlock", server = %self.address, ?grace, "recovering from a loss of data");
        }
        if is_news && earlier.is_some() {
            events.push(Event::Recheck);
            // This grace covers every slot, so those not in use need start none of their own later.
            if is_own && self.common.layout == Layout::Proxy {
                histories
                    .records
                    .retain(|_, history| asked - history.asked < IN_USE);
            }
        }
    }
}

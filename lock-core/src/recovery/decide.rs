//! From an observation to a decision.

use std::time::Duration;

use super::observation::CLOCK_TOLERANCE;
use super::{
    Cause, Epoch, EpochId, Eviction, Found, Identity, Memory, Observation, Record, ServerInfo,
    Trust,
};
use crate::store::{Admission, Fence, Role, Standing};
use crate::time::drift;
use crate::{Config, Error};

/// The client that decides.
#[derive(Debug, Clone, Copy)]
pub struct Client<'a> {
    /// Its settings.
    pub config: &'a Config,
    /// How it uses the server.
    pub role: Role,
    /// What it remembers.
    pub memory: Option<&'a Memory>,
    /// Its quorum's decision to let the server vote again.
    pub admission: Option<Admission>,
    /// Random bits, in case a new epoch is needed.
    pub random: u64,
}

/// What to do after an [`Observation`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    /// The record is true of the server. The client may go by it.
    Keep(Record),
    /// This record has to replace what was found, unless another has meanwhile. Then look again.
    Install(Record),
    /// The client must not use the server.
    Refuse(Error),
}

/// Decides whether the server may have lost data, and what its record has to say.
pub fn decide(seen: &Observation, client: &Client<'_>) -> Decision {
    let (mut record, loss) = match seen.record {
        Found::Record(record) if record.role != client.role => {
            return Decision::Refuse(other_topology(record.role));
        }
        Found::Record(record) => (record, find_loss(&record, seen, client)),
        Found::Nothing | Found::Damage => first_record(seen, client),
    };
    if let Some(cause) = loss {
        record.epoch = next_epoch(cause, &record, seen, client);
        if client.role == Role::Node {
            record.standing = Standing::Recovering;
        }
    }
    keep_longer_pauses(&mut record, seen, client.memory);
    describe_server(&mut record, seen, loss.is_some());
    if let Some(memory) = client.memory {
        record.counter = record.counter.max(memory.record.counter);
        // The keys that have no TTL may have outlived the record that told of them.
        record.needs_sweeping |= memory.record.needs_sweeping;
    }
    if let Some(admission) = client.admission {
        admit(&mut record, admission, seen.clock.time, client.config);
    }
    match seen.record == Found::Record(record) {
        true => Decision::Keep(record),
        false => Decision::Install(record),
    }
}

fn other_topology(role: Role) -> Error {
    let usage = match role {
        Role::Sole => "as a server by itself, and this client uses it as a node of a quorum",
        Role::Node => "as a node of a quorum, and this client uses it by itself",
    };
    Error::Refused(format!(
        "other clients of this prefix use it {usage}, so they would not exclude each other. Give \
         all of them the same URL. To change the topology, stop them all and delete the prefix's \
         key `~distlock:record`, or use a new prefix"
    ))
}

/// The record of a server that has none. Only that of the earlier format can vouch for it.
fn first_record(seen: &Observation, client: &Client<'_>) -> (Record, Option<Cause>) {
    let now = seen.clock.time;
    let mut record = Record {
        epoch: Epoch {
            id: EpochId::default(),
            cause: Cause::NoRecord,
            lost_at: Duration::ZERO,
            pause: Duration::ZERO,
        },
        role: client.role,
        standing: Standing::Voter,
        server: None,
        node: 0,
        database: seen.database,
        // A server that hides its policy may well evict.
        eviction: Eviction::Volatile,
        needs_sweeping: false,
        counter: Fence::of_time(now),
        trust: Trust::default(),
    };
    let Some(predecessor) = seen.predecessor else {
        return (record, Some(Cause::NoRecord));
    };
    record.counter = record.counter.max(predecessor.counter);
    let is_first_use = seen.record == Found::Nothing && client.memory.is_none();
    let is_intact = |server: &ServerInfo| {
        server.identity.process == predecessor.process
            && (server.promotion.is_none() || server.identity.history == predecessor.history)
    };
    let Some(server) = seen.server.filter(|s| is_first_use && is_intact(s)) else {
        return (record, Some(Cause::NoRecord));
    };
    // The earlier format took a blank server for a new one, so its first grace is kept here.
    let lost_at = start_of(&server, seen, None).unwrap_or(now);
    record.epoch.id = record.epoch.id.next(now, client.random);
    record.epoch.lost_at = lost_at.min(predecessor.lost_at);
    record.standing = predecessor.standing;
    (record, None)
}

/// Why `record` does not show that the server has every lock. `None` if it does.
fn find_loss(record: &Record, seen: &Observation, client: &Client<'_>) -> Option<Cause> {
    if record.database != seen.database {
        return Some(Cause::Database);
    }
    let of_server = match seen.server {
        Some(server) => find_loss_by_server(record, &server, seen, client.config),
        None if record.node == 0 || seen.node == 0 => None,
        None => (record.node != seen.node).then_some(Cause::Failover),
    };
    let is_in_the_future = record.epoch.lost_at > seen.clock.time + CLOCK_TOLERANCE;
    of_server
        .or_else(|| find_loss_by_memory(record, seen, client.memory?))
        .or(is_in_the_future.then_some(Cause::Clock))
}

fn find_loss_by_server(
    record: &Record,
    server: &ServerInfo,
    seen: &Observation,
    config: &Config,
) -> Option<Cause> {
    let (Some(before), now) = (record.server, server.identity) else {
        return Some(Cause::Restart);
    };
    let is_same_process = before.process == now.process;
    // With no promotion, the history has only been renamed for a first replica.
    let was_promoted = server.promotion.is_some() && before.history != now.history;
    let has_evicted = record.eviction == Eviction::Never && now.evictions > before.evictions;
    let is_after_all_keys = record.eviction == Eviction::AllKeys
        && server.eviction != Eviction::AllKeys
        && !config.allow_eviction;

    if (was_promoted || !is_same_process) && !is_lossless_failover(before, server, seen) {
        // A restart from a snapshot also continues a history, but from the server's start.
        let took_over = is_same_process || (was_promoted && server.started < last_write(record));
        Some(if took_over {
            Cause::Failover
        } else {
            Cause::Restart
        })
    } else if is_same_process && before.swaps != now.swaps {
        Some(Cause::Database)
    } else if server.eviction > record.eviction
        || (!is_same_process && has_evicted_around_failover(record, before, server, seen))
        || is_after_all_keys
        || (is_same_process && has_evicted)
    {
        Some(Cause::Eviction)
    } else {
        None
    }
}

/// Whether either server of a lossless failover may have evicted locks while no client was looking.
fn has_evicted_around_failover(
    record: &Record,
    before: Identity,
    server: &ServerInfo,
    seen: &Observation,
) -> bool {
    seen.former_primary.is_some_and(|former| {
        // Nobody knows what the new primary's count was when it took over.
        let has_evicted =
            former.server.identity.evictions > before.evictions || server.identity.evictions > 0;
        former.server.eviction > record.eviction
            || (record.eviction == Eviction::Never && has_evicted)
    })
}

/// About when the record was last written, since fences follow the clock.
fn last_write(record: &Record) -> Duration {
    Duration::from_micros(record.counter.0)
}

/// Whether the server that was `before` has handed all its writes over to `server`.
fn is_lossless_failover(before: Identity, server: &ServerInfo, seen: &Observation) -> bool {
    let (Some(former), Some(promotion)) = (seen.former_primary, server.promotion) else {
        return false;
    };
    let now_replica = former.server.identity;
    (now_replica.process, now_replica.swaps) == (before.process, before.swaps)
        && now_replica.history == server.identity.history
        && promotion.previous == before.history
        && former.server.promotion == Some(promotion)
        && seen.clock.can_replace(&former.clock)
}

fn find_loss_by_memory(record: &Record, seen: &Observation, memory: &Memory) -> Option<Cause> {
    if record.epoch.id != memory.record.epoch.id {
        // Another client has seen a loss. Its pause will do if it counts from after the time when
        // this client's epoch was last known to be in force.
        let silence = seen.clock.arrived - memory.confirmed;
        let age = seen.clock.time.saturating_sub(record.epoch.lost_at);
        return (age > silence + drift(silence)).then_some(Cause::Rollback);
    }
    let is_same_clock = !is_another_process(&memory.record, seen);
    if record.counter < memory.record.counter {
        Some(Cause::Rollback)
    } else {
        (is_same_clock && memory.clock.has_jumped(&seen.clock)).then_some(Cause::Clock)
    }
}

/// Whether the server is known not to be the process that `record` was written on.
fn is_another_process(record: &Record, seen: &Observation) -> bool {
    let before = record.server.map(|server| server.process);
    seen.server
        .is_some_and(|server| Some(server.identity.process) != before)
}

fn next_epoch(cause: Cause, record: &Record, seen: &Observation, client: &Client<'_>) -> Epoch {
    let (now, memory) = (seen.clock.time, client.memory);
    let may_be_restart = matches!(cause, Cause::NoRecord | Cause::Restart);
    let server = seen.server.filter(|_| may_be_restart);
    let started = server.and_then(|server| start_of(&server, seen, memory));
    let lost_at = started.unwrap_or(now);

    let (earlier, known) = (record.epoch, memory.map(|memory| memory.record.epoch.id));
    let unfinished = earlier
        .opens_at(Duration::ZERO)
        .saturating_sub(lost_at)
        .min(earlier.pause);
    let predecessors = [seen.predecessor, memory.and_then(|m| m.predecessor)];
    let graces = predecessors.into_iter().flatten().map(|p| p.grace);
    let pauses = [record.trust.pause_after(lost_at), unfinished];
    let latest = earlier.id.max(known.unwrap_or_default());
    Epoch {
        id: latest.next(now, client.random),
        cause,
        lost_at,
        pause: graces.chain(pauses).max().unwrap_or_default(),
    }
}

/// When `server` started, if it is proven to have lost nothing since, and to have had no rival.
fn start_of(server: &ServerInfo, seen: &Observation, memory: Option<&Memory>) -> Option<Duration> {
    let uptime = seen.clock.time.saturating_sub(server.started);
    let was_another_in_use = |memory: &Memory| {
        let silence = seen.clock.arrived - memory.confirmed;
        let process = memory.record.server.map(|server| server.process);
        process == Some(server.identity.process) || uptime > silence + drift(silence)
    };
    let is_proven = seen.is_local
        && seen.record != Found::Damage
        && server.is_untouched
        && server.promotion.is_none()
        && !memory.is_some_and(was_another_in_use);
    is_proven.then_some(server.started.min(seen.clock.time))
}

/// Lengthens the pause for holders that the record's author may not have known of.
fn keep_longer_pauses(record: &mut Record, seen: &Observation, memory: Option<&Memory>) {
    let (epoch, now) = (&mut record.epoch, seen.clock.time);
    let age = now.saturating_sub(epoch.lost_at);
    let remembered = memory.filter(|memory| memory.record.epoch.id != epoch.id);
    let of_holders = remembered.map(|memory| {
        // The note is on the clock of the server that the client knew.
        let lost_at = memory.clock.earliest(seen.clock.asked).saturating_sub(age);
        memory.record.trust.pause_after(lost_at)
    });
    if let Some(pause) = of_holders.filter(|pause| *pause > age) {
        epoch.pause = epoch.pause.max(pause);
    }
    // Clients of the earlier format have seen a loss, and may come back until their own pause ends.
    if let Some(predecessor) = seen.predecessor
        && predecessor.paused_until > now.max(epoch.opens_at(Duration::ZERO))
        && let lost_at = predecessor.paused_until.saturating_sub(predecessor.grace)
        && lost_at <= now
    {
        epoch.lost_at = epoch.lost_at.max(lost_at);
        epoch.pause = epoch.pause.max(predecessor.grace);
    }
}

fn describe_server(record: &mut Record, seen: &Observation, is_new_epoch: bool) {
    // Clients may have different names for one server, and must not keep correcting each other.
    if is_new_epoch || is_another_process(record, seen) || record.node == 0 {
        record.node = seen.node;
    }
    record.database = seen.database;
    match seen.server {
        Some(server) => {
            (record.server, record.eviction) = (Some(server.identity_to_record()), server.eviction);
        }
        None if is_new_epoch => record.server = None,
        None => {}
    }
    record.needs_sweeping |= record.eviction != Eviction::Never;
}

/// Lets a node of a quorum vote, once it has sat out the longest pause that any node calls for.
fn admit(record: &mut Record, admission: Admission, now: Duration, config: &Config) {
    if admission.epoch != record.epoch.id {
        return;
    }
    record.counter = record.counter.max(admission.counter);
    if record.standing == Standing::Recovering {
        if record.epoch.lost_at + admission.longest_grace > now {
            record.epoch.pause = record.epoch.pause.max(admission.longest_grace);
        }
        if record.epoch.opens_at(config.recovery_grace) <= now {
            record.standing = Standing::Voter;
        }
    }
}

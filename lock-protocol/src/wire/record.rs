//! The text of a record, and the commands that read and replace it.
//!
//! Its head has fields of a fixed width, which the scripts use. Only clients read its body: one line
//! about the server, and on Cluster one for each range of slots.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use lock_core::recovery::{Cause, Epoch, EpochId, Eviction, Identity, Predecessor, Record, Trust};
use lock_core::store::{Fence, Role, Standing};

use super::layout::{
    BODY_OFFSET, COUNTER, DAMAGED, NOTES, RECORD_HEAD, STAMP, TRUST_LENGTH, TRUST_UNTIL,
};
use super::value::{decode_fence, escape, fields, hex, put_hex, unescape};
use super::{INSTALL_SCRIPT, RECORD_SCRIPT};
use crate::connection::{Address, Command, Reply};
use crate::keys::{Keys, RecordKey, SLOTS};
use crate::server_info::{hash_of, time_of};
use crate::slots::{Custody, Owner, SlotMap};
use crate::v1;

const CAUSES: &[(Cause, &str)] = &[
    (Cause::NoRecord, "no-record"),
    (Cause::Restart, "restart"),
    (Cause::Failover, "failover"),
    (Cause::Database, "database"),
    (Cause::Rollback, "rollback"),
    (Cause::Clock, "clock"),
    (Cause::Eviction, "eviction"),
    (Cause::Slot, "slot"),
];
const ROLES: &[(Role, &str)] = &[(Role::Sole, "sole"), (Role::Node, "quorum")];
const STANDINGS: &[(Standing, &str)] = &[
    (Standing::Voter, "voter"),
    (Standing::Recovering, "recovering"),
];
const EVICTIONS: &[(Eviction, &str)] = &[
    (Eviction::Never, "never"),
    (Eviction::Volatile, "volatile"),
    (Eviction::AllKeys, "allkeys"),
];

/// Tells each version of a record from every other. Later ones are greater.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub epoch: EpochId,
    /// A count of the versions, and then 32 random bits.
    revision: u64,
}

impl Stamp {
    /// The stamp of the version after this one, which is of `epoch`.
    #[must_use]
    pub fn next(self, epoch: EpochId) -> Self {
        let revision = ((self.revision >> 32) + 1) << 32 | u64::from(fastrand::u32(..));
        Self { epoch, revision }
    }

    pub(super) fn put(self, out: &mut Vec<u8>) {
        put_hex(self.epoch.0, out);
        put_hex(self.revision, out);
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (epoch, revision) = str::from_utf8(bytes).ok()?.split_at_checked(16)?;
        Some(Self {
            epoch: EpochId(hex(epoch)?),
            revision: hex(revision)?,
        })
    }
}

/// A record with its stamp.
#[derive(Debug, Clone)]
pub struct StoredRecord {
    pub stamp: Stamp,
    pub record: Record,
    /// Empty, except on Cluster.
    pub slots: Arc<SlotMap>,
}

/// What a record's key has.
#[derive(Debug, Clone)]
pub enum Contents {
    Nothing,
    Damage,
    Record(StoredRecord),
}

/// What a client does beside reading a record.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReadOptions {
    /// Without this the rest does not apply, and nothing is written.
    pub writes: bool,
    /// The trust that it notes, unless that is zero.
    pub trust: Duration,
    pub offers_sweep: bool,
}

/// The answer to [`RecordReading::command`].
#[derive(Debug, Clone)]
pub struct RecordReading {
    pub key: RecordKey,
    /// The server's clock.
    pub time: Duration,
    /// What to compare when replacing it.
    pub stamp: Stamp,
    pub contents: Contents,
    /// The number of the sweep that it is this client's turn to do.
    pub sweep: Option<usize>,
    pub predecessor: Option<Predecessor>,
}

impl RecordReading {
    /// The body of a record that is `known` is not sent again.
    pub fn command(
        keys: &Keys,
        key: RecordKey,
        known: Option<Stamp>,
        options: ReadOptions,
    ) -> Command {
        let mut command = on_record(Command::new("EVAL").arg(&*RECORD_SCRIPT), keys, key);
        command.push(|out| {
            if options.writes {
                put_head(Stamp::default().next(EpochId::default()), Fence(0), out);
            }
        });
        command.push(|out| known.iter().for_each(|stamp| stamp.put(out)));
        command
            .arg(options.trust.as_millis().to_string())
            .arg(if options.offers_sweep { "1" } else { "" })
            .arg(v1::record_key(keys, key))
    }

    /// `None` if `reply` is not the script's.
    pub fn decode(key: RecordKey, reply: &Reply, known: Option<&StoredRecord>) -> Option<Self> {
        let [seconds, micros, text, sweep, predecessor] = reply.items() else {
            return None;
        };
        let text = String::from_utf8_lossy(text.bytes()?);
        let stamp = text
            .get(STAMP)
            .and_then(|stamp| Stamp::decode(stamp.as_bytes()));
        let body = text.get(BODY_OFFSET..).unwrap_or(&text);
        let stored = match known {
            Some(known) if Some(known.stamp) == stamp => Some(known.clone()),
            _ => stamp.and_then(|stamp| decode_body(stamp, body)),
        };
        Some(Self {
            key,
            time: time_of(seconds, micros)?,
            stamp: stamp.unwrap_or_default(),
            contents: match stored.and_then(|stored| with_head(stored, &text)) {
                Some(stored) => Contents::Record(stored),
                None if body.is_empty() => Contents::Nothing,
                None => Contents::Damage,
            },
            sweep: sweep.number(),
            predecessor: v1::decode_record(predecessor.bytes()?),
        })
    }

    /// The command that replaces what was read with `new`, unless it has changed since.
    pub fn replace_with(&self, keys: &Keys, new: &StoredRecord) -> Command {
        let mut command = on_record(Command::new("EVAL").arg(&*INSTALL_SCRIPT), keys, self.key);
        command.push(|out| self.stamp.put(out));
        command.push(|out| {
            put_head(new.stamp, new.record.counter, out);
            out.extend_from_slice(encode_body(new).as_bytes());
        });
        command
    }
}

/// A script that does nothing, and whose place in the server's cache shows that a prefix has had a
/// record in this process. Deleting the keys one by one leaves no other trace.
pub struct Marker(String);

impl Marker {
    pub fn of(keys: &Keys, database: u16) -> Self {
        Self(format!(
            "return 0 -- distlock {database} {:016x}",
            hash_of(keys.prefix())
        ))
    }

    /// The command that leaves it on the server of `key`.
    pub fn leave(&self, keys: &Keys, key: RecordKey) -> Command {
        on_record(Command::new("EVAL").arg(&self.0), keys, key)
    }

    /// The command that gives `NOSCRIPT` unless it is there.
    pub fn ask(&self, keys: &Keys, key: RecordKey) -> Command {
        let sha1 = sha1_smol::Sha1::from(&self.0).hexdigest();
        on_record(Command::new("EVALSHA").arg(sha1), keys, key)
    }
}

/// Gives a script the record as its only key.
fn on_record(script: Command, keys: &Keys, key: RecordKey) -> Command {
    let mut command = script.arg("1");
    command.push(|out| keys.record(key, out));
    command
}

/// A head with no notes in it. That is the whole record of a Cluster slot.
pub(super) fn put_head(stamp: Stamp, counter: Fence, out: &mut Vec<u8>) {
    out.extend_from_slice(RECORD_HEAD.as_bytes());
    stamp.put(out);
    out.extend_from_slice(format!(" {:016} ", counter.0).as_bytes());
    for field in NOTES {
        out.extend(std::iter::repeat_n(b'0', field.len()).chain(*b" "));
    }
}

/// Fills in the fields that change under one stamp.
fn with_head(mut stored: StoredRecord, text: &str) -> Option<StoredRecord> {
    let time = |field: Range<usize>| Some(Duration::from_millis(text.get(field)?.parse().ok()?));
    stored.record.counter = decode_fence(text.get(COUNTER)?)?;
    stored.record.trust = Trust {
        length: time(TRUST_LENGTH)?,
        until: time(TRUST_UNTIL)?,
    };
    Some(stored)
}

fn word_for<T: PartialEq>(words: &[(T, &'static str)], value: T) -> &'static str {
    let found = words.iter().find(|(other, _)| *other == value);
    found.map_or("other", |(_, word)| word)
}

fn epoch_words(epoch: &Epoch) -> String {
    let (lost_at, pause) = (epoch.lost_at.as_micros(), epoch.pause.as_micros());
    let cause = word_for(CAUSES, epoch.cause);
    format!("cause={cause} lost_at={lost_at} pause={pause}")
}

fn server_words(node: u64, server: Option<Identity>, eviction: Eviction) -> String {
    let mut words = format!("node={node:016x} evicts={}", word_for(EVICTIONS, eviction));
    if let Some(server) = server {
        let (process, history) = (server.process, server.history);
        let _ = write!(words, " process={process:016x} history={history:016x}");
        let _ = write!(
            words,
            " swaps={} evictions={}",
            server.swaps, server.evictions
        );
    }
    words
}

fn encode_body(StoredRecord { record, slots, .. }: &StoredRecord) -> String {
    let mut body = format!(
        "{} {} role={} standing={} database={} sweep={}",
        epoch_words(&record.epoch),
        server_words(record.node, record.server, record.eviction),
        word_for(ROLES, record.role),
        word_for(STANDINGS, record.standing),
        record.database,
        record.needs_sweeping,
    );
    for (range, custody) in slots.iter() {
        let Custody { epoch, owner, .. } = custody;
        let _ = write!(
            body,
            "\nfirst={} last={} epoch={:016x} {} since={} current={} {} flushes={}",
            range.start(),
            range.end(),
            epoch.id.0,
            epoch_words(epoch),
            custody.since,
            custody.is_current,
            server_words(owner.node, owner.server, owner.eviction),
            owner.flushes,
        );
        if let Address::Tcp(host, port) = &owner.address {
            let _ = write!(body, " host={} port={port}", escape(host));
        }
    }
    body
}

/// The fields of one line.
struct Line<'a>(HashMap<&'a str, &'a str>);

impl Line<'_> {
    fn parse<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.0.get(name)?.parse().ok()
    }

    fn hex(&self, name: &str) -> Option<u64> {
        hex(self.0.get(name)?)
    }

    fn word<T: Copy>(&self, name: &str, words: &[(T, &str)]) -> Option<T> {
        let wanted = self.0.get(name)?;
        let found = words.iter().find(|(_, word)| word == wanted);
        found.map(|(value, _)| *value)
    }

    fn epoch(&self, id: EpochId) -> Option<Epoch> {
        Some(Epoch {
            id,
            cause: self.word("cause", CAUSES).unwrap_or(Cause::NoRecord),
            lost_at: Duration::from_micros(self.parse("lost_at")?),
            pause: Duration::from_micros(self.parse("pause")?),
        })
    }

    fn server(&self) -> Option<Identity> {
        Some(Identity {
            process: self.hex("process")?,
            history: self.hex("history")?,
            swaps: self.parse("swaps")?,
            evictions: self.parse("evictions")?,
        })
    }

    fn custody(&self) -> Option<Custody> {
        Some(Custody {
            epoch: self.epoch(EpochId(self.hex("epoch")?))?,
            since: self.parse("since")?,
            is_current: self.parse("current")?,
            owner: Owner {
                node: self.hex("node")?,
                address: Address::Tcp(unescape(self.0.get("host")?), self.parse("port")?),
                server: self.server(),
                flushes: self.parse("flushes")?,
                eviction: self.word("evicts", EVICTIONS)?,
            },
        })
    }
}

fn decode_body(stamp: Stamp, body: &str) -> Option<StoredRecord> {
    let mut lines = body.lines().map(|line| Line(fields(line)));
    let first = lines.next().filter(|_| body != DAMAGED)?;
    let record = Record {
        epoch: first.epoch(stamp.epoch)?,
        role: first.word("role", ROLES)?,
        standing: first.word("standing", STANDINGS)?,
        server: first.server(),
        node: first.hex("node")?,
        database: first.parse("database")?,
        eviction: first.word("evicts", EVICTIONS)?,
        needs_sweeping: first.parse("sweep")?,
        counter: Fence(0),
        trust: Trust::default(),
    };
    let range = |line: Line<'_>| {
        let slots = line.parse("first")?..=line.parse("last")?;
        (!slots.is_empty() && *slots.end() < SLOTS).then_some((slots, line.custody()?))
    };
    let slots = Arc::new(lines.map(range).collect::<Option<SlotMap>>()?);
    Some(StoredRecord {
        stamp,
        record,
        slots,
    })
}

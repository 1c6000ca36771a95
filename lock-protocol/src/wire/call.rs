//! Turns a batch of requests into one script call.

use std::time::{Duration, SystemTime};

use bytes::BufMut;
use foldhash::{HashSet, HashSetExt};
use lock_core::store::{Admission, Approach, Fence, Heir, Op, Origin, Request, Role, Stance};

use super::record::{Home, Identity, Record};
use super::value::{self, put_claim, put_text, put_token};
use super::{SHA1, SOURCE};
use crate::connection::Command;
use crate::keys::{Keys, RecordKey};

/// What is the same in every call of one client to one server.
pub struct Sender {
    pub keys: Keys,
    pub role: Role,
    pub grace: Duration,
    pub channel_prefix: String,
    pub home: Home,
    origin: Vec<u8>,
}

impl Sender {
    pub fn new(keys: Keys, role: Role, grace: Duration, node: &str, home: Home) -> Self {
        Self {
            channel_prefix: keys.channel_prefix(node),
            keys,
            role,
            grace,
            home,
            origin: value::origin(Origin::here()),
        }
    }
}

/// How a call treats its record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The record itself shows whether data was lost.
    Decides = 0,
    /// It goes by the record of its Cluster node, as the client remembers that.
    Follows = 1,
    /// The same, and the client has read the node's record just now.
    FollowsFresh = 2,
}

/// What the client knows and wants, apart from its requests.
pub struct Visit {
    /// Comes back in the reply. It also serves as the epoch, if the record needs a new one.
    pub id: u64,
    pub mode: Mode,
    /// Whether to check the server's identity even if the record looks unchanged.
    pub verify: bool,
    /// Whether the client knows that no locks are granted at present.
    pub closed: bool,
    pub memory: Option<Record>,
    /// The time since `memory` was last confirmed.
    pub silence: Duration,
    /// The server time after which the call must not create anything. Zero for no limit.
    pub not_after: u64,
    /// The end of a grace that another record of this server has started.
    pub inherited_grace_until: u64,
    pub admission: Option<Admission>,
    pub other_homes: Vec<Home>,
    /// Servers, and since when each is known to have been a primary.
    pub shards: Vec<(Identity, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Script {
    Cached,
    Full,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Releases,
    Acquires,
    Other,
}

/// The requests that share one record, in the order in which the script takes them.
pub struct Call {
    pub record: RecordKey,
    pub requests: Vec<Request>,
    releases: usize,
    acquires: usize,
}

impl Call {
    /// Puts first what the script's quick path can do. A name that comes up again takes the slow
    /// path, which runs afterwards and in order, so the requests for one name keep their order.
    pub fn new(record: RecordKey, mut requests: Vec<Request>) -> Self {
        let (has_many, mut quick_lease) = (requests.len() > 1, None);
        let mut names = HashSet::with_capacity(if has_many { requests.len() } else { 0 });
        let section = |request| {
            let Request { name, op, .. }: &Request = request;
            match *op {
                _ if has_many && !names.insert(&**name) => Section::Other,
                Op::Release(None) => Section::Releases,
                Op::Acquire {
                    approach: Approach::Redeem(_) | Approach::Beside(_),
                    ..
                } => Section::Other,
                Op::Acquire {
                    ballot: Some(ballot),
                    ..
                } if ballot.stance == Stance::StandAside => Section::Other,
                Op::Acquire { lease, .. } if *quick_lease.get_or_insert(lease) == lease => {
                    Section::Acquires
                }
                _ => Section::Other,
            }
        };
        let sections: Vec<Section> = requests.iter().map(section).collect();
        let size_of = |wanted| {
            sections
                .iter()
                .filter(|section| **section == wanted)
                .count()
        };
        let (releases, acquires) = (size_of(Section::Releases), size_of(Section::Acquires));
        if !sections.is_sorted() {
            let mut sorted = [releases, acquires, 0].map(Vec::with_capacity);
            for (request, section) in requests.drain(..).zip(sections) {
                sorted[section as usize].push(request);
            }
            sorted
                .iter_mut()
                .for_each(|section| requests.append(section));
        }
        Self {
            record,
            requests,
            releases,
            acquires,
        }
    }

    /// Whether the script may finish without looking at the record.
    pub fn only_releases(&self) -> bool {
        self.releases > 0 && self.releases == self.requests.len()
    }

    pub fn is_quick(&self, index: usize) -> bool {
        index < self.releases + self.acquires
    }

    pub fn encode(&self, sender: &Sender, visit: &Visit, script: Script) -> Command {
        let (name, script) = match script {
            Script::Cached => ("EVALSHA", &*SHA1),
            Script::Full => ("EVAL", &*SOURCE),
        };
        let (keys, count) = (&sender.keys, self.requests.len());
        let mut command = Command::with_capacity(name, 3 * count + 6, 160 * count + 400)
            .arg(script)
            .arg(itoa::Buffer::new().format(2 * count + 1));
        command.push(|out| keys.record(self.record, out));
        for request in &self.requests {
            command.push(|out| keys.lock(&request.name, out));
        }
        for request in &self.requests {
            command.push(|out| keys.queue(&request.name, self.record, out));
        }
        command.push(|out| self.put_header(sender, visit, out));
        command.push(|out| out.extend(visit.memory.iter().flat_map(|record| record.bytes)));
        command.push(|out| {
            self.requests
                .iter()
                .for_each(|request| put_terms(request, out));
            put_visit(sender, visit, out);
        });
        for request in &self.requests {
            command.push(|out| put_subject(request, out));
        }
        command
    }

    fn put_header(&self, sender: &Sender, visit: &Visit, out: &mut Vec<u8>) {
        let (mut lowest_ballot, mut highest_ballot, mut quick_lease) = (Fence::MAX, Fence(0), 0);
        for request in &self.requests[self.releases..self.releases + self.acquires] {
            if let Op::Acquire { lease, ballot, .. } = request.op {
                let fence = ballot.map_or(Fence(0), |ballot| ballot.fence);
                (lowest_ballot, highest_ballot) =
                    (lowest_ballot.min(fence), highest_ballot.max(fence));
                quick_lease = milliseconds(lease);
            }
        }
        let decides = visit.mode == Mode::Decides;
        let in_full = visit.verify || visit.closed || visit.admission.is_some();
        let known_counter = visit
            .memory
            .filter(|_| decides)
            .map(|record| record.counter);

        out.put_u64(visit.id);
        for number in [self.requests.len(), self.releases, self.acquires] {
            out.put_u16(number as u16);
        }
        out.put_u8(if in_full { 0 } else { 2 - u8::from(decides) });
        out.put_u8((sender.role == Role::Node).into());
        out.put_u64(visit.not_after);
        for fence in [
            known_counter.unwrap_or_default(),
            lowest_ballot,
            highest_ballot,
        ] {
            out.put_u64(fence.0);
        }
        // As text, which spares the script a conversion for each key.
        let mut digits = itoa::Buffer::new();
        let quick_lease = digits.format(quick_lease);
        out.put_u8(quick_lease.len() as u8);
        out.put_slice(quick_lease.as_bytes());
        put_text(&sender.origin, out);
    }
}

/// The argument that each request has to itself.
fn put_subject(request: &Request, out: &mut Vec<u8>) {
    match &request.op {
        Op::Acquire {
            approach, stake, ..
        } => {
            if let Approach::Redeem(other) | Approach::Beside(other) = approach {
                put_token(*other, out);
            }
            put_claim(request.token, stake, out);
        }
        Op::Renew { stake, .. } => put_claim(request.token, stake, out),
        Op::Release(Some(heir)) => {
            put_token(request.token, out);
            put_token(heir.token, out);
        }
        Op::Release(None) | Op::Break | Op::Inspect => put_token(request.token, out),
    }
}

/// Thirty bytes for each request.
fn put_terms(request: &Request, out: &mut Vec<u8>) {
    let (kind, flags, lease, fence, rank) = match request.op {
        Op::Acquire {
            lease,
            approach,
            ballot,
            ..
        } => {
            let (fence, rank, stance) =
                ballot.map_or((Fence(0), 0, Stance::Keep), |b| (b.fence, b.rank, b.stance));
            let kind = match approach {
                Approach::Try | Approach::Queue => b'a',
                Approach::Redeem(_) => b't',
                Approach::Beside(_) => b'b',
            };
            let flags = u8::from(approach == Approach::Queue) + 2 * stance as u8;
            (kind, flags, lease, fence, rank)
        }
        Op::Renew {
            lease,
            fence,
            refill,
            ..
        } => (b'n', refill.into(), lease, fence, 0),
        Op::Release(Some(Heir { end: Some(end), .. })) => {
            let at = end
                .at
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default();
            let [at, leeway] = [at, end.leeway].map(|time| time.as_millis() as u64);
            (b'r', 2, end.after, Fence(at), leeway)
        }
        Op::Release(_) => (b'r', 0, Duration::ZERO, Fence(0), 0),
        Op::Break => (b'r', 1, Duration::ZERO, Fence(0), 0),
        Op::Inspect => (b'i', 0, Duration::ZERO, Fence(0), 0),
    };
    out.put_slice(&[kind, flags]);
    out.put_u32(milliseconds(lease));
    out.put_u64(request.sent.nanos());
    out.put_u64(fence.0);
    out.put_u64(rank);
}

/// What the script reads only when it looks closely at the record, and then the channel.
fn put_visit(sender: &Sender, visit: &Visit, out: &mut Vec<u8>) {
    out.put_slice(&[visit.mode as u8, visit.verify.into()]);
    out.put_u32(milliseconds(sender.grace));
    out.put_u64(visit.silence.as_micros() as u64);
    out.put_slice(&sender.home.0);
    out.put_u64(visit.id);
    out.put_u64(visit.inherited_grace_until);
    let admission = visit.admission;
    out.put_u8(admission.map_or(0, |admission| 1 + u8::from(admission.founding)));
    out.put_u64(admission.map_or(0, |admission| admission.epoch));
    out.put_u64(admission.map_or(0, |admission| admission.counter.0));
    out.put_u32(admission.map_or(0, |admission| milliseconds(admission.longest_grace)));
    let other_homes: Vec<u8> = visit.other_homes.iter().flat_map(|home| home.0).collect();
    put_text(&other_homes, out);
    out.put_u16(40 * visit.shards.len() as u16);
    for (identity, since) in &visit.shards {
        out.put_slice(identity);
        out.put_u64(*since);
    }
    out.put_slice(sender.channel_prefix.as_bytes());
    out.put_u16(sender.channel_prefix.len() as u16);
}

/// The longest lease, 30 days, fits.
fn milliseconds(duration: Duration) -> u32 {
    u32::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u32::MAX)
}

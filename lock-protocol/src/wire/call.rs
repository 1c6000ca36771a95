//! Turns a batch of requests into one script call.

use std::time::Duration;

use bytes::BufMut;
use foldhash::{HashSet, HashSetExt};
use lock_core::recovery::Epoch;
use lock_core::store::{Approach, Fence, Op, Origin, Request, Retain, Role, Stake, Stance, Token};

use super::layout::{FIRST_TEXT, OPERATION_BYTES, op};
use super::record::{self, Stamp};
use super::value::{self, put_claim, put_hex, put_token};
use super::{CALL_SCRIPT, CALL_SHA1};
use crate::connection::Command;
use crate::keys::{Keys, RecordKey};

/// How many of the latest claims an operation may share. Most differ only in their thread.
const RECENT_CLAIMS: usize = 16;

/// What is the same in every call of one client to one server.
pub struct Sender {
    pub keys: Keys,
    pub role: Role,
    pub grace: Duration,
    pub channel_prefix: String,
    origin: String,
}

impl Sender {
    pub fn new(keys: Keys, role: Role, grace: Duration, node: &str) -> Self {
        Self {
            channel_prefix: keys.channel_prefix(node),
            keys,
            role,
            grace,
            origin: value::origin(Origin::here()),
        }
    }
}

/// What a call's record has to be for the call to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    /// It has this stamp, and at least this counter.
    Stamp(Stamp, Fence),
    /// It is of this stamp's epoch. One that is missing or earlier gets this stamp and counter.
    Epoch(Stamp, Fence),
    /// Anything. The call grants nothing.
    Nothing,
}

/// What the client has verified, as one call takes it along.
#[derive(Debug, Clone, Copy)]
pub struct CallHeader {
    /// Comes back in the reply.
    pub id: u64,
    pub expected: Expected,
    pub epoch: Option<Epoch>,
    /// Whether the server may grant locks once its pause is over.
    pub is_voter: bool,
    /// Whether keys get an entry in the index instead of a TTL.
    pub is_indexed: bool,
    /// Whether acquisitions are refused.
    pub is_refusing: bool,
    /// Whether format 1's record is there.
    pub has_predecessor: bool,
    /// The server time after which the call must not create anything.
    pub not_after: Duration,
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
            match op {
                _ if has_many && !names.insert(&**name) => Section::Other,
                Op::Release(None) => Section::Releases,
                Op::Acquire {
                    approach: Approach::Try | Approach::Queue,
                    lease,
                    stake,
                    ballot,
                } if stake.reservation.is_none()
                    && ballot.is_none_or(|ballot| ballot.stance != Stance::StandAside)
                    && quick_lease.get_or_insert(*lease) == lease =>
                {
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

    pub fn is_quick(&self, index: usize) -> bool {
        index < self.releases + self.acquires
    }

    pub fn encode(&self, sender: &Sender, header: &CallHeader, script: Script) -> Command {
        let (name, script) = match script {
            Script::Cached => ("EVALSHA", &*CALL_SHA1),
            Script::Full => ("EVAL", &*CALL_SCRIPT),
        };
        let (keys, count) = (&sender.keys, self.requests.len());
        // The script works the queues' keys out itself. Naming them as well makes a Cluster turn the
        // call down as a whole while its slot migrates.
        let queues = if self.record == RecordKey::Whole {
            0
        } else {
            count
        };
        let key_count = 1 + count + usize::from(header.is_indexed) + queues;
        let mut command = Command::with_capacity(name, key_count + 8, 128 * count + 512)
            .arg(script)
            .arg(itoa::Buffer::new().format(key_count));
        command.push(|out| keys.record(self.record, out));
        for request in &self.requests {
            command.push(|out| keys.lock(&request.name, out));
        }
        if header.is_indexed {
            command.push(|out| keys.index(self.record, out));
        }
        for request in &self.requests[..queues] {
            command.push(|out| keys.queue(&request.name, self.record, out));
        }
        command.push(|out| self.put_header(sender, header, out));
        let mut texts = Texts(Vec::new());
        command.push(|out| {
            out.reserve(OPERATION_BYTES * count);
            for request in &self.requests {
                put_operation(request, &mut texts, out);
            }
        });
        command.push(|out| self.put_names(sender, header, out));
        for text in texts.0 {
            command.push(|out| match text {
                Text::Claim(stake) => put_claim(stake, &sender.origin, out),
                Text::Token(token) => put_token(token, out),
            });
        }
        command
    }

    fn put_header(&self, sender: &Sender, header: &CallHeader, out: &mut Vec<u8>) {
        let (mut lowest_ballot, mut highest_ballot, mut quick_lease) = (Fence::MAX, Fence(0), 0);
        for request in &self.requests[self.releases..self.releases + self.acquires] {
            if let Op::Acquire { lease, ballot, .. } = request.op {
                let fence = ballot.map_or(Fence(0), |ballot| ballot.fence);
                (lowest_ballot, highest_ballot) =
                    (lowest_ballot.min(fence), highest_ballot.max(fence));
                quick_lease = milliseconds(lease);
            }
        }
        let writes = !self.requests.iter().all(|r| matches!(r.op, Op::Inspect));
        let opens_at = header.epoch.map(|epoch| epoch.opens_at(sender.grace));

        out.put_u64(header.id);
        for number in [self.requests.len(), self.releases, self.acquires] {
            out.put_u16(number as u16);
        }
        let flags = [
            writes,
            sender.role == Role::Node,
            header.is_voter,
            header.is_indexed,
            header.is_refusing,
            header.has_predecessor,
        ];
        out.extend(flags.map(u8::from));
        for time in [header.not_after, opens_at.unwrap_or_default()] {
            out.put_u64(Fence::of_time(time).0);
        }
        let known_counter = match header.expected {
            Expected::Stamp(_, counter) => counter,
            Expected::Epoch(..) | Expected::Nothing => Fence(0),
        };
        for fence in [known_counter, lowest_ballot, highest_ballot] {
            out.put_u64(fence.0);
        }
        out.put_u32(quick_lease);
        match header.expected {
            Expected::Stamp(stamp, _) => {
                put_short(out, |out| stamp.put(out));
                put_short(out, |_| ());
            }
            Expected::Epoch(stamp, counter) => {
                put_short(out, |out| put_hex(stamp.epoch.0, out));
                put_short(out, |out| record::put_head(stamp, counter, out));
            }
            Expected::Nothing => out.put_slice(&[0, 0]),
        }
    }

    /// What the script reads only off its quick path.
    fn put_names(&self, sender: &Sender, header: &CallHeader, out: &mut Vec<u8>) {
        put_long(out, |out| out.put_slice(sender.keys.prefix().as_bytes()));
        put_long(out, |out| sender.keys.queue("", self.record, out));
        put_long(out, |out| out.put_slice(sender.channel_prefix.as_bytes()));
        put_short(out, |out| out.put_slice(&self.record.tag()));
        let lost_at = header.epoch.map(|epoch| epoch.lost_at);
        out.put_u64(Fence::of_time(lost_at.unwrap_or_default()).0);
    }
}

/// Appends what `write` does, after its length in `N` bytes.
fn put_with_length<const N: usize>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + N;
    out.put_bytes(0, N);
    write(out);
    let length = (out.len() - start).to_be_bytes();
    out[start - N..start].copy_from_slice(&length[length.len() - N..]);
}

fn put_short(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    put_with_length::<1>(out, write);
}

fn put_long(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    put_with_length::<2>(out, write);
}

#[derive(PartialEq)]
enum Text<'a> {
    Claim(&'a Stake),
    Token(Token),
}

/// The last arguments of a call. An argument costs the server more than its bytes, so they are shared.
struct Texts<'a>(Vec<Text<'a>>);

impl<'a> Texts<'a> {
    /// The position of `text` in `ARGV`, or zero for none.
    fn position(&mut self, text: Option<Text<'a>>) -> u16 {
        let Some(text) = text else { return 0 };
        let mut recent = self.0.iter().enumerate().rev().take(RECENT_CLAIMS);
        let known = recent
            .find(|(_, other)| **other == text)
            .map(|(index, _)| index);
        let index = known.unwrap_or_else(|| {
            self.0.push(text);
            self.0.len() - 1
        });
        FIRST_TEXT + index as u16
    }
}

/// The fields of an operation that not every kind has.
#[derive(Default)]
struct Fields<'a> {
    stake: Option<&'a Stake>,
    fence: Fence,
    flags: u8,
    lease: Duration,
    rank: u64,
    other: Option<Token>,
}

fn put_operation<'a>(request: &'a Request, texts: &mut Texts<'a>, out: &mut Vec<u8>) {
    let mut fields = Fields::default();
    let code = match &request.op {
        Op::Acquire {
            lease,
            approach,
            stake,
            ballot,
        } => {
            (fields.stake, fields.lease) = (Some(stake), *lease);
            fields.flags = (*approach == Approach::Queue).into();
            if let Some(ballot) = ballot {
                (fields.fence, fields.rank) = (ballot.fence, ballot.rank);
                fields.flags += 2 * ballot.stance as u8;
            }
            let code;
            (code, fields.other) = match *approach {
                Approach::Try | Approach::Queue => (op::ACQUIRE, None),
                Approach::Redeem(ticket) => (op::REDEEM, Some(ticket)),
                Approach::Beside(reader) => (op::READ_BESIDE, Some(reader)),
            };
            code
        }
        Op::Renew {
            lease,
            fence,
            stake,
            refill,
        } => {
            (fields.stake, fields.lease, fields.fence) = (Some(stake), *lease, *fence);
            fields.flags = (*refill).into();
            op::RENEW
        }
        Op::Restore(finished) => {
            (fields.stake, fields.fence) = (Some(&finished.stake), finished.fence);
            op::RESTORE
        }
        Op::Release(Some(Retain::Reservation(finished))) => {
            (fields.stake, fields.fence) = (Some(&finished.stake), finished.fence);
            op::LEAVE_RESERVATION
        }
        Op::Release(Some(Retain::Ticket(heir))) => {
            fields.other = Some(*heir);
            op::LEAVE_TICKET
        }
        Op::Release(None) => op::RELEASE,
        Op::Break => op::BREAK,
        Op::Inspect => op::INSPECT,
    };
    let reservation = fields.stake.and_then(|stake| stake.reservation.as_ref());
    put_token(request.token, out);
    out.put_u16(texts.position(fields.stake.map(Text::Claim)));
    out.put_u64(fields.fence.0);
    out.put_slice(&[code, fields.flags]);
    out.put_u32(milliseconds(fields.lease));
    // The script rounds its clock down, and a period must not be given up before its end.
    let left = reservation.map_or(0, |reservation| milliseconds(reservation.left));
    out.put_u32(left.saturating_add((left > 0).into()));
    put_hex(request.sent.nanos(), out);
    out.put_u64(fields.rank);
    out.put_u16(texts.position(fields.other.map(Text::Token)));
}

/// The longest lease, 30 days, fits.
fn milliseconds(duration: Duration) -> u32 {
    u32::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u32::MAX)
}

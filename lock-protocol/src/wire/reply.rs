//! Reads what the script returns and publishes. No input makes it panic.

use std::time::Duration;

use bytes::Buf;
use lock_core::Error;
use lock_core::store::{Event, Fence, Notice, Op, Outcome, Snapshot};
use lock_core::time::Moment;

use super::call::Call;
use super::record::Record;
use super::value::{self, get_fence, get_text, get_token};
use crate::connection::server_error;
use crate::keys::Keys;

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Decoded {
    Answers(Answers),
    /// The call had only releases, and all are done.
    Released,
    /// Nothing was done: the record of the Cluster node has to be read again first.
    Unsettled,
}

pub struct Answers {
    /// The server's clock, in microseconds.
    pub now: u64,
    pub record: Record,
    /// One for each request of the call.
    pub outcomes: Vec<Outcome>,
}

/// `None` if `input` is not the reply to `call` with this `id`.
pub fn decode(mut input: &[u8], id: u64, call: &Call) -> Option<Decoded> {
    let input = &mut input;
    if input.try_get_u64().ok()? != id {
        return None;
    }
    match *input {
        b"" if call.only_releases() => return Some(Decoded::Released),
        b"?" => return Some(Decoded::Unsettled),
        _ => {}
    }
    let (now, quick_fence) = (input.try_get_u64().ok()?, get_fence(input)?);
    let record = Record::decode(input)?;
    let mut outcomes = Vec::with_capacity(call.requests.len());
    for (index, request) in call.requests.iter().enumerate() {
        let is_mentioned = input.starts_with(&(index as u16 + 1).to_be_bytes());
        outcomes.push(match request.op {
            _ if is_mentioned => decode_outcome(input, &request.op)?,
            _ if !call.is_quick(index) => return None,
            Op::Acquire {
                ballot: Some(ballot),
                ..
            } if quick_fence == Fence(0) => Outcome::Granted(ballot.fence),
            Op::Acquire { .. } => Outcome::Granted(quick_fence),
            _ => Outcome::Done,
        });
    }
    input.is_empty().then_some(Decoded::Answers(Answers {
        now,
        record,
        outcomes,
    }))
}

fn decode_outcome(input: &mut &[u8], op: &Op) -> Option<Outcome> {
    let (_index, code) = (input.try_get_u16().ok()?, input.try_get_u8().ok()?);
    let number = input.try_get_u64().ok()?;
    let length = input.try_get_u32().ok()?.try_into().ok()?;
    let bytes = &mut input.split_off(..length)?;
    Some(match (code, op) {
        (1, Op::Acquire { .. }) if number <= Fence::MAX.0 => Outcome::Granted(Fence(number)),
        (2, Op::Acquire { .. }) => Outcome::Busy {
            ask_in: Duration::from_millis(number),
            holder: get_token(bytes)?,
        },
        (3, Op::Acquire { .. }) => Outcome::Recovering(Duration::from_micros(number)),
        (4, Op::Renew { .. } | Op::Release(_) | Op::Break) => Outcome::Done,
        (5, Op::Renew { .. } | Op::Release(_) | Op::Break) => Outcome::Gone,
        (6, Op::Inspect) => Outcome::Seen(Box::new(decode_snapshot(bytes, number)?)),
        (7, _) => Outcome::not_done(Error::Unreachable("the request arrived too late".into())),
        (8, _) => Outcome::in_doubt(server_error(&String::from_utf8_lossy(bytes))),
        (9, Op::Acquire { .. }) => {
            let is_taken = |seat: &u16| bytes[usize::from(seat / 8)] >> (seat % 8) & 1 == 1;
            let seats = 0..u16::try_from(8 * bytes.len()).ok()?;
            Outcome::Unseated(seats.filter(is_taken).collect())
        }
        (10, Op::Acquire { stake, .. }) => {
            let in_use = Some(number.try_into().ok()?);
            Outcome::not_done(stake.access.check_capacity(in_use).err()?)
        }
        _ => return None,
    })
}

fn decode_snapshot(input: &mut &[u8], waiters: u64) -> Option<Snapshot> {
    let mut snapshot = Snapshot {
        waiters: waiters.try_into().ok()?,
        ..Snapshot::default()
    };
    if let Ok(time_left) = input.try_get_u64() {
        // The script adds one, so that zero stands for no expiry.
        snapshot.time_left = time_left.checked_sub(1).map(Duration::from_millis);
    }
    while let Some(token) = get_token(input) {
        let stored = value::decode(get_text(input)?);
        snapshot.holders.push((token, stored));
    }
    Some(snapshot)
}

/// `None` if `input` is not one of the script's messages.
pub fn decode_notice(mut input: &[u8], keys: &Keys) -> Option<Event> {
    let input = &mut input;
    let (kind, token) = (input.try_get_u8().ok()?, get_token(input)?);
    let notice = match kind {
        b'g' => Notice::Granted {
            fence: get_fence(input)?,
            lease: Duration::from_millis(input.try_get_u32().ok()?.into()),
            sent: Moment::from_nanos(input.try_get_u64().ok()?),
        },
        b'r' => Notice::Revoked,
        b'w' => Notice::Wake,
        _ => return None,
    };
    Some(Event::Notice(keys.name(input)?, token, notice))
}

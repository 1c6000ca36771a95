//! Reads what the script returns and publishes. No input makes it panic.

use std::time::Duration;

use bytes::Buf;
use lock_core::Error;
use lock_core::recovery::Epoch;
use lock_core::store::{Event, Fence, Notice, Op, Outcome, Snapshot, Stored, Token};
use lock_core::time::Moment;

use super::call::{Call, CallHeader};
use super::layout::{TOKEN_BYTES, outcome};
use super::record::Stamp;
use super::value::{Hold, decode_fence, decode_token, hex};
use crate::connection::server_error;
use crate::keys::Keys;
use crate::server_info::all_keys_refusal;
use crate::v1;

pub enum Decoded {
    Answers(Answers),
    /// Nothing was done, because the record is not the expected one. It has this stamp, if any.
    OtherRecord(Option<Stamp>),
}

pub struct Answers {
    /// The server's clock.
    pub now: Duration,
    /// The record's stamp, unless there is no record.
    pub stamp: Option<Stamp>,
    pub counter: Fence,
    /// One for each request of the call.
    pub outcomes: Vec<Outcome>,
}

/// How the server stood for the client when it ran a call.
#[derive(Clone, Copy)]
struct Circumstances {
    now: Duration,
    epoch: Option<Epoch>,
    is_voter: bool,
    grace: Duration,
}

/// `None` if `input` is not the reply to `call`, sent with this `header` by a client with this `grace`.
pub fn decode(
    mut input: &[u8],
    call: &Call,
    header: &CallHeader,
    grace: Duration,
) -> Option<Decoded> {
    let input = &mut input;
    if input.try_get_u64().ok()? != header.id {
        return None;
    }
    match input.try_get_u8().ok()? {
        b'=' => {}
        b'?' => return Some(Decoded::OtherRecord(Stamp::decode(input))),
        _ => return None,
    }
    let now = Duration::from_micros(input.try_get_u64().ok()?);
    let (quick_fence, counter) = (get_fence(input)?, get_fence(input)?);
    let length = input.try_get_u8().ok()?.into();
    let stamp = Stamp::decode(input.split_off(..length)?);
    let circumstances = Circumstances {
        now,
        epoch: header.epoch,
        is_voter: header.is_voter,
        grace,
    };
    let mut outcomes = Vec::with_capacity(call.requests.len());
    for (index, request) in call.requests.iter().enumerate() {
        let is_mentioned = input.starts_with(&(index as u16 + 1).to_be_bytes());
        outcomes.push(match request.op {
            _ if is_mentioned => decode_outcome(input, &request.op, circumstances)?,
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
        stamp,
        counter,
        outcomes,
    }))
}

fn get_fence(input: &mut &[u8]) -> Option<Fence> {
    Some(Fence(input.try_get_u64().ok()?)).filter(|fence| *fence <= Fence::MAX)
}

fn get_token(input: &mut &[u8]) -> Option<Token> {
    decode_token(str::from_utf8(input.split_off(..TOKEN_BYTES)?).ok()?)
}

fn get_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u32().ok()?.try_into().ok()?;
    input.split_off(..length)
}

fn decode_outcome(input: &mut &[u8], op: &Op, circumstances: Circumstances) -> Option<Outcome> {
    let (_index, code) = (input.try_get_u16().ok()?, input.try_get_u8().ok()?);
    let (number, bytes) = (input.try_get_u64().ok()?, &mut get_bytes(input)?);
    let is_change = matches!(
        op,
        Op::Renew { .. } | Op::Restore(_) | Op::Release(_) | Op::Break
    );
    Some(match (code, op) {
        (outcome::GRANTED, Op::Acquire { .. }) if number <= Fence::MAX.0 => {
            Outcome::Granted(Fence(number))
        }
        (outcome::BUSY, Op::Acquire { .. }) => Outcome::Busy {
            ask_in: Duration::from_millis(number),
            holder: get_token(bytes)?,
        },
        (outcome::RECOVERING, Op::Acquire { .. }) => {
            Outcome::Recovering(Duration::from_micros(number))
        }
        (outcome::DONE, _) if is_change => Outcome::Done,
        (outcome::GONE, _) if is_change => Outcome::Gone,
        (outcome::SEEN, Op::Inspect) => {
            Outcome::Seen(Box::new(decode_snapshot(bytes, number, circumstances)?))
        }
        (outcome::LATE, _) => {
            Outcome::not_done(Error::Unreachable("the request arrived too late".into()))
        }
        (outcome::FAILED, _) => Outcome::in_doubt(server_error(&String::from_utf8_lossy(bytes))),
        (outcome::REFUSED, Op::Acquire { .. }) => Outcome::not_done(all_keys_refusal("allkeys-*")),
        (outcome::UNSEATED, Op::Acquire { .. }) => {
            // The low four bits of each letter stand for four seats.
            let is_taken = |seat: &u16| bytes[usize::from(seat / 4)] >> (seat % 4) & 1 == 1;
            let seats = 0..u16::try_from(4 * bytes.len()).ok()?;
            Outcome::Unseated(seats.filter(is_taken).collect())
        }
        (outcome::OTHER_CAPACITY, Op::Acquire { stake, .. }) => {
            let in_use = Some(number.try_into().ok()?);
            Outcome::not_done(stake.access.check_capacity(in_use).err()?)
        }
        _ => return None,
    })
}

/// A look writes nothing, so the holds that the next write would remove are left out here.
fn decode_snapshot(input: &mut &[u8], waiters: u64, seen: Circumstances) -> Option<Snapshot> {
    let now = seen.now;
    let mut snapshot = Snapshot {
        waiters: waiters.try_into().ok()?,
        now,
        pause: seen.epoch.and_then(|epoch| epoch.pause_at(now, seen.grace)),
        ..Snapshot::default()
    };
    let open_epoch = seen
        .epoch
        .filter(|_| snapshot.pause.is_none() && seen.is_voter);
    while let Some(mut token) = get_token(input) {
        // Zero stands for a key that never expires.
        let ends = Some(input.try_get_u64().ok()?).filter(|ends| *ends > 0);
        let (mut ends, value) = (ends.map(Duration::from_millis), get_bytes(input)?);
        let stored = match Hold::decode(value) {
            Some(mut hold) => {
                if open_epoch.is_some_and(|epoch| epoch.id != hold.epoch) {
                    (token, hold.expires, ends) =
                        (token.heir(), Duration::ZERO, Some(hold.reserved));
                }
                hold.at(now)
            }
            None => v1::decode_hold(value)
                .unwrap_or_else(|| Stored::Foreign(String::from_utf8_lossy(value).into_owned())),
        };
        if ends.is_none_or(|ends| ends > now) {
            snapshot.time_left = snapshot.time_left.max(ends.map(|ends| ends - now));
            snapshot.holders.push((token, stored));
        }
    }
    snapshot.holders.sort_by_key(|(token, _)| *token);
    Some(snapshot)
}

/// `None` if `input` is not one of the script's messages.
pub fn decode_notice(input: &[u8], keys: &Keys) -> Option<Event> {
    let of_format_1 =
        || v1::decode_revocation(input).map(|(token, key)| (token, Notice::Revoked, key));
    let (token, notice, key) = decode_message(input).or_else(of_format_1)?;
    Some(Event::Notice(keys.name(key)?, token, notice))
}

fn decode_message(input: &[u8]) -> Option<(Token, Notice, &[u8])> {
    let (kind, rest) = str::from_utf8(input).ok()?.split_once(' ')?;
    let mut words = rest.splitn(if kind == "granted" { 5 } else { 2 }, ' ');
    let mut word = || words.next();
    let token = decode_token(word()?)?;
    let notice = match kind {
        "granted" => Notice::Granted {
            fence: decode_fence(word()?)?,
            lease: Duration::from_millis(word()?.parse::<u32>().ok()?.into()),
            sent: Moment::from_nanos(hex(word()?)?),
        },
        "revoked" => Notice::Revoked,
        "wake" => Notice::Wake,
        _ => return None,
    };
    Some((token, notice, word()?.as_bytes()))
}

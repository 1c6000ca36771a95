//! All that is known here of stored format 1, which is read in place and never converted.
//!
//! Its clients take a hold of format 2 for another program's lock, and wait. While its record is
//! there, the script keeps the two fence counters in step.

use std::time::{Duration, SystemTime};

use bytes::Buf;
use lock_core::recovery::Predecessor;
use lock_core::store::{About, Fence, HoldState, Origin, Stake, Standing, Stored, Token};
use lock_core::{Access, secs};

use crate::connection::Command;
use crate::keys::{Keys, RecordKey, Slot};
use crate::wire;

pub const HOLDS_SCRIPT: &str = include_str!("holds.lua");
pub const RECORD_SCRIPT: &str = include_str!("record.lua");
/// How long its record outlives its last client's last call. A client that comes back later finds
/// no record, and pauses.
pub const RECORD_TTL: Duration = secs(3600);

/// The key of its record that stands beside `record`.
pub fn record_key(keys: &Keys, record: RecordKey) -> Vec<u8> {
    let kind: &[u8] = match record {
        RecordKey::Node(_) => b"\xFFn",
        RecordKey::Whole | RecordKey::Slot(_) => b"\xFFr",
    };
    [keys.prefix().as_bytes(), kind, &record.tag()].concat()
}

/// Gives the record of a Cluster slot its TTL, unless it has one.
pub fn expire_record(keys: &Keys, slot: Slot) -> Command {
    let command = Command::new("PEXPIRE").arg(record_key(keys, RecordKey::Slot(slot)));
    command.arg(RECORD_TTL.as_millis().to_string()).arg("NX")
}

pub fn decode_record(record: &[u8]) -> Option<Predecessor> {
    let input = &mut record
        .strip_prefix(b"\xFFDR\x01")
        .filter(|rest| rest.len() == 86)?;
    let (_epoch, born, grace_until) = (input.get_u64(), input.get_u64(), input.get_u64());
    let (grace, _grace_used) = (input.get_u32(), input.get_u64());
    let (standing, has_lost_data) = (input.get_u8(), input.get_u8() != 0);
    let mut id = || u64::from_str_radix(str::from_utf8(input.split_off(..16)?).ok()?, 16).ok();
    let (process, history) = (id()?, id()?);
    let (_node, counter) = (input.get_u64(), input.get_u64());
    Some(Predecessor {
        process,
        history,
        lost_at: Duration::from_micros(born),
        paused_until: Duration::from_micros(if has_lost_data { grace_until } else { 0 }),
        grace: Duration::from_millis(grace.into()),
        standing: match standing {
            0 => Standing::Voter,
            _ => Standing::Recovering,
        },
        counter: Fence(counter).min(Fence::MAX),
    })
}

fn get_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u16().ok()?;
    input.split_off(..length.into())
}

fn get_text(input: &mut &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(get_bytes(input)?).into_owned())
}

fn get_token(input: &mut &[u8]) -> Option<Token> {
    Some(Token {
        client: input.try_get_u64().ok()?,
        serial: input.try_get_u64().ok()?,
    })
}

/// The token and the key in the message about a broken hold.
pub fn decode_revocation(message: &[u8]) -> Option<(Token, &[u8])> {
    let input = &mut message.strip_prefix(b"r")?;
    Some((get_token(input)?, *input))
}

pub fn decode_hold(value: &[u8]) -> Option<Stored> {
    let input = &mut value.strip_prefix(b"\xFFDL\x01")?;
    let (kind, token) = (input.try_get_u8().ok()?, get_token(input)?);
    let (access, seats) = match kind {
        b'x' => (Access::Exclusive, &[][..]),
        b's' => (Access::Shared, &[][..]),
        b'p' => {
            let count = input.try_get_u16().ok()?.into();
            let of = input.try_get_u16().ok()?.into();
            (Access::Permits { count, of }, get_bytes(input)?)
        }
        _ => return None,
    };
    let seats = seats.as_chunks().0.iter().copied().map(u16::from_be_bytes);
    let (count, thread, label) = (
        input.try_get_u32().ok()?,
        get_text(input)?,
        get_text(input)?,
    );
    let origin = Origin {
        host: get_text(input)?,
        address: get_text(input)?,
        pid: input.try_get_u32().ok()?,
    };
    // A client of format 2 that has joined such a group gives no pid, and its claim as the label.
    let claim = label.strip_prefix(wire::HEAD).filter(|_| origin.pid == 0);
    let (origin, stake) = claim.and_then(wire::decode_claim).unwrap_or_else(|| {
        let about = About {
            count,
            thread: thread.into(),
            label: (!label.is_empty()).then(|| label.as_str().into()),
        };
        let stake = Stake {
            access,
            seats: (seats.len() > 0).then(|| seats.collect()),
            about,
            reservation: None,
        };
        (origin, stake)
    });
    let ending = &mut input.get(input.len().checked_sub(16)?..)?;
    let (fence, since) = (
        Fence(ending.get_u64()),
        Duration::from_micros(ending.get_u64()),
    );
    Some(Stored::Client {
        origin,
        stake,
        fence: Some(fence).filter(|fence| *fence <= Fence::MAX)?,
        since: SystemTime::UNIX_EPOCH.checked_add(since)?,
        // The format does not say whether that is for a period, a `hold_at_least` or a ticket.
        state: match token == token.heir() {
            true => HoldState::Finished,
            false => HoldState::Live,
        },
    })
}

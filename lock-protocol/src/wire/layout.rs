//! The offsets and codes that the Rust and the Lua share. They are put into the scripts by name.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use lock_core::millis;
use lock_core::recovery::{EpochId, Trust};
use lock_core::store::{PLACE_LEASE, Stance};

use crate::v1;

const VERSION: u8 = 2;
/// What every string value starts with.
pub const HEAD: &str = "distlock/2 ";
pub const RECORD_HEAD: &str = "distlock/2 record ";
/// The body of a placeholder that took the place of something else than a record.
pub const DAMAGED: &str = "damaged";
/// A token is its client and its serial number, each in 16 hex digits.
pub const TOKEN_BYTES: usize = 32;
/// How much of another program's value is shown.
pub const FOREIGN_BYTES: usize = 256;
/// A little under the time between two checks, so that each of those can be a turn.
const SWEEP_INTERVAL: Duration = millis(900);
/// Where the texts that operations share begin in `ARGV`, which counts from one.
pub const FIRST_TEXT: u16 = 4;

/// The field of this `width` that follows `previous` and a space.
const fn after(previous: Range<usize>, width: usize) -> Range<usize> {
    previous.end + 1..previous.end + 1 + width
}

// The fields of a record's head.
pub const STAMP: Range<usize> = RECORD_HEAD.len()..RECORD_HEAD.len() + 32;
pub const COUNTER: Range<usize> = after(STAMP, 16);
const QUEUED_UNTIL: Range<usize> = after(COUNTER, 13);
pub const TRUST_UNTIL: Range<usize> = after(QUEUED_UNTIL, 13);
pub const TRUST_LENGTH: Range<usize> = after(TRUST_UNTIL, 8);
const SWEPT_AT: Range<usize> = after(TRUST_LENGTH, 13);
const SWEEPS: Range<usize> = after(SWEPT_AT, 6);
pub const BODY_OFFSET: usize = SWEEPS.end + 1;
/// The fields after the counter, which a new record leaves at zero.
pub const NOTES: [Range<usize>; 5] = [QUEUED_UNTIL, TRUST_UNTIL, TRUST_LENGTH, SWEPT_AT, SWEEPS];

/// An operation: its token, claim and fence, then its code, flags, lease, reservation, sending time,
/// rank and the other token that it names. The claim and the other token are positions in `ARGV`.
const OPERATION: &str = "'>c32I2I8BBI4I4c16I8I2'";
const QUICK_OPERATION: &str = "'>c32I2I8'";
pub const OPERATION_BYTES: usize = 32 + 2 + 8 + 1 + 1 + 4 + 4 + 16 + 8 + 2;

macro_rules! codes {
    ($table:ident: $($name:ident = $code:literal),* $(,)?) => {
        $(pub const $name: u8 = $code;)*
        pub(super) const $table: &[(&str, u8)] = &[$((stringify!($name), $code)),*];
    };
}

pub mod op {
    codes!(ALL: ACQUIRE = 1, REDEEM = 2, READ_BESIDE = 3, RENEW = 4, RESTORE = 5, RELEASE = 6,
        LEAVE_TICKET = 7, LEAVE_RESERVATION = 8, BREAK = 9, INSPECT = 10);
}

pub mod outcome {
    codes!(ALL: GRANTED = 1, BUSY = 2, RECOVERING = 3, DONE = 4, GONE = 5, SEEN = 6, LATE = 7,
        FAILED = 8, UNSEATED = 9, OTHER_CAPACITY = 10, REFUSED = 11);
}

fn names() -> Vec<(&'static str, String)> {
    // As the arguments of Lua's `string.sub`.
    let sub = |range: Range<usize>| format!("{}, {}", range.start + 1, range.end);
    let digits = |field: &Range<usize>| format!("{} ", "%d".repeat(field.len()));
    let numbers: String = [COUNTER].iter().chain(&NOTES).map(digits).collect();
    let record_pattern = format!("'^{RECORD_HEAD}{} {numbers}'", "%x".repeat(STAMP.len()));
    let time_digits = (u64::BITS - EpochId::RANDOM_BITS) as usize / 4;
    let mut names = vec![
        ("VERSION", VERSION.to_string()),
        ("HEAD", HEAD.into()),
        ("DAMAGED", DAMAGED.into()),
        ("RECORD_PATTERN", record_pattern),
        ("STAMP", sub(STAMP)),
        ("EPOCH_OF_STAMP", sub(0..16)),
        ("TIME_OF_STAMP", sub(0..time_digits)),
        ("COUNTER", sub(COUNTER)),
        ("COUNTER_OFFSET", COUNTER.start.to_string()),
        ("QUEUED_UNTIL", sub(QUEUED_UNTIL)),
        ("QUEUED_UNTIL_OFFSET", QUEUED_UNTIL.start.to_string()),
        ("TRUST_UNTIL", sub(TRUST_UNTIL)),
        ("TRUST_UNTIL_OFFSET", TRUST_UNTIL.start.to_string()),
        ("SWEPT_AT", sub(SWEPT_AT)),
        ("SWEPT_AT_OFFSET", SWEPT_AT.start.to_string()),
        ("SWEEPS", sub(SWEEPS)),
        ("BODY_OFFSET", BODY_OFFSET.to_string()),
        ("TOKEN_BYTES", TOKEN_BYTES.to_string()),
        ("CLIENT_OF_TOKEN", sub(0..TOKEN_BYTES / 2)),
        ("SERIAL_AT", (TOKEN_BYTES / 2 + 1).to_string()),
        ("TOKEN_OF_VALUE", sub(HEAD.len()..HEAD.len() + TOKEN_BYTES)),
        ("RANK_OF_PLACE", sub(1..17)),
        ("TOKEN_OF_PLACE", sub(17..49)),
        ("EXPIRY_OF_PLACE", sub(49..62)),
        ("LEASE_OF_PLACE", sub(62..72)),
        ("SENT_OF_PLACE", sub(72..88)),
        ("CLAIM_OF_PLACE", "89".into()),
        ("RANK_OF_ENTRY", sub(33..49)),
        ("OPERATION", OPERATION.into()),
        ("QUICK_OPERATION", QUICK_OPERATION.into()),
        ("OPERATION_BYTES", OPERATION_BYTES.to_string()),
        ("FOREIGN_BYTES", FOREIGN_BYTES.to_string()),
        ("GIVE_WAY", (Stance::GiveWay as u8).to_string()),
        ("STAND_ASIDE", (Stance::StandAside as u8).to_string()),
        ("PLACE_LEASE", PLACE_LEASE.as_millis().to_string()),
        ("TRUST_INTERVAL", Trust::INTERVAL.as_millis().to_string()),
        ("SWEEP_INTERVAL", SWEEP_INTERVAL.as_millis().to_string()),
        ("V1_RECORD_TTL", v1::RECORD_TTL.as_millis().to_string()),
    ];
    let codes = op::ALL.iter().chain(outcome::ALL);
    names.extend(codes.map(|(name, code)| (*name, code.to_string())));
    names
}

/// Joins `files` into one script, without their comments and with each `$NAME` filled in.
pub fn assemble(files: &[&str]) -> String {
    let lines = files.iter().flat_map(|file| file.lines()).map(str::trim);
    let code: Vec<&str> = lines
        .filter(|line| !line.is_empty() && !line.starts_with("--"))
        .collect();
    let mut names = names();
    // One name may be the start of another.
    names.sort_by_key(|(name, _)| Reverse(name.len()));
    let fill_in = |script: String, (name, value): &(&str, String)| match script.contains(name) {
        true => script.replace(&format!("${name}"), value),
        false => script,
    };
    names.iter().fold(code.join("\n"), fill_in)
}

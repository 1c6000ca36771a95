//! The text of a hold. The client writes its claim, and the script puts its own fields before that.

use std::collections::HashMap;
use std::io::Write;
use std::time::{Duration, SystemTime};

use lock_core::Access;
use lock_core::recovery::EpochId;
use lock_core::store::{
    About, Fence, HoldState, Origin, Period, Reservation, Seats, Stake, Stored, Token,
};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::layout::{HEAD, TOKEN_BYTES};

/// What a word cannot have in it.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
/// The label comes last, and so needs no escaping.
const LABEL: &str = " label=";

pub fn put_hex(number: u64, out: &mut Vec<u8>) {
    let digit = |place: u32| b"0123456789abcdef"[(number >> (4 * place) & 15) as usize];
    out.extend((0..16).rev().map(digit));
}

pub fn put_token(token: Token, out: &mut Vec<u8>) {
    put_hex(token.client, out);
    put_hex(token.serial, out);
}

pub fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

pub fn decode_token(text: &str) -> Option<Token> {
    let (client, serial) = text.split_at_checked(TOKEN_BYTES / 2)?;
    Some(Token {
        client: hex(client)?,
        serial: hex(serial)?,
    })
}

pub fn decode_fence(text: &str) -> Option<Fence> {
    Some(Fence(text.parse().ok()?)).filter(|fence| *fence <= Fence::MAX)
}

pub fn escape(word: &str) -> impl std::fmt::Display {
    utf8_percent_encode(word, ESCAPED)
}

pub fn unescape(word: &str) -> String {
    percent_decode_str(word).decode_utf8_lossy().into_owned()
}

/// The words of `text` that have the form `name=value`.
pub fn fields(text: &str) -> HashMap<&str, &str> {
    text.split(' ')
        .filter_map(|word| word.split_once('='))
        .collect()
}

/// The part of a claim that is the same for a whole process.
pub fn origin(origin: &Origin) -> String {
    let (host, address) = (escape(&origin.host), escape(&origin.address));
    format!("host={host} address={address} pid={}", origin.pid)
}

pub fn put_claim(stake: &Stake, origin: &str, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = match stake.access {
        Access::Exclusive => write!(out, "exclusive -"),
        Access::Shared => write!(out, "shared -"),
        Access::Permits { count, of } => write!(out, "permits {count}/{of}"),
    };
    if let Some(seats) = &stake.seats {
        out.push(b':');
        seats
            .iter()
            .for_each(|seat| drop(write!(out, "{seat:04x}")));
    }
    let About {
        count,
        thread,
        label,
    } = &stake.about;
    let _ = write!(out, " {origin} thread={} count={count}", escape(thread));
    if let Some(Period { number, length }) = stake.reservation.as_ref().and_then(|r| r.period) {
        let _ = write!(out, " period={number}x{}ms", length.as_millis());
    }
    if let Some(label) = label {
        let _ = write!(out, "{LABEL}{label}");
    }
}

/// The reservation in it has its period, and no time left.
pub fn decode_claim(claim: &str) -> Option<(Origin, Stake)> {
    let (claim, label) = claim.split_once(LABEL).unwrap_or((claim, ""));
    let mut words = claim.split(' ');
    let (kind, share) = (words.next()?, words.next()?);
    let (share, seats) = share.split_once(':').unwrap_or((share, ""));
    let access = match (kind, share.split_once('/')) {
        ("exclusive", None) => Access::Exclusive,
        ("shared", None) => Access::Shared,
        ("permits", Some((count, of))) => Access::Permits {
            count: count.parse().ok()?,
            of: of.parse().ok()?,
        },
        _ => return None,
    };
    let seat = |digits: &[u8]| hex(str::from_utf8(digits).ok()?)?.try_into().ok();
    let seats: Seats = seats
        .as_bytes()
        .chunks(4)
        .map(seat)
        .collect::<Option<_>>()?;
    let fields = fields(claim);
    let period = fields.get("period").and_then(|period| {
        let (number, length) = period.strip_suffix("ms")?.split_once('x')?;
        Some(Period {
            number: number.parse().ok()?,
            length: Duration::from_millis(length.parse().ok()?),
        })
    });
    let origin = Origin {
        host: unescape(fields.get("host")?),
        address: unescape(fields.get("address")?),
        pid: fields.get("pid")?.parse().ok()?,
    };
    let stake = Stake {
        access,
        seats: (!seats.is_empty()).then_some(seats),
        about: About {
            count: fields.get("count")?.parse().ok()?,
            thread: unescape(fields.get("thread")?).into(),
            label: (!label.is_empty()).then(|| label.into()),
        },
        reservation: Reservation::of(Duration::ZERO, period),
    };
    Some((origin, stake))
}

/// A hold as it is stored. Its moments are on the server's clock.
pub struct Hold {
    pub epoch: EpochId,
    /// The end of its lease.
    pub expires: Duration,
    /// The end of its reservation.
    pub reserved: Duration,
    state: HoldState,
    fence: Fence,
    since: SystemTime,
    claim: (Origin, Stake),
}

impl Hold {
    /// `None` if `value` is not a hold in this format.
    pub fn decode(value: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(value)
            .ok()?
            .strip_prefix(HEAD)?
            .splitn(8, ' ');
        let mut word = || words.next();
        let (_token, state) = (decode_token(word()?)?, word()?);
        let (epoch, fence) = (EpochId(hex(word()?)?), decode_fence(word()?)?);
        let since = Duration::from_micros(word()?.parse().ok()?);
        Some(Self {
            epoch,
            fence,
            since: SystemTime::UNIX_EPOCH.checked_add(since)?,
            expires: Duration::from_millis(word()?.parse().ok()?),
            reserved: Duration::from_millis(word()?.parse().ok()?),
            claim: decode_claim(word()?)?,
            state: match state {
                "live" => HoldState::Live,
                "ticket" => HoldState::Ticket,
                "finished" => HoldState::Finished,
                _ => return None,
            },
        })
    }

    /// What it stands for at `now`.
    pub fn at(self, now: Duration) -> Stored {
        let (origin, mut stake) = self.claim;
        let period = stake.reservation.and_then(|reservation| reservation.period);
        stake.reservation = Reservation::of(self.reserved.saturating_sub(now), period);
        Stored::Client {
            origin,
            stake,
            fence: self.fence,
            since: self.since,
            state: match self.expires > now {
                true => self.state,
                false => HoldState::Finished,
            },
        }
    }
}

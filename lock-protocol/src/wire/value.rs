//! The value of a lock key: a head, the details, the origin, and then the fence and the time.

use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};
use lock_core::Access;
use lock_core::store::{About, Fence, Origin, Stake, Stored, Token};

/// The magic and the format version.
const HEAD: &[u8] = b"\xFFDL\x01";
const FOREIGN_BYTES_SHOWN: usize = 256;

pub fn put_token(token: Token, out: &mut Vec<u8>) {
    out.put_u64(token.client);
    out.put_u64(token.serial);
}

/// Writes the value up to its origin.
pub fn put_claim(token: Token, stake: &Stake, out: &mut Vec<u8>) {
    out.put_slice(HEAD);
    out.put_u8(match stake.access {
        Access::Exclusive => b'x',
        Access::Shared => b's',
        Access::Permits { .. } => b'p',
    });
    put_token(token, out);
    if let Access::Permits { count, of } = stake.access {
        let seats = stake.seats.as_deref().unwrap_or_default();
        let lead = [count as u16, of as u16, 2 * seats.len() as u16];
        out.extend(lead.iter().chain(seats).flat_map(|n| n.to_be_bytes()));
    }
    let about = &stake.about;
    out.put_u32(about.count);
    put_text(about.thread.as_bytes(), out);
    put_text(about.label.as_deref().unwrap_or_default().as_bytes(), out);
}

pub fn origin(origin: &Origin) -> Vec<u8> {
    let mut out = Vec::new();
    put_text(origin.host.as_bytes(), &mut out);
    put_text(origin.address.as_bytes(), &mut out);
    out.put_u32(origin.pid);
    out
}

/// Writes a length and then `text`.
pub fn put_text(text: &[u8], out: &mut Vec<u8>) {
    let length = u16::try_from(text.len()).unwrap_or(u16::MAX);
    out.put_u16(length);
    out.put_slice(&text[..length.into()]);
}

pub fn get_text<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u16().ok()?;
    input.split_off(..length.into())
}

pub fn get_token(input: &mut &[u8]) -> Option<Token> {
    Some(Token {
        client: input.try_get_u64().ok()?,
        serial: input.try_get_u64().ok()?,
    })
}

pub fn get_fence(input: &mut &[u8]) -> Option<Fence> {
    let fence = Fence(input.try_get_u64().ok()?);
    (fence <= Fence::MAX).then_some(fence)
}

/// Whatever is not a hold in this format counts as another program's.
pub fn decode(value: &[u8]) -> Stored {
    decode_hold(value).unwrap_or_else(|| {
        let shown = &value[..value.len().min(FOREIGN_BYTES_SHOWN)];
        Stored::Foreign(String::from_utf8_lossy(shown).into_owned())
    })
}

fn decode_hold(value: &[u8]) -> Option<Stored> {
    let input = &mut value.strip_prefix(HEAD)?;
    let text = |input: &mut &[u8]| Some(String::from_utf8_lossy(get_text(input)?).into_owned());
    let (kind, _) = (input.try_get_u8().ok()?, get_token(input)?);
    let (access, seats) = match kind {
        b'x' => (Access::Exclusive, &[][..]),
        b's' => (Access::Shared, &[][..]),
        b'p' => {
            let count = input.try_get_u16().ok()?.into();
            let of = input.try_get_u16().ok()?.into();
            (Access::Permits { count, of }, get_text(input)?)
        }
        _ => return None,
    };
    let seats = seats.as_chunks().0.iter().copied().map(u16::from_be_bytes);
    let seats = (seats.len() > 0).then(|| seats.collect());
    let about = About {
        count: input.try_get_u32().ok()?,
        thread: text(input)?.into(),
        label: Some(text(input)?)
            .filter(|label| !label.is_empty())
            .map(Into::into),
    };
    let origin = Origin {
        host: text(input)?,
        address: text(input)?,
        pid: input.try_get_u32().ok()?,
    };
    // The script finds these two from the end, so a later version may add fields before them.
    let ending = &mut input.get(input.len().checked_sub(16)?..)?;
    let fence = get_fence(ending)?;
    let since = Duration::from_micros(ending.try_get_u64().ok()?);
    Some(Stored::Client {
        origin,
        stake: Stake {
            access,
            seats,
            about,
        },
        fence,
        since: SystemTime::UNIX_EPOCH.checked_add(since)?,
    })
}

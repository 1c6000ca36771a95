use std::fmt;
use std::str::FromStr;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use bytes::{Buf, BufMut};

use crate::store::{Name, Token};
use crate::{Access, Error, Result};

/// It names the version of the text.
const LEAD: &str = "distlock1.";

/// A held lock on its way to another process, which [redeems](crate::DistributedLockExt::redeem) it.
///
/// It travels as one word of text that is safe in a URL, a header or a shell: use `to_string` and
/// `parse`, or serde. Whoever has the text can take the lock, so `Debug` does not show it.
#[derive(Clone, PartialEq, Eq)]
#[must_use = "the lock stays taken until this is redeemed or its lease ends"]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(into = "String", try_from = "String")
)]
pub struct Ticket {
    pub(crate) access: Access,
    /// At least one, sorted by name.
    pub(crate) holds: Vec<(Name, Token)>,
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, count, of) = match self.access {
            Access::Exclusive => (b'x', 0, 0),
            Access::Shared => (b's', 0, 0),
            Access::Permits { count, of } => (b'p', count, of),
        };
        let mut bytes = vec![kind];
        for number in [count, of, self.holds.len() as u32] {
            bytes.put_u16(number as u16);
        }
        for (name, token) in &self.holds {
            bytes.put_u64(token.client);
            bytes.put_u64(token.serial);
            bytes.put_u16(name.len() as u16);
            bytes.put_slice(name.as_bytes());
        }
        write!(f, "{LEAD}{}", BASE64.encode(bytes))
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = text
            .trim()
            .strip_prefix(LEAD)
            .and_then(|text| BASE64.decode(text).ok());
        bytes.and_then(|bytes| decode(&mut &*bytes)).ok_or_else(|| {
            Error::Invalid(format!(
                "this is no whole ticket; one is a single word that starts with `{LEAD}`"
            ))
        })
    }
}

fn decode(input: &mut &[u8]) -> Option<Ticket> {
    let kind = input.try_get_u8().ok()?;
    let mut number = || input.try_get_u16().ok().map(u32::from);
    let (count, of, names) = (number()?, number()?, number()?);
    let access = match (kind, names) {
        (b'x', 1..) => Access::Exclusive,
        (b's', 1..) => Access::Shared,
        (b'p', 1) => Access::Permits { count, of },
        _ => return None,
    };
    let hold = |_| {
        let token = Token {
            client: input.try_get_u64().ok()?,
            serial: input.try_get_u64().ok()?,
        };
        let length = input.try_get_u16().ok()?;
        let name = str::from_utf8(input.split_off(..length.into())?).ok()?;
        Some((Name::new(name).ok()?, token))
    };
    let holds: Vec<_> = (0..names).map(hold).collect::<Option<_>>()?;
    (input.is_empty() && holds.is_sorted_by(|a, b| a.0 < b.0)).then_some(Ticket { access, holds })
}

impl From<Ticket> for String {
    fn from(ticket: Ticket) -> Self {
        ticket.to_string()
    }
}

impl TryFrom<String> for Ticket {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.holds.iter().map(|(name, _)| &**name).collect();
        f.debug_struct("Ticket")
            .field("names", &names)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    /// Tickets may be on their way while their clients are upgraded.
    const VERSION_1: &str = "distlock1.cAACAAgAAQAAAAAAAAABAAAAAAAAAAIAA2dwdQ";

    #[test]
    fn the_text_of_version_1_stays_the_same() {
        let token = Token {
            client: 1,
            serial: 2,
        };
        let ticket = Ticket {
            access: Access::Permits { count: 2, of: 8 },
            holds: vec![(Name::new("gpu").unwrap(), token)],
        };
        assert_eq!(ticket.to_string(), VERSION_1);
        assert_eq!(format!(" {VERSION_1}\r\n").parse(), Ok(ticket));
    }

    #[test]
    fn a_ticket_that_is_cut_short_is_refused() {
        for length in 0..VERSION_1.len() {
            let result = VERSION_1[..length].parse::<Ticket>();
            assert_matches!(result, Err(Error::Invalid(_)), "{length}");
        }
    }
}

use std::time::Duration;

use bytes::Buf;
use lock_core::store::{Fence, Standing};

use super::value::get_fence;

const BYTES: usize = 82;

/// Tells primaries apart where the topology names them, which works even if `INFO` is denied.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Home(pub [u8; 8]);

impl Home {
    pub fn of(identity: &str) -> Self {
        let [a, b, c, d, e, f, g, h, ..] = sha1_smol::Sha1::from(identity).digest().bytes();
        Self([a, b, c, d, e, f, g, h])
    }
}

/// The start of a server's `run_id` and `master_replid`.
pub type Identity = [u8; 32];

/// A record as the script returned it. The client sends it back, and the script compares.
#[derive(Debug, Clone, Copy)]
pub struct Record {
    pub bytes: [u8; BYTES],
    pub epoch: u64,
    /// When the epoch began, in microseconds on the server's clock.
    pub born: u64,
    /// The end of the grace, in microseconds on the server's clock.
    pub grace_until: u64,
    pub longest_grace: Duration,
    pub standing: Standing,
    /// Whether the grace is for a loss of data, and not just for a young server to settle.
    pub lost: bool,
    pub identity: Identity,
    pub server: Option<u64>,
    pub counter: Fence,
}

impl Record {
    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        let bytes: [u8; BYTES] = input.split_off(..BYTES)?.try_into().ok()?;
        let fields = &mut bytes.strip_prefix(b"\xFFDR\x01")?;
        let (epoch, born, grace_until) = (fields.get_u64(), fields.get_u64(), fields.get_u64());
        let (grace, _grace_used) = (fields.get_u32(), fields.get_u64());
        let standing = match fields.get_u8() {
            0 => Standing::Admitted,
            1 => Standing::Blank,
            _ => Standing::Amnesic,
        };
        let lost = fields.get_u8() != 0;
        let run_id = str::from_utf8(&fields[..16]).ok();
        let server = run_id.and_then(|hex| u64::from_str_radix(hex, 16).ok());
        Some(Self {
            bytes,
            epoch,
            born,
            identity: *fields.first_chunk()?,
            grace_until,
            longest_grace: Duration::from_millis(grace.into()),
            standing,
            lost,
            server: server.filter(|server| *server != 0),
            counter: get_fence(input)?,
        })
    }
}

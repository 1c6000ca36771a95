//! The scripts, and the bytes that go to them and come back.

mod call;
mod layout;
mod record;
mod reply;
mod value;

use std::sync::LazyLock;

pub use self::call::{Call, CallHeader, Expected, Script, Sender};
pub use self::layout::HEAD;
use self::layout::assemble;
pub use self::record::{Contents, Marker, ReadOptions, RecordReading, Stamp, StoredRecord};
pub use self::reply::{Decoded, decode, decode_notice};
pub use self::value::decode_claim;
use crate::v1;

static CALL_SCRIPT: LazyLock<String> = LazyLock::new(|| {
    assemble(&[
        v1::HOLDS_SCRIPT,
        include_str!("../lua/call.lua"),
        include_str!("../lua/quick.lua"),
        include_str!("../lua/batch.lua"),
        include_str!("../lua/queue.lua"),
        include_str!("../lua/turns.lua"),
        include_str!("../lua/holders.lua"),
        include_str!("../lua/locks.lua"),
    ])
});

static CALL_SHA1: LazyLock<String> =
    LazyLock::new(|| sha1_smol::Sha1::from(&*CALL_SCRIPT).hexdigest());

// These three are short or rare, so they are sent whole each time.
static RECORD_SCRIPT: LazyLock<String> =
    LazyLock::new(|| assemble(&[v1::RECORD_SCRIPT, include_str!("../lua/record.lua")]));
static INSTALL_SCRIPT: LazyLock<String> =
    LazyLock::new(|| assemble(&[include_str!("../lua/install.lua")]));
pub static SWEEP_SCRIPT: LazyLock<String> =
    LazyLock::new(|| assemble(&[include_str!("../lua/sweep.lua")]));

#[cfg(test)]
mod tests;

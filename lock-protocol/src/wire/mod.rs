//! The script, and the bytes that go to it and come back. Numbers are big-endian.

mod call;
mod record;
mod reply;
mod value;

use std::sync::LazyLock;

pub use self::call::{Call, Mode, Script, Sender, Visit};
pub use self::record::{Home, Identity, Record};
pub use self::reply::{Answers, Decoded, decode, decode_notice};

static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let parts = [
        include_str!("../lua/call.lua"),
        include_str!("../lua/record.lua"),
        include_str!("../lua/quick.lua"),
        include_str!("../lua/batch.lua"),
        include_str!("../lua/queue.lua"),
        include_str!("../lua/turns.lua"),
        include_str!("../lua/holders.lua"),
        include_str!("../lua/locks.lua"),
    ];
    parts.concat()
});

static SHA1: LazyLock<String> = LazyLock::new(|| sha1_smol::Sha1::from(&*SOURCE).hexdigest());

#[cfg(test)]
mod tests;

//! The names of the keys and channels.
//!
//! A lock's key is the prefix and its name. distlock's own keys go on with the byte 0xFF, which no
//! UTF-8 name contains.

use std::sync::LazyLock;

use lock_core::store::Name;
use lock_core::{Error, Result};

pub const SLOTS: u16 = 16384;

/// A Cluster hash slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub u16);

/// Which record a script call reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RecordKey {
    /// The only one, on a server without slots.
    Whole,
    /// That of the locks in one slot.
    Slot(Slot),
    /// That of a Cluster primary, kept in its highest slot and again in its lowest.
    Node(Slot),
}

#[derive(Debug, Clone)]
pub struct Keys {
    prefix: String,
}

impl Keys {
    pub fn new(prefix: &str) -> Self {
        let prefix = prefix.into();
        Self { prefix }
    }

    pub fn lock(&self, name: &str, out: &mut Vec<u8>) {
        out.extend_from_slice(self.prefix.as_bytes());
        out.extend_from_slice(name.as_bytes());
    }

    pub fn queue(&self, name: &str, record: RecordKey, out: &mut Vec<u8>) {
        self.own(b'q', record, out);
        out.extend_from_slice(name.as_bytes());
    }

    pub fn record(&self, record: RecordKey, out: &mut Vec<u8>) {
        let is_node = matches!(record, RecordKey::Node(_));
        self.own(if is_node { b'n' } else { b'r' }, record, out);
    }

    fn own(&self, kind: u8, record: RecordKey, out: &mut Vec<u8>) {
        out.extend_from_slice(self.prefix.as_bytes());
        out.extend_from_slice(&[0xFF, kind]);
        if let RecordKey::Slot(slot) | RecordKey::Node(slot) = record {
            out.push(b'{');
            out.extend_from_slice(&TAGS[usize::from(slot.0)]);
            out.push(b'}');
        }
    }

    /// The name that `key` is the lock of.
    pub fn name(&self, key: &[u8]) -> Option<Name> {
        let name = key.strip_prefix(self.prefix.as_bytes())?;
        Name::new(str::from_utf8(name).ok()?).ok()
    }

    /// A `SCAN` pattern for the locks whose names start with the plain text `start`.
    pub fn pattern(&self, start: &str) -> Vec<u8> {
        let escaped = self
            .prefix
            .bytes()
            .chain(start.bytes())
            .flat_map(|b| [b'\\', b]);
        escaped.chain([b'*']).collect()
    }

    /// What comes before a client's identity in the name of its channel. On Cluster each `node` has
    /// its own, because a message goes to every node.
    pub fn channel_prefix(&self, node: &str) -> String {
        format!("{}{node}", self.prefix)
    }

    pub fn slot(&self, name: &str) -> Slot {
        slot_of(&[self.prefix.as_bytes(), name.as_bytes()].concat())
    }

    /// The slot that every key is in, if the prefix has a hash tag.
    pub fn only_slot(&self) -> Result<Option<Slot>> {
        let prefix = self.prefix.as_bytes();
        if prefix.contains(&b'{') && hash_tag(prefix).is_none() {
            return Err(Error::Invalid(
                "with hash slots, a `{` in the prefix must open a whole tag, as in `{app}:`".into(),
            ));
        }
        Ok(hash_tag(prefix).map(slot_of))
    }
}

fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
    let tag = &rest[..rest.iter().position(|byte| *byte == b'}')?];
    (!tag.is_empty()).then_some(tag)
}

fn slot_of(key: &[u8]) -> Slot {
    Slot(crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).unwrap_or(key)) % SLOTS)
}

/// For each slot, the first four capital letters in alphabetical order that hash to it.
static TAGS: LazyLock<Vec<[u8; 4]>> = LazyLock::new(|| {
    let mut tags = vec![[0; 4]; SLOTS.into()];
    let mut missing = SLOTS;
    let letter = |number: u32, place: u32| b'A' + (number / 26u32.pow(place) % 26) as u8;
    for number in 0..26u32.pow(4) {
        let tag = [3, 2, 1, 0].map(|place| letter(number, place));
        let entry = &mut tags[usize::from(slot_of(&tag).0)];
        if *entry == [0; 4] {
            *entry = tag;
            missing -= 1;
        }
        if missing == 0 {
            break;
        }
    }
    tags
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_record_that_hashes_to_it() {
        let keys = Keys::new("lock:");
        for slot in (0..SLOTS).map(Slot) {
            let mut key = Vec::new();
            keys.record(RecordKey::Slot(slot), &mut key);
            assert_eq!(slot_of(&key), slot);
        }
    }

    #[test]
    fn a_queue_is_in_the_slot_of_its_lock() {
        for prefix in ["lock:", "{app}:", "odd}:", ""] {
            let keys = Keys::new(prefix);
            for name in ["a", "{a}b", "{}{a}", "a{b", "}{", "{{a}}", "\n"] {
                let (slot, mut queue) = (keys.slot(name), Vec::new());
                keys.queue(name, RecordKey::Slot(slot), &mut queue);
                assert_eq!(slot_of(&queue), slot, "{prefix}{name}");
            }
        }
    }

    #[test]
    fn slots_match_the_cluster_specification() {
        assert_eq!(slot_of(b"123456789"), Slot(0x31C3));
    }

    #[test]
    fn half_a_tag_in_the_prefix_is_refused() {
        assert!(Keys::new("a{b:").only_slot().is_err());
        assert!(Keys::new("a{}:").only_slot().is_err());
    }
}

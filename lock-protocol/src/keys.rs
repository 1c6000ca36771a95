//! The names of the keys and channels.
//!
//! A lock's key is the prefix and its name. distlock's own keys go on with `~distlock:` instead. A
//! name that has this in it is moved behind `~distlock:name:`, so that none can collide with them.

use std::sync::LazyLock;

use lock_core::store::Name;
use lock_core::{Error, Result};

pub const SLOTS: u16 = 16384;
const OWN: &str = "~distlock:";
const MOVED_NAME: &str = "~distlock:name:";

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

impl RecordKey {
    /// The hash tag that puts a key in its slot, with its braces.
    pub fn tag(self) -> Vec<u8> {
        let mut tag = Vec::new();
        self.put_tag(&mut tag);
        tag
    }

    fn put_tag(self, out: &mut Vec<u8>) {
        if let Self::Slot(slot) | Self::Node(slot) = self {
            out.push(b'{');
            out.extend_from_slice(&TAGS[usize::from(slot.0)]);
            out.push(b'}');
        }
    }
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

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn lock(&self, name: &str, out: &mut Vec<u8>) {
        out.extend_from_slice(self.prefix.as_bytes());
        put_name(name, out);
    }

    pub fn queue(&self, name: &str, record: RecordKey, out: &mut Vec<u8>) {
        self.own("queue:", record, out);
        put_name(name, out);
    }

    pub fn record(&self, record: RecordKey, out: &mut Vec<u8>) {
        let is_node = matches!(record, RecordKey::Node(_));
        self.own(if is_node { "node" } else { "record" }, record, out);
    }

    /// The expiries of the keys that share `record`, where they have no TTL.
    pub fn index(&self, record: RecordKey, out: &mut Vec<u8>) {
        self.own("index", record, out);
    }

    fn own(&self, kind: &str, record: RecordKey, out: &mut Vec<u8>) {
        for part in [&self.prefix, OWN, kind] {
            out.extend_from_slice(part.as_bytes());
        }
        record.put_tag(out);
    }

    /// The name that `key` is the lock of.
    pub fn name(&self, key: &[u8]) -> Option<Name> {
        let rest = str::from_utf8(key.strip_prefix(self.prefix.as_bytes())?).ok()?;
        let moved = rest.strip_prefix(MOVED_NAME);
        let name = moved.unwrap_or(rest);
        Name::new(name)
            .ok()
            .filter(|name| name.contains(OWN) == moved.is_some())
    }

    /// A `SCAN` pattern for the keys that have the plain text `part` somewhere after the prefix.
    pub fn pattern(&self, part: &str) -> Vec<u8> {
        let rest = if part.is_empty() { "" } else { "*" };
        [
            &escape(&self.prefix),
            &b"*"[..],
            &escape(part),
            rest.as_bytes(),
        ]
        .concat()
    }

    /// What comes before a client's identity in the name of its channel. On Cluster each `node` has
    /// its own, because a message goes to every node.
    pub fn channel_prefix(&self, node: &str) -> String {
        format!("{}{node}", self.prefix)
    }

    pub fn slot(&self, name: &str) -> Slot {
        let mut key = Vec::with_capacity(self.prefix.len() + name.len());
        self.lock(name, &mut key);
        slot_of(&key)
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

fn put_name(name: &str, out: &mut Vec<u8>) {
    if name.contains(OWN) {
        out.extend_from_slice(MOVED_NAME.as_bytes());
    }
    out.extend_from_slice(name.as_bytes());
}

/// Makes `text` match only itself in a pattern.
fn escape(text: &str) -> Vec<u8> {
    text.bytes().flat_map(|byte| [b'\\', byte]).collect()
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
            for name in [
                "a",
                "{a}b",
                "{}{a}",
                "a{b",
                "}{",
                "{{a}}",
                "\n",
                "~distlock:record",
            ] {
                let (slot, mut queue) = (keys.slot(name), Vec::new());
                keys.queue(name, RecordKey::Slot(slot), &mut queue);
                assert_eq!(slot_of(&queue), slot, "{prefix}{name}");
            }
        }
    }

    #[test]
    fn no_name_is_one_of_the_own_keys_even_of_a_longer_prefix() {
        let (keys, mut own) = (Keys::new("a"), [Vec::new(), Vec::new(), Vec::new()]);
        keys.record(RecordKey::Whole, &mut own[0]);
        keys.queue("~distlock:", RecordKey::Whole, &mut own[1]);
        Keys::new("ab").index(RecordKey::Whole, &mut own[2]);
        for own in own {
            assert_eq!(keys.name(&own), None);
            let (name, mut key) = (str::from_utf8(&own[1..]).unwrap(), Vec::new());
            keys.lock(name, &mut key);
            assert_ne!(key, own);
            assert_eq!(keys.name(&key).as_deref(), Some(name));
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

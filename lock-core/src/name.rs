use std::borrow::Borrow;
use std::ops::Deref;

use arcstr::ArcStr;

use crate::{Error, Result};

const MAX_BYTES: usize = 4096;

/// The name of a lock: any text of 1 to 4,096 bytes. Cheap to clone, and one word long.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(ArcStr);

impl Name {
    /// Checks the length of `name`.
    pub fn new(name: &str) -> Result<Self> {
        match name.len() {
            1..=MAX_BYTES => Ok(Self(name.into())),
            bytes => Err(Error::Invalid(format!(
                "a lock name takes 1 to {MAX_BYTES} bytes, and this one has {bytes}"
            ))),
        }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        self
    }
}

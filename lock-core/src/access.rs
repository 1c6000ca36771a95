use crate::{Error, Result};

const MAX_PERMITS: u32 = 10_000;

/// How much of a lock a hold takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Access {
    /// All of it.
    #[default]
    Exclusive,
    /// A share beside any number of other readers.
    Shared,
    /// Some of the permits of a semaphore.
    Permits {
        /// How many it takes.
        count: u32,
        /// How many the semaphore has.
        of: u32,
    },
}

impl Access {
    /// Whether two holds cannot stand together, even with no third.
    pub fn excludes(self, other: Self) -> bool {
        match (self, other) {
            (Self::Shared, Self::Shared) => false,
            (Self::Permits { count, of }, Self::Permits { count: more, .. }) => {
                self.capacity() != other.capacity() || count.saturating_add(more) > of
            }
            _ => true,
        }
    }

    /// The number of permits in the semaphore, if it is one.
    pub fn capacity(self) -> Option<u32> {
        match self {
            Self::Permits { of, .. } => Some(of),
            Self::Exclusive | Self::Shared => None,
        }
    }

    /// Fails if this asks for permits of a semaphore that is in use with another capacity.
    #[doc(hidden)]
    pub fn check_capacity(self, in_use: Option<u32>) -> Result<()> {
        match self.capacity().zip(in_use) {
            Some((asked, in_use)) if asked != in_use => Err(Error::Invalid(format!(
                "this call gives the semaphore {asked} permits, and it is in use with {in_use}; \
                 all its clients must agree"
            ))),
            _ => Ok(()),
        }
    }

    /// Permits do not, since they are there to be counted.
    pub(crate) fn reenters(self) -> bool {
        self.capacity().is_none()
    }

    pub(crate) fn check(self) -> Result<()> {
        let problem = match self {
            Self::Permits { of, .. } if !(1..=MAX_PERMITS).contains(&of) => {
                format!("a semaphore takes 1 to {MAX_PERMITS} permits, and this one has {of}")
            }
            Self::Permits { count, of } if !(1..=of).contains(&count) => {
                format!("{count} permits were asked of a semaphore of {of}; ask for 1 to {of}")
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(problem))
    }
}

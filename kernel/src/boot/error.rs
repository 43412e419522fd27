//! Why the root task cannot be loaded.

use super::image::BadImage;
use crate::arch::device_tree::memory::TooMany;
use core::fmt;

/// Why there is no root task.
pub enum Error {
    Missing,
    Image(BadImage),
    OutOfMemory,
    OutOfSlots,
    TooManyRegions(TooMany),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("the boot image has none after the kernel"),
            Self::Image(reason) => reason.fmt(f),
            Self::TooManyRegions(kind) => kind.fmt(f),
            Self::OutOfMemory => f.write_str("it does not fit in RAM"),
            Self::OutOfSlots => f.write_str("its pages do not fit in its CNode; raise cnode-bits"),
        }
    }
}

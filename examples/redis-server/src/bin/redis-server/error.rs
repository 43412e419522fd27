//! Why the machine ends with a failure.

use alloc::string::{String, ToString};
use core::fmt::Display;
use rel4::process::ExitStatus;

pub type Result<T, E = Error> = core::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the options are --maxmemory, with 1 to 16384 MiB, and --shutdown-timeout, with 1 to 3600 seconds"
    )]
    Usage,
    #[error("cannot start {0}: {1}")]
    Start(&'static str, String),
    #[error("giving up on {0}: it has ended {1} times in a row (last: {2})")]
    KeepsFailing(&'static str, u32, ExitStatus),
    #[error("giving up: the store cannot use its log, and has left it as it was")]
    UnusableLog,
    #[error("the store did not stop as it should ({0}), but the disk is clean")]
    NotStopped(ExitStatus),
    #[error("cannot leave the disk clean: the file server has not finished in time")]
    DiskTooSlow,
    #[error("cannot leave the disk clean: {0}")]
    Disk(#[from] rel4_fs::Error),
}

impl Error {
    pub fn start(name: &'static str, cause: impl Display) -> Self {
        Self::Start(name, cause.to_string())
    }
}

//! The program's arguments.

use crate::MIB;
use crate::error::{Error, Result};
use rel4::time::Duration;

pub struct Options {
    /// The most memory that the data may take.
    pub max_memory: usize,
    /// How long the store may take to stop, and then the file server.
    pub shutdown_timeout: Duration,
}

impl Options {
    pub fn parse(arguments: &[&str]) -> Result<Self> {
        let mut options = Self {
            max_memory: 256 * MIB,
            shutdown_timeout: Duration::from_secs(60),
        };
        for option in arguments.chunks(2) {
            match option {
                ["--maxmemory", mib] if let Ok(mib @ 1..=16384) = mib.parse::<usize>() => {
                    options.max_memory = mib * MIB
                }
                ["--shutdown-timeout", seconds] if let Ok(seconds @ 1..=3600) = seconds.parse() => {
                    options.shutdown_timeout = Duration::from_secs(seconds)
                }
                _ => return Err(Error::Usage),
            }
        }
        Ok(options)
    }
}

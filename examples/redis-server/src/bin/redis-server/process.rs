//! A process that is restarted, until it has failed too often.

use crate::error::{Error, Result};
use core::fmt::Display;
use redis_server::services::UNUSABLE_LOG;
use rel4::process::{Child, ExitStatus};
use rel4::time::{Duration, Instant};

/// The supervisor gives up on a process that ends so many times without a good run in between.
const MAX_FAILURES: u32 = 10;
const GOOD_RUN: Duration = Duration::from_secs(60);

pub struct Process {
    pub name: &'static str,
    pub child: Child,
    started: Instant,
    failures: u32,
}

impl Process {
    /// Takes the result of a builder's `start`.
    pub fn new(name: &'static str, child: Result<Child, impl Display>) -> Result<Self> {
        Ok(Self {
            name,
            child: child.map_err(|error| Error::start(name, error))?,
            started: Instant::now(),
            failures: 0,
        })
    }

    /// An error means that a restart is of no use.
    pub fn count_failure(&mut self, status: ExitStatus) -> Result<()> {
        if self.started.elapsed() > GOOD_RUN {
            self.failures = 0;
        }
        self.failures += 1;
        match (status, self.failures) {
            (ExitStatus::Exited(UNUSABLE_LOG), _) => Err(Error::UnusableLog),
            (_, MAX_FAILURES) => Err(Error::KeepsFailing(self.name, MAX_FAILURES, status)),
            _ => Ok(()),
        }
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.started = Instant::now();
        (self.child.restart().await).map_err(|error| Error::start(self.name, error))
    }
}

//! Counts that children keep in shared memory, so that they outlast a kill.

use super::Counts;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use futures_util::FutureExt;
use rel4::ipc::{SharedMapping, SharedMemory};
use rel4::process::{Builder, Child};
use rel4::time::{self, Duration};
use rel4::{Env, Result};

const GRANT: &str = "tally";

pub(super) struct Tally {
    names: &'static [&'static str],
    memory: SharedMemory,
    mapping: SharedMapping,
}

impl Tally {
    pub async fn new(names: &'static [&'static str]) -> Result<Self> {
        Self::map(
            names,
            SharedMemory::new(size_of::<usize>() * names.len()).await?,
        )
        .await
    }

    /// The parent's, which has the same names.
    pub async fn granted(names: &'static [&'static str]) -> Result<Self> {
        Self::map(names, Env::get().granted_memory(GRANT).await?).await
    }

    async fn map(names: &'static [&'static str], memory: SharedMemory) -> Result<Self> {
        Ok(Self {
            names,
            mapping: memory.map().await?,
            memory,
        })
    }

    pub fn grant(&self, child: Builder) -> Builder {
        child.grant_memory(GRANT, &self.memory)
    }

    fn word(&self, name: &str) -> &AtomicUsize {
        let position = self.names.iter().position(|own| *own == name);
        &self.mapping.words().expect("it is writable")[position.expect("the name is known")]
    }

    pub fn add(&self, name: &str) {
        self.word(name).fetch_add(1, Relaxed);
    }

    /// Adds counts that have its names.
    pub fn merge(&self, counts: &Counts) {
        for (name, &count) in &counts.0 {
            self.word(name).fetch_add(count as usize, Relaxed);
        }
    }

    pub fn of(&self, name: &str) -> u64 {
        self.word(name).load(Relaxed) as u64
    }

    /// Waits until a count has reached `least`. None of the children may end meanwhile.
    pub async fn until(&self, name: &str, least: u64, children: &mut [Child]) {
        while self.of(name) < least {
            for child in &mut *children {
                assert_eq!(child.wait().now_or_never(), None, "a child has ended");
            }
            // It wakes only this thread, so it hides no lost wake-up in a child.
            time::sleep(Duration::from_micros(500)).await;
        }
    }

    pub fn counts(&self) -> Counts {
        Counts(
            self.names
                .iter()
                .map(|&name| (name, self.of(name)))
                .collect(),
        )
    }
}

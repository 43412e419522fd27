//! Changes of every kind at once, for a power cut to interrupt. It goes on from what an earlier run has left.
//!
//! After each sync it reports `synced NAME NUMBER;`, on the console and then in a file. The number is
//! the length of a log, or the version of a value.

use crate::pattern::{pattern, version};
use alloc::format;
use fastrand::Rng;
use futures_util::future::{try_join_all, try_join3};
use rel4_fs::{Dir, Error, File, OpenOptions, Result};

struct Workload<'a> {
    dir: &'a Dir,
    reports: File,
    seed: u64,
    rounds: u64,
}

pub async fn run(dir: &Dir, seed: u64, rounds: u64) -> Result<()> {
    let reports = (dir.open_with("reports", OpenOptions::new().append(true).create(true))).await?;
    let workload = Workload {
        dir,
        reports,
        seed,
        rounds,
    };
    let logs = try_join_all((0..2).map(|index| workload.append(index)));
    let values = try_join_all((0..2).map(|index| workload.replace(index)));
    try_join3(logs, values, workload.churn()).await.map(drop)
}

impl Workload<'_> {
    async fn report(&self, name: &str, number: u64) -> Result<()> {
        let line = format!("synced {name} {number};\n");
        rel4::print!("{line}");
        self.reports.write_all_at(line.as_bytes(), 0).await
    }

    async fn append(&self, index: u64) -> Result<()> {
        let (name, mut random) = (format!("log{index}"), Rng::with_seed(self.seed + index));
        let mut log = (self
            .dir
            .open_with(&name, OpenOptions::new().append(true).create(true)))
        .await?;
        let mut length = log.metadata().await?.len();
        for _ in 0..self.rounds {
            for _ in 0..random.u8(1..4) {
                let most = 1 << random.u8(4..16);
                let end = length + random.u64(1..most);
                log.write_all(&pattern(index, length..end)).await?;
                length = end;
            }
            log.sync_all().await?;
            self.report(&name, length).await?;
        }
        Ok(())
    }

    async fn replace(&self, index: u64) -> Result<()> {
        let (name, temporary) = (format!("value{index}"), format!("new{index}"));
        let mut number = match self.dir.read(&name).await {
            Err(Error::NotFound) => 0,
            bytes => u64::from_le_bytes(*bytes?.first_chunk().expect("a value is whole")),
        };
        for _ in 0..self.rounds {
            // The first one frees blocks just before the second one needs some.
            for _ in 0..2 {
                number += 1;
                self.dir.write(&temporary, version(number)).await?;
                self.dir.rename(&temporary, &name).await?;
            }
            self.dir.sync_all().await?;
            self.report(&name, number).await?;
        }
        Ok(())
    }

    /// Never syncs. Only `e2fsck` looks at what it leaves.
    async fn churn(&self) -> Result<()> {
        let mut random = Rng::with_seed(self.seed);
        for round in 0..self.rounds.div_ceil(2) {
            let name = format!("churn{}", round % 3);
            if self.dir.try_exists(&name).await? {
                self.dir.remove_dir_all(&name).await?;
            }
            self.dir.create_dir_all(format!("{name}/a/b")).await?;
            let dir = self.dir.open_dir(&name).await?;
            // Long names, with blocks of their own in between, so that the directory gets a tree of extents.
            for index in 0..if round % 4 == 0 { 70 } else { 5 } {
                let name = format!("a/{index:0250}");
                dir.symlink("t".repeat(random.usize(50..200)), &name)
                    .await?;
                if random.bool() {
                    dir.rename(&name, format!("{name}r")).await?;
                }
            }
            // Enough pieces for a tree of extents.
            let sparse = dir.create("sparse").await?;
            for _ in 0..random.u8(..10) {
                sparse
                    .write_all_at(&[1; 5000], random.u64(..1 << 24))
                    .await?;
            }
            sparse.set_len(random.u64(..1 << 24)).await?;
            dir.hard_link("sparse", "a/b/link").await?;
            dir.rename("a/b", "b").await?;
            let mut removed = dir.create("removed").await?;
            dir.remove_file("removed").await?;
            removed.write_all(&[2; 20_000]).await?;
        }
        Ok(())
    }
}

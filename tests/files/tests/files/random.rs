//! The two file systems share no code below the paths, so each is a check of the other.

use crate::pattern::pattern;
use crate::{in_ram, names, on_disk};
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use fastrand::Rng;
use rel4_fs::{Dir, File, OpenOptions, Result};

fn path(random: &mut Rng) -> String {
    let names = (0..random.usize(1..3) + random.usize(..5) / 4)
        .map(|_| ["a", "b", "c", "d"][random.usize(..4)]);
    Vec::from_iter(names).join("/")
}

fn digest(bytes: &[u8]) -> (usize, u64) {
    let words = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_le_bytes(word));
    (
        bytes.len(),
        words.fold(0, |sum, word| sum.rotate_left(1) ^ word),
    )
}

async fn step(dir: &Dir, files: &mut [Option<File>], random: &mut Rng) -> Result<String> {
    let (first, second) = (path(random), path(random));
    let slot = &mut files[random.usize(..files.len())];
    let (offset, length) = (
        random.u64(..150_000),
        random.u64(..40_000) >> random.u8(..8),
    );
    let detail = match (random.u8(..20), &*slot) {
        (0 | 1, _) => format!("{:?}", dir.create_dir(&first).await?),
        (2, _) => format!("{:?}", dir.remove_file(&first).await?),
        (3, _) => format!("{:?}", dir.remove_dir(&first).await?),
        // With two faults at once, either error is right.
        (4 | 5, _) => format!("{}", dir.rename(&first, &second).await.is_ok()),
        (6, _) => format!("{:?}", dir.hard_link(&first, &second).await?),
        (7, _) if length < 200 => format!("{:?}", dir.symlink(&first, &second).await?),
        (7, _) => format!("{:?}", names(dir, &first).await?),
        (8, _) => format!("{:?}", digest(&dir.read(&first).await?)),
        (9, _) | (_, None) => {
            let mut options = OpenOptions::new();
            options
                .read(true)
                .write(true)
                .create(true)
                .truncate(length < 200);
            format!(
                "{:?}",
                slot.replace(dir.open_with(&first, &options).await?)
                    .is_some()
            )
        }
        (10, Some(file)) => format!("{:?}", file.set_len(offset).await?),
        (11, Some(file)) => format!("{:?}", file.sync_all().await?),
        (12, Some(file)) => format!(
            "{:?}",
            file.metadata().await.map(|own| (own.len(), own.nlink()))?
        ),
        (13..=16, Some(file)) => format!(
            "{:?}",
            file.write_all_at(&pattern(length, 0..length), offset)
                .await?
        ),
        (_, Some(file)) => {
            let mut bytes = vec![0; length as usize + 20_000];
            let count = file.read_at(&mut bytes, offset).await?;
            format!("{:?}", digest(&bytes[..count]))
        }
    };
    Ok(format!("{first} {second}: {detail}"))
}

async fn compare(seed: u64, steps: usize) -> Result<()> {
    let script = async |dir: &Dir| {
        let (mut random, mut files) = (Rng::with_seed(seed), [const { None }; 4]);
        let mut outcomes = Vec::new();
        for _ in 0..steps {
            outcomes.push(step(dir, &mut files, &mut random).await);
        }
        Ok(outcomes)
    };
    let (ram, disk) = (in_ram(script).await?, on_disk(script).await?);
    for (step, (ram, disk)) in ram.iter().zip(&disk).enumerate() {
        assert_eq!(ram, disk, "step {step} of seed {seed}");
    }
    assert!(ram.iter().filter(|outcome| outcome.is_ok()).count() > steps / 2);
    Ok(())
}

#[rel4::test]
async fn random_operations_have_the_same_outcomes_in_ram_and_on_the_disk() -> Result<()> {
    compare(1, 600).await
}

mod slow {
    #[rel4::test]
    async fn also_with_other_seeds() -> rel4_fs::Result<()> {
        super::compare(2, 1000).await?;
        super::compare(3, 1000).await
    }
}

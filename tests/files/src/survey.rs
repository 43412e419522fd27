//! Reads and changes a disk that the host has prepared, and prints each outcome.

use crate::pattern::pattern;
use alloc::vec::Vec;
use alloc::{format, vec};
use rel4::println;
use rel4_fs::{Dir, FileType, OpenOptions, Result};

/// A damaged disk can have a directory within itself.
const MAX_DEPTH: usize = 8;

/// Prints a line for each file: its path, and its contents' length and sum, or what else it is.
pub async fn print(dir: &Dir) -> Result<()> {
    let mut unlisted = vec![(Vec::new(), 0)];
    while let Some((parent, depth)) = unlisted.pop() {
        let listing = async {
            let mut entries = dir.read_dir([&parent[..], b"/"].concat()).await?;
            while let Some(entry) = entries.next_entry().await? {
                let path = [&parent[..], entry.file_name_bytes()].join(&b'/');
                let sum = |bytes: Vec<u8>| {
                    (
                        bytes.len(),
                        bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>(),
                    )
                };
                let shown = path.escape_ascii();
                match entry.file_type() {
                    FileType::Dir if depth < MAX_DEPTH => unlisted.push((path, depth + 1)),
                    FileType::Symlink => println!("{shown} -> {:?}", dir.read_link(&path).await),
                    _ => println!("{shown}: {:?}", dir.read(&path).await.map(sum)),
                }
            }
            Result::<()>::Ok(())
        };
        if let Err(error) = listing.await {
            println!("{}: {error:?}", parent.escape_ascii());
        }
    }
    Ok(())
}

pub async fn change(dir: &Dir) {
    let write = async {
        dir.create_dir("made").await?;
        for index in 0..40 {
            dir.write(format!("made/{index:0200}"), "small").await?;
        }
        dir.write("made/large", pattern(1, 0..300_000)).await?;
        dir.symlink("large", "made/link").await
    };
    println!("write: {:?}", write.await);
    let gap = async {
        let file = dir.open_with("gap", OpenOptions::new().write(true)).await?;
        file.write_all_at(&[3], 3).await?;
        dir.read("gap").await
    };
    println!("gap: {:?}", gap.await);
    println!("sync: {:?}", dir.sync_all().await);
    println!("remove: {:?}", dir.remove_dir_all("many").await);
    println!("read: {:?}", dir.read_to_string("small").await);
}

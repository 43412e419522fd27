//! Files, on the disk and in RAM. Each test has a new server, and leaves the disk empty for the next.
#![no_std]
#![no_main]

extern crate alloc;

#[cfg(target_arch = "riscv64")]
#[path = "../../../src/code.rs"]
mod code;
mod contents;
mod failures;
#[cfg(target_arch = "riscv64")]
mod linux;
mod names;
mod nodes;
#[path = "../../src/pattern.rs"]
mod pattern;
mod processes;
mod random;
#[path = "../../src/special.rs"]
mod special;
mod virtio;

use alloc::string::String;
use alloc::vec::Vec;
use rel4::Env;
use rel4::process::{self, Child};
use rel4_fs::{Dir, Result, SERVICE, block, server};

const RAM_BYTES: usize = 12 << 20;

fn builder() -> server::Builder {
    server::Builder::new("file-server").core(Env::get().cores() - 1)
}

fn peer(job: &str) -> process::Builder {
    process::Builder::new("files-peer").arg(job).uses(SERVICE)
}

async fn driver() -> Result<Child> {
    block::Builder::new("block-driver").start().await
}

async fn names(dir: &Dir, path: &str) -> Result<Vec<String>> {
    let (mut entries, mut names) = (dir.read_dir(path).await?, Vec::new());
    while let Some(entry) = entries.next_entry().await? {
        names.push(entry.file_name().into());
    }
    names.sort();
    Ok(names)
}

/// Removes all but `lost+found`, and shuts down.
async fn clean_up(top: &Dir) -> Result<()> {
    for name in names(top, "/").await? {
        match top.symlink_metadata(&name).await?.is_dir() {
            _ if name == "lost+found" => {}
            true => top.remove_dir_all(name).await?,
            false => top.remove_file(name).await?,
        }
    }
    top.shut_down().await
}

/// Runs `test` in an empty directory.
async fn with_server<T>(
    server: server::Builder,
    test: impl AsyncFn(&Dir) -> Result<T>,
) -> Result<T> {
    let _server = server.start().await?;
    let top = Dir::connect().await?;
    top.create_dir("test").await?;
    let outcome = test(&top.open_dir("test").await?).await?;
    clean_up(&top).await?;
    Ok(outcome)
}

async fn on_disk<T>(test: impl AsyncFn(&Dir) -> Result<T>) -> Result<T> {
    let _driver = driver().await?;
    // So small that the tests' files do not fit.
    with_server(builder().cache(1 << 20), test).await
}

async fn in_ram<T>(test: impl AsyncFn(&Dir) -> Result<T>) -> Result<T> {
    with_server(builder().ram(RAM_BYTES), test).await
}

async fn on_both(test: impl AsyncFn(&Dir) -> Result<()>) -> Result<()> {
    in_ram(&test).await?;
    on_disk(&test).await
}

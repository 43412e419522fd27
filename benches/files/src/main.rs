//! Measures each workload on the disk, at each depth. `./x bench files` drives it.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec;
use core::cell::Cell;
use futures_util::future::try_join_all;
use rel4::time::Instant;
use rel4::{Env, println};
use rel4_bench_plan::Sample;
use rel4_bench_plan::files::{DEPTHS, Workload};
use rel4_fs::{Dir, File, OpenOptions, Result, block, server};

/// Three times the cache.
const FILE_BYTES: u64 = 48 << 20;
/// The part that is read from the cache.
const CACHED_BYTES: u64 = 4 << 20;
/// Each block starts with its own offset, which every read checks.
const BLOCK: usize = 4096;
/// A prime, so that its multiples visit every block once, far from the last one.
const STRIDE: u64 = 7919;

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let last_core = env.cores() - 1;
    let _driver = block::Builder::new("block-driver")
        .core(last_core)
        .start()
        .await?;
    let mut server = server::Builder::new("file-server")
        .core(last_core)
        .start()
        .await?;
    for depth in DEPTHS {
        for workload in Workload::ALL {
            let dir = Dir::connect().await?;
            let mut options = OpenOptions::new();
            options.read(true).write(true).create(true);
            let file = dir.open_with(alloc::format!("{depth}"), &options).await?;
            if workload == Workload::CachedRead {
                repeat(&file, workload, depth, CACHED_BYTES / BLOCK as u64).await?;
            }
            let sample = measure(&file, workload, depth).await?;
            println!(
                "{}",
                serde_json::to_string(&(workload, depth, sample)).expect("it is plain")
            );
            // So that the next workload starts with an empty cache.
            dir.shut_down().await?;
            server.restart().await?;
        }
    }
    Ok(())
}

async fn measure(file: &File, workload: Workload, depth: usize) -> Result<Sample> {
    let operations = match workload {
        Workload::SequentialWrite | Workload::SequentialRead => {
            FILE_BYTES / workload.bytes() as u64
        }
        Workload::CachedRead => 8000,
        Workload::RandomRead | Workload::RandomWrite => 2000,
        Workload::SyncedWrite => 320,
    };
    let (start, entries) = (Instant::now(), rel4::stats().kernel_entries);
    repeat(file, workload, depth, operations).await?;
    file.sync_all().await?;
    Ok(Sample {
        operations,
        nanos: start.elapsed().as_nanos() as u64,
        kernel_entries: rel4::stats().kernel_entries - entries,
        ..Sample::default()
    })
}

/// Makes that many operations, with `depth` of them in flight.
async fn repeat(file: &File, workload: Workload, depth: usize, operations: u64) -> Result<()> {
    let started = Cell::new(0);
    let one_after_another = async || {
        let mut bytes = vec![1; workload.bytes()];
        while started.get() < operations {
            operate(
                file,
                workload,
                started.replace(started.get() + 1),
                &mut bytes,
            )
            .await?;
        }
        Ok(())
    };
    try_join_all((0..depth).map(|_| one_after_another()))
        .await
        .map(drop)
}

async fn operate(file: &File, workload: Workload, index: u64, bytes: &mut [u8]) -> Result<()> {
    let length = bytes.len() as u64;
    let offset = match workload {
        Workload::SequentialWrite | Workload::SequentialRead => index * length,
        Workload::CachedRead => index * STRIDE * length % CACHED_BYTES,
        _ => index * STRIDE * length % FILE_BYTES,
    };
    let marks = (offset..).step_by(BLOCK).map(u64::to_le_bytes);
    if matches!(
        workload,
        Workload::SequentialRead | Workload::RandomRead | Workload::CachedRead
    ) {
        file.read_exact_at(bytes, offset).await?;
        assert!(
            bytes
                .chunks(BLOCK)
                .zip(marks)
                .all(|(block, mark)| block.starts_with(&mark))
        );
        return Ok(());
    }
    for (block, mark) in bytes.chunks_mut(BLOCK).zip(marks) {
        block[..mark.len()].copy_from_slice(&mark);
    }
    file.write_all_at(bytes, offset).await?;
    match workload {
        Workload::SyncedWrite => file.sync_all().await,
        _ => Ok(()),
    }
}

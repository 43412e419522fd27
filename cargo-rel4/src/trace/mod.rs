//! The setting `trace`: a timeline of tasks, calls and syscalls.
//!
//! The kernel keeps the events in its own memory. The machine's RAM is a file, so they can be read
//! however the run has ended.

mod json;
mod threads;
mod timeline;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rel4_sys::tool::trace::{CAPACITY, Event, Ring, SYMBOL};
use tempfile::{NamedTempFile, TempPath};
use zerocopy::{FromZeros, IntoBytes};

use crate::qemu::RAM_ADDRESS;
use crate::recording::Recording;
use crate::system::System;

/// Returns the file for QEMU to keep the RAM in.
pub fn prepare(path: &Path, system: &System) -> Result<(TempPath, Recording)> {
    let size = size_of::<Ring>() + CAPACITY * size_of::<Event>();
    let place = system.kernel.physical_place(SYMBOL);
    let place = place.filter(|&(_, own_size)| own_size == size as u64);
    let offset = place.and_then(|(address, _)| address.checked_sub(RAM_ADDRESS));
    let offset = offset.with_context(|| {
        format!(
            "the kernel {} was not built with its feature `trace`: \
             leave out --kernel to have the right one built",
            system.kernel.path.display()
        )
    })?;
    let ram = NamedTempFile::with_prefix("rel4-ram-").context("cannot create a temporary file")?;
    let (ram, ram_path) = ram.into_parts();
    let recording = Recording::new("trace", path, move |out| {
        let (ring, events) = read(&ram, offset).context("the kernel has recorded nothing")?;
        timeline::write(&events, ring.ticks_per_second, out)?;
        Ok(match (events.len() as u64, ring.count) {
            (kept, all) if kept == all => format!("{all} events"),
            (kept, all) => format!("the last {kept} of {all} events"),
        })
    })?;
    Ok((ram_path, recording))
}

/// The events, the oldest first.
fn read(ram: &File, offset: u64) -> Result<(Ring, Vec<Event>)> {
    let mut ring = Ring::new_zeroed();
    ram.read_exact_at(ring.as_mut_bytes(), offset)?;
    ensure!(ring.ticks_per_second != 0, "it has not started");
    let count = usize::try_from(ring.count)?;
    let mut events = vec![Event::new_zeroed(); count.min(CAPACITY)];
    ram.read_exact_at(events.as_mut_bytes(), offset + size_of::<Ring>() as u64)?;
    if count >= CAPACITY {
        events.rotate_left(count % CAPACITY);
        // The machine may have ended while the kernel was overwriting it.
        events.remove(0);
    }
    Ok((ring, events))
}

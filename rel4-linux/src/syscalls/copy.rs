//! Copying from one file to another, within the server.

use super::Caller;
use super::io::{offset_of, write_file};
use crate::abi::*;
use crate::base::budget;
use crate::file::{File, Kind, regular};
use crate::memory::buffers::Buffers;
use alloc::rc::Rc;

/// One side of a copy: a file, and the address of its offset or 0.
struct Side(Rc<File>, usize);

async fn copy(task: Caller<'_>, from: Side, to: Side, count: usize) -> Result {
    const STEP: usize = 64 << 10;
    ensure(from.0.can_read() && to.0.can_write(), EBADF)?;
    ensure(
        matches!(from.0.kind, Kind::Regular) && !to.0.has_flag(O_APPEND),
        EINVAL,
    )?;
    let given = |side: &Side| (task.user.read_optional(side.1)?).map_or(Ok(None), offset_of);
    let (source, target) = (given(&from)?, given(&to)?);
    let start = source.unwrap_or(from.0.position.get());
    let (mut done, count) = (0, count.min(MAX_TRANSFER));
    let outcome = async {
        while done < count && !task.is_killed.get() {
            // It holds the bytes while it waits for room.
            let step = if budget::has_heap(|| true) {
                STEP
            } else {
                PAGE_SIZE
            };
            let mut bytes =
                regular::read_at(&from.0.inode, start + done as u64, step.min(count - done))
                    .await?;
            let (length, offset) = (bytes.len(), target.map(|target| target + done as u64));
            let written = write_file(task, &to.0, Buffers::in_server(&mut bytes), offset).await?;
            done += written;
            if written < length || length == 0 {
                break;
            }
            rel4::task::consume_budget().await;
        }
        Ok(())
    };
    outcome
        .await
        .or_else(|error: Errno| ensure(done != 0, error))?;
    match source {
        Some(_) => task.user.write(from.1, &(start + done as u64))?,
        None => from.0.position.set(start + done as u64),
    }
    task.user
        .write_optional(to.1, &(target.unwrap_or(0) + done as u64))?;
    Ok(done)
}

pub async fn sendfile(
    task: Caller<'_>,
    to: usize,
    from: usize,
    offset: usize,
    count: usize,
) -> Result {
    copy(
        task,
        Side(task.file(from)?, offset),
        Side(task.file(to)?, 0),
        count,
    )
    .await
}

pub async fn copy_file_range(
    task: Caller<'_>,
    from: usize,
    from_offset: usize,
    to: usize,
    to_offset: usize,
    count: usize,
    flags: u32,
) -> Result {
    let (from, to) = (task.file(from)?, task.file(to)?);
    ensure(flags == 0 && matches!(to.kind, Kind::Regular), EINVAL)?;
    ensure(!to.has_flag(O_APPEND), EBADF)?;
    // A copy within a file could read what it has written.
    ensure(!Rc::ptr_eq(&from.inode, &to.inode), EINVAL)?;
    copy(task, Side(from, from_offset), Side(to, to_offset), count).await
}

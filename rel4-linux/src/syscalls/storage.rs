//! Reserving room for files, syncing them, and advice about their cache.

use super::Caller;
use super::attributes::resize;
use super::io::check_size_limit;
use crate::abi::*;
use crate::file::{Kind, regular};
use crate::fs::inode::Inode;
use crate::fs::{mounts, writeback};
use crate::memory::buffers::Buffers;
use alloc::rc::Rc;
use core::cell::Cell;

/// Only the plain mode. It writes zeros past the file's end, so the holes before that stay holes.
pub async fn fallocate(
    task: Caller<'_>,
    number: usize,
    mode: u32,
    offset: i64,
    length: i64,
) -> Result<()> {
    let file = task.file(number)?;
    ensure(offset >= 0 && length > 0, EINVAL)?;
    ensure(file.can_write(), EBADF)?;
    ensure(
        matches!(file.kind, Kind::Regular),
        if file.inode.kind() == S_IFIFO {
            ESPIPE
        } else {
            ENODEV
        },
    )?;
    ensure(mode == 0, EOPNOTSUPP)?;
    let (end, mut zeros) = (
        offset.checked_add(length).ok_or(EFBIG)? as u64,
        alloc::vec![0; 4 * PAGE_SIZE],
    );
    if file.inode.size.get() < offset as u64 {
        resize(task, &file.inode, offset as u64).await?;
    }
    while let rest @ 1.. = end.saturating_sub(file.inode.size.get()) {
        ensure(!task.is_killed.get(), RESTART)?;
        check_size_limit(task, end)?;
        let mut buffers = Buffers::in_server(&mut zeros);
        buffers.limit(rest as usize);
        regular::write(&file.inode, &Cell::new(0), true, &mut buffers).await?;
        rel4::task::consume_budget().await;
    }
    Ok(())
}

pub async fn fsync(task: Caller<'_>, number: usize) -> Result<()> {
    let file = task.file(number)?;
    ensure(file.stream().is_none(), EINVAL)?;
    file.inode.sync().await
}

async fn sync_volumes(roots: &[Rc<Inode>]) -> Result<()> {
    let error = writeback::flush_all(true).await;
    for disk in roots.iter().filter_map(|root| root.volume.disk.as_ref()) {
        disk.dir.sync_all().await?;
    }
    error.map_or(Ok(()), Err)
}

pub async fn syncfs(task: Caller<'_>, number: usize) -> Result<()> {
    sync_volumes(core::slice::from_ref(&task.file(number)?.inode)).await
}

pub async fn sync(_: Caller<'_>) -> Result<()> {
    sync_volumes(&mounts::roots()).await.or(Ok(()))
}

pub async fn sync_file_range(task: Caller<'_>, number: usize) -> Result<()> {
    let file = task.file(number)?;
    ensure(file.stream().is_none(), ESPIPE)?;
    file.inode.flush(true).await;
    Ok(())
}

pub fn fadvise(task: Caller, number: usize, _offset: u64, length: i64, advice: u32) -> Result<()> {
    let file = task.file(number)?;
    ensure(file.inode.kind() != S_IFIFO, ESPIPE)?;
    ensure(length >= 0 && advice <= POSIX_FADV_NOREUSE, EINVAL)?;
    if advice == POSIX_FADV_DONTNEED && matches!(file.kind, Kind::Regular) {
        file.inode.drop_clean_pages(usize::MAX);
    }
    Ok(())
}

/// It is only advice.
pub fn readahead(task: Caller, number: usize) -> Result<()> {
    let file = task.file(number)?;
    ensure(file.can_read(), EBADF)?;
    ensure(matches!(file.kind, Kind::Regular), EINVAL)
}

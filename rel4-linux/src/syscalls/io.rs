//! Reading, writing, seeking and listing.

use super::Caller;
use crate::abi::*;
use crate::base::{budget, clock};
use crate::file::{File, Kind, READABLE, Stream, WRITABLE, regular};
use crate::fs::inode::Content;
use crate::memory::buffers::Buffers;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use zerocopy::IntoBytes;

/// How a read or a write of a stream goes on.
#[derive(Clone, Copy)]
pub struct TransferMode {
    pub is_write: bool,
    pub may_wait: bool,
    /// Whether it goes on until the buffers are used up.
    pub is_whole: bool,
    /// Whether `EPIPE` comes with SIGPIPE.
    pub signals: bool,
}

/// Repeats `attempt` for as long as the mode asks, and returns the count of bytes.
pub async fn transfer(
    task: Caller<'_>,
    stream: &dyn Stream,
    mode: TransferMode,
    buffers: &mut Buffers<'_>,
    mut attempt: impl FnMut(&mut Buffers) -> Result<()>,
) -> Result {
    let mut waiting = None;
    loop {
        let before = buffers.done();
        let step = match attempt(buffers) {
            Ok(()) if !mode.is_whole || buffers.left() == 0 || buffers.done() == before => {
                return Ok(buffers.done());
            }
            Ok(()) | Err(PAGE_NEEDED) => {
                rel4::task::consume_budget().await;
                (buffers.catch_up().await).and(ensure(!task.is_killed.get(), RESTART))
            }
            Err(EAGAIN)
                if mode.may_wait
                    && let Some(queue) = stream.queue() =>
            {
                let events = if mode.is_write { WRITABLE } else { READABLE };
                let (_, deadline) = waiting.get_or_insert_with(|| {
                    (
                        task.watch(queue, events),
                        stream.time_limit(mode.is_write).map(clock::after),
                    )
                });
                match task.wait(*deadline).await {
                    Err(ETIMEDOUT) => return buffers.count_or(stream.timed_out()),
                    Err(RESTART) if deadline.is_some() => Err(INTERRUPTED),
                    outcome => outcome,
                }
            }
            Err(EPIPE) if mode.signals => {
                task.raise(SIGPIPE);
                Err(EPIPE)
            }
            error => error,
        };
        if step.is_err() {
            return buffers.count_or(step);
        }
    }
}

fn mode(file: &File, is_write: bool, is_whole: bool) -> TransferMode {
    TransferMode {
        is_write,
        may_wait: !file.has_flag(O_NONBLOCK),
        is_whole,
        signals: is_write,
    }
}

#[inline(always)]
fn read_stream(
    task: Caller,
    file: &File,
    stream: &dyn Stream,
    buffers: &mut Buffers,
) -> impl Future<Output = Result> {
    let mode = mode(file, false, stream.is_endless());
    transfer(task, stream, mode, buffers, |buffers| stream.read(buffers))
}

#[inline(always)]
fn write_stream(
    task: Caller,
    file: &File,
    stream: &dyn Stream,
    buffers: &mut Buffers,
) -> impl Future<Output = Result> {
    let mode = mode(file, true, true);
    transfer(task, stream, mode, buffers, |buffers| stream.write(buffers))
}

fn read_text(
    task: Caller,
    file: &File,
    text: &RefCell<Option<Vec<u8>>>,
    position: &Cell<u64>,
    buffers: &mut Buffers,
) -> Result {
    if let (Content::Generated(generator), true) = (
        &file.inode.content,
        position.get() == 0 || text.borrow().is_none(),
    ) {
        let new = generator.read(task.process.id)?.text;
        ensure(budget::has_heap(|| new.len() > PAGE_SIZE), ENOMEM)?;
        text.replace(Some(new));
    }
    let text = text.borrow();
    let outcome = buffers.put(
        text.as_ref()
            .and_then(|text| text.get(position.get() as usize..))
            .unwrap_or_default(),
    );
    position.update(|position| position + buffers.done() as u64);
    buffers.count_or(outcome)
}

/// At `offset`, or else at the file's position.
pub async fn read_file(
    task: Caller<'_>,
    file: &File,
    mut buffers: Buffers<'_>,
    offset: Option<u64>,
) -> Result {
    ensure(file.can_read(), EBADF)?;
    let own = Cell::new(offset.unwrap_or(0));
    let position = offset.map_or(&file.position, |_| &own);
    match &file.kind {
        Kind::Regular => {
            let outcome = regular::read(&file.inode, position, &mut buffers).await;
            buffers.count_or(outcome)
        }
        Kind::Stream(stream) if offset.is_none() || stream.is_endless() => {
            read_stream(task, file, &**stream, &mut buffers).await
        }
        Kind::Stream(_) => Err(ESPIPE),
        Kind::Text(text) => read_text(task, file, text, position, &mut buffers),
        Kind::Directory(_) | Kind::Path => Err(EISDIR),
    }
}

/// Checks that a file may grow to `size`.
pub fn check_size_limit(task: Caller, size: u64) -> Result<()> {
    ensure(size <= task.process.limit(RLIMIT_FSIZE) as u64, EFBIG)
        .inspect_err(|_| task.raise(SIGXFSZ))
}

pub async fn write_file(
    task: Caller<'_>,
    file: &File,
    mut buffers: Buffers<'_>,
    offset: Option<u64>,
) -> Result {
    ensure(file.can_write(), EBADF)?;
    let own = Cell::new(offset.unwrap_or(0));
    let position = offset.map_or(&file.position, |_| &own);
    match &file.kind {
        Kind::Regular if buffers.left() == 0 => Ok(0),
        Kind::Regular => {
            let (inode, appends) = (&file.inode, file.has_flag(O_APPEND));
            let start = if appends {
                inode.size.get()
            } else {
                position.get()
            };
            check_size_limit(task, start.saturating_add(1))?;
            buffers.limit(task.process.limit(RLIMIT_FSIZE) - start as usize);
            if inode.mode.get() & (S_ISUID | S_ISGID) != 0 {
                Box::pin(super::attributes::drop_privileges(task, inode)).await?;
            }
            let outcome = regular::write(inode, position, appends, &mut buffers).await;
            if file.has_flag(O_DSYNC) {
                Box::pin(inode.sync()).await?;
            }
            buffers.count_or(outcome)
        }
        Kind::Stream(stream) if offset.is_none() || stream.is_endless() => {
            write_stream(task, file, &**stream, &mut buffers).await
        }
        Kind::Stream(_) => Err(ESPIPE),
        _ => Err(EINVAL),
    }
}

pub fn offset_of(offset: i64) -> Result<Option<u64>> {
    u64::try_from(offset).map(Some).map_err(|_| EINVAL)
}

/// For `preadv2` and `pwritev2`, of whose flags none is supported.
fn offset_or_position(offset: i64, flags: u32) -> Result<Option<u64>> {
    ensure(flags == 0, EOPNOTSUPP)?;
    if offset == -1 {
        Ok(None)
    } else {
        offset_of(offset)
    }
}

pub async fn read(task: Caller<'_>, number: usize, address: usize, length: usize) -> Result {
    let (file, mut buffers) = (task.file(number)?, task.buffer(address, length));
    // A stream often waits, and each future between it and the task is then polled twice.
    match file.stream().filter(|_| file.can_read()) {
        Some(stream) => read_stream(task, &file, &**stream, &mut buffers).await,
        None => read_file(task, &file, buffers, None).await,
    }
}

pub async fn write(task: Caller<'_>, number: usize, address: usize, length: usize) -> Result {
    let (file, mut buffers) = (task.file(number)?, task.buffer(address, length));
    match file.stream().filter(|_| file.can_write()) {
        Some(stream) => write_stream(task, &file, &**stream, &mut buffers).await,
        None => write_file(task, &file, buffers, None).await,
    }
}

pub async fn pread(
    task: Caller<'_>,
    number: usize,
    address: usize,
    length: usize,
    offset: i64,
) -> Result {
    read_file(
        task,
        &*task.file(number)?,
        task.buffer(address, length),
        offset_of(offset)?,
    )
    .await
}

pub async fn pwrite(
    task: Caller<'_>,
    number: usize,
    address: usize,
    length: usize,
    offset: i64,
) -> Result {
    write_file(
        task,
        &*task.file(number)?,
        task.buffer(address, length),
        offset_of(offset)?,
    )
    .await
}

pub async fn readv(task: Caller<'_>, number: usize, parts: usize, count: usize) -> Result {
    read_file(
        task,
        &*task.file(number)?,
        task.buffers(parts, count)?,
        None,
    )
    .await
}

pub async fn writev(task: Caller<'_>, number: usize, parts: usize, count: usize) -> Result {
    write_file(
        task,
        &*task.file(number)?,
        task.buffers(parts, count)?,
        None,
    )
    .await
}

pub async fn preadv(
    task: Caller<'_>,
    number: usize,
    parts: usize,
    count: usize,
    offset: i64,
) -> Result {
    read_file(
        task,
        &*task.file(number)?,
        task.buffers(parts, count)?,
        offset_of(offset)?,
    )
    .await
}

pub async fn pwritev(
    task: Caller<'_>,
    number: usize,
    parts: usize,
    count: usize,
    offset: i64,
) -> Result {
    write_file(
        task,
        &*task.file(number)?,
        task.buffers(parts, count)?,
        offset_of(offset)?,
    )
    .await
}

pub async fn preadv2(
    task: Caller<'_>,
    number: usize,
    parts: usize,
    count: usize,
    offset: i64,
    _: usize,
    flags: u32,
) -> Result {
    let offset = offset_or_position(offset, flags)?;
    read_file(
        task,
        &*task.file(number)?,
        task.buffers(parts, count)?,
        offset,
    )
    .await
}

pub async fn pwritev2(
    task: Caller<'_>,
    number: usize,
    parts: usize,
    count: usize,
    offset: i64,
    _: usize,
    flags: u32,
) -> Result {
    let offset = offset_or_position(offset, flags)?;
    write_file(
        task,
        &*task.file(number)?,
        task.buffers(parts, count)?,
        offset,
    )
    .await
}

pub fn lseek(task: Caller, number: usize, offset: i64, whence: u32) -> Result {
    let file = task.file(number)?;
    if let Some(stream) = file.stream() {
        return ensure(stream.is_endless(), ESPIPE).map(|()| 0);
    }
    let size = file.inode.size.get() as i64;
    let position = match whence {
        SEEK_SET => Some(offset),
        SEEK_CUR => offset.checked_add(file.position.get() as i64),
        SEEK_END => offset.checked_add(size),
        // A file system may say that all of a file is data.
        SEEK_DATA | SEEK_HOLE if !(0..size).contains(&offset) => return Err(ENXIO),
        SEEK_DATA => Some(offset),
        SEEK_HOLE => Some(size),
        _ => None,
    };
    file.position
        .set(position.filter(|&position| position >= 0).ok_or(EINVAL)? as u64);
    Ok(file.position.get() as usize)
}

pub async fn getdents(task: Caller<'_>, number: usize, address: usize, room: u32) -> Result {
    const HEADER: usize = 19;
    let file = task.file(number)?;
    let Kind::Directory(listing) = &file.kind else {
        return Err(ENOTDIR);
    };
    if file.position.get() == 0 || listing.borrow().is_empty() {
        ensure(task.may_use_heap(), ENOMEM)?;
        listing.replace(file.inode.list().await?);
    }
    let (mut bytes, mut position) = (Vec::new(), file.position.get());
    for entry in listing.borrow().iter().skip(position as usize) {
        let (start, length) = (
            bytes.len(),
            (HEADER + entry.name.len() + 1).next_multiple_of(8),
        );
        if start + length > (room as usize).min(1 << 18) {
            ensure(start != 0, EINVAL)?;
            break;
        }
        position += 1;
        bytes.extend([entry.number, position].as_bytes());
        bytes.extend((length as u16).as_bytes());
        bytes.push((entry.mode >> 12) as u8);
        bytes.extend(&*entry.name);
        bytes.resize(start + length, 0);
    }
    task.user.write_bytes(address, &bytes)?;
    file.position.set(position);
    Ok(bytes.len())
}

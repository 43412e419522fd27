//! Reading and writing a regular file, through its pages.

use crate::abi::*;
use crate::base::budget;
use crate::fs::cache::{Lookup, MAX_FILE_BYTES, PAGE_BYTES};
use crate::fs::inode::Inode;
use crate::memory::buffers::Buffers;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::Cell;

/// The most that is copied before other threads are served.
const STEP: usize = 1 << 20;

/// What stands in the way of the next bytes.
enum Wait {
    /// The page of this index is on the disk.
    Load(u64),
    /// Nothing, but other threads are to be served first.
    Turn,
}

fn split(position: u64, left: u64) -> (u64, core::ops::Range<usize>) {
    let offset = position % PAGE_BYTES;
    let end = PAGE_BYTES.min(offset + left);
    (position / PAGE_BYTES, offset as usize..end as usize)
}

#[inline]
fn read_step(file: &Inode, position: &Cell<u64>, buffers: &mut Buffers) -> Result<Option<Wait>> {
    let pause = buffers.done() + STEP;
    while buffers.left() != 0 && position.get() < file.size.get() {
        if buffers.done() >= pause || buffers.has_late_writes() {
            return Ok(Some(Wait::Turn));
        }
        let (index, bytes) = split(position.get(), file.size.get() - position.get());
        let page = match file.cache().lookup(index) {
            Lookup::Page(page) => page,
            Lookup::Zeros => budget::zeros(),
            Lookup::OnDisk => return Ok(Some(Wait::Load(index))),
        };
        let before = buffers.done();
        let outcome = buffers.put_page(&page, bytes);
        position.update(|position| position + (buffers.done() - before) as u64);
        outcome?;
    }
    Ok(None)
}

/// Reads from `position`, and moves that.
pub async fn read(file: &Rc<Inode>, position: &Cell<u64>, buffers: &mut Buffers<'_>) -> Result<()> {
    while let Some(wait) = read_step(file, position, buffers)? {
        buffers.catch_up().await?;
        let pages = buffers.left().div_ceil(PAGE_SIZE) as u64 + 1;
        match wait {
            Wait::Load(index) => Box::pin(file.load(index, pages)).await?,
            Wait::Turn => rel4::task::yield_now().await,
        }
    }
    Ok(())
}

/// Up to `length` bytes from `offset`, for the server itself.
pub async fn read_at(file: &Rc<Inode>, offset: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let mut buffers = Buffers::in_server(&mut bytes);
    read(file, &Cell::new(offset), &mut buffers).await?;
    let count = buffers.done();
    bytes.truncate(count);
    Ok(bytes)
}

#[inline]
fn write_step(
    file: &Rc<Inode>,
    position: &Cell<u64>,
    buffers: &mut Buffers,
) -> Result<Option<Wait>> {
    let pause = buffers.done() + STEP;
    while buffers.left() != 0 {
        if buffers.done() >= pause {
            return Ok(Some(Wait::Turn));
        }
        let (index, bytes) = split(position.get(), buffers.left() as u64);
        let (page, is_new) = match file.cache().lookup(index) {
            Lookup::Page(page) => (page, false),
            _ if bytes.len() == PAGE_SIZE => (budget::used_page()?, true),
            Lookup::Zeros => (budget::new_page()?, true),
            Lookup::OnDisk => return Ok(Some(Wait::Load(index))),
        };
        let mut outcome = Ok(());
        let before = buffers.done();
        if is_new {
            // A new page counts only if it is filled. Reading the bytes may also have given the file one.
            buffers.peek_page(&page, bytes.clone())?;
            if let Lookup::Page(_) = file.cache().lookup(index) {
                continue;
            }
            file.insert(index, page)?;
            buffers.skip(bytes.len());
        } else {
            outcome = buffers.take_page(&page, bytes);
        }
        if buffers.done() != before {
            position.update(|position| position + (buffers.done() - before) as u64);
            file.size.update(|size| size.max(position.get()));
            file.mark_dirty(index);
        }
        outcome?;
    }
    Ok(None)
}

/// Writes at `position`, or at the end if it `appends`, and moves the position past the bytes.
pub async fn write(
    file: &Rc<Inode>,
    position: &Cell<u64>,
    appends: bool,
    buffers: &mut Buffers<'_>,
) -> Result<()> {
    let seals = file.cache().seals.get().unwrap_or(0);
    ensure(seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE) == 0, EPERM)?;
    while buffers.left() != 0 {
        let pages = buffers.left().min(STEP).div_ceil(PAGE_SIZE) + 1;
        let has_room = file.has_room_for(pages) || Box::pin(file.make_room(pages)).await?;
        if appends {
            position.set(file.size.get());
        }
        let end = position.get().saturating_add(buffers.left() as u64);
        ensure(end <= MAX_FILE_BYTES, EFBIG)?;
        ensure(seals & F_SEAL_GROW == 0 || end <= file.size.get(), EPERM)?;
        if !has_room || file.cache().is_writing_through.get() {
            Box::pin(write_through(file, position, appends, buffers)).await?;
            continue;
        }
        let step = write_step(file, position, buffers);
        file.touch();
        match step {
            Ok(None) => {}
            Ok(Some(Wait::Load(index))) => Box::pin(file.load(index, 1)).await?,
            Ok(Some(Wait::Turn)) => rel4::task::yield_now().await,
            Err(PAGE_NEEDED) => buffers.catch_up().await?,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Writes some bytes to a disk that is nearly full, so that the caller learns if they do not fit.
async fn write_through(
    file: &Rc<Inode>,
    position: &Cell<u64>,
    appends: bool,
    buffers: &mut Buffers<'_>,
) -> Result<()> {
    let bytes = match buffers.peek(16 * PAGE_SIZE) {
        Err(PAGE_NEEDED) => return buffers.catch_up().await,
        bytes => bytes?,
    };
    file.write_through(position, appends, &bytes).await?;
    buffers.skip(bytes.len());
    file.touch();
    Ok(())
}

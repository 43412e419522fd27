//! Writing dirty pages to the disk.

use super::cache::{DIRTY_PAGES, Lookup, PAGE_BYTES, RUN_PAGES};
use super::inode::{Content, Inode, for_disk};
use crate::abi::*;
use crate::base::budget;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::mem;
use futures_util::{StreamExt, stream};
use rel4::foreign::Page;
use rel4_fs::{Attributes, Node};

/// The calls to the file server that one file has in flight.
const RUNS_AT_ONCE: usize = 4;
/// Dirty pages may take this part of the memory.
const DIRTY_SHARE: usize = 8;
/// Each holds one of the file server's handles.
const MAX_DIRTY_FILES: usize = 512;
/// A page may need blocks for the file's extents too.
const SPARE_DISK_PAGES: usize = 256;

rel4::thread_local! {
    static DIRTY_FILES: RefCell<Vec<Rc<Inode>>> = RefCell::default();
}

/// Pages at consecutive indices.
struct Run {
    first: u64,
    pages: Vec<Page>,
}

impl Inode {
    pub(super) fn list_as_dirty(self: &Rc<Self>) {
        // A removed file goes to the disk only to make room, or for a sync.
        if self.links.get() != 0 && !self.cache().is_listed_dirty.replace(true) {
            DIRTY_FILES.with_borrow_mut(|files| files.push(self.clone()));
        }
    }

    /// For a file that has lost its last name.
    pub(super) fn unlist(self: &Rc<Self>) {
        if matches!(&self.content, Content::File(cache) if cache.is_listed_dirty.take()) {
            DIRTY_FILES.with_borrow_mut(|files| files.retain(|file| !Rc::ptr_eq(file, self)));
        }
    }

    #[inline]
    pub fn mark_dirty(self: &Rc<Self>, index: u64) {
        if let Some(disk) = &self.volume.disk {
            if self.cache().dirty.borrow_mut().insert(index) {
                DIRTY_PAGES.set(DIRTY_PAGES.get() + 1);
                disk.room.update(|room| room.saturating_sub(1));
            }
            self.list_as_dirty();
        }
    }

    /// The same for a page that stays writable in an address space.
    pub fn mark_mapped_dirty(self: &Rc<Self>, index: u64) {
        if self.node.is_some() {
            self.mark_dirty(index);
            self.cache().mapped_dirty.borrow_mut().insert(index);
        }
    }

    /// Whether `pages` more can become dirty before any is written out.
    #[inline]
    pub fn has_room_for(&self, pages: usize) -> bool {
        self.volume.disk.as_ref().is_none_or(|disk| {
            disk.room.get() >= pages
                && !has_many_dirty_pages()
                && DIRTY_FILES.with_borrow(Vec::len) < MAX_DIRTY_FILES
        })
    }

    /// Writes dirty pages out. Returns false if the disk may not have room for `pages` more.
    pub async fn make_room(self: &Rc<Self>, pages: usize) -> Result<bool> {
        let Some(disk) = &self.volume.disk else {
            return Ok(true);
        };
        let is_unknown = disk.room.get() < pages && DIRTY_PAGES.get() == 0;
        if !is_unknown {
            self.flush(false).await;
            flush_all(false).await;
        }
        let free = (disk.dir.space().await?.available / PAGE_BYTES) as usize;
        let promised = DIRTY_PAGES.get() + SPARE_DISK_PAGES + free / 64;
        disk.room.set(free.saturating_sub(promised));
        Ok(disk.room.get() >= pages)
    }

    /// Writes to the disk first, and then to the pages that are cached. It moves `position` past the bytes.
    pub async fn write_through(
        &self,
        position: &Cell<u64>,
        appends: bool,
        mut bytes: &[u8],
    ) -> Result<()> {
        let (cache, node) = (self.cache(), self.node.as_ref().ok_or(ENOSPC)?);
        let _transfer = cache.transfer.lock().await;
        let offset = if appends {
            self.size.get()
        } else {
            position.get()
        };
        cache.is_writing_through.set(true);
        let written = node.write_all_at(bytes, offset).await;
        cache.is_writing_through.set(false);
        written?;
        position.set(offset + bytes.len() as u64);
        let end = offset + bytes.len() as u64;
        cache.disk_size.update(|size| size.max(end));
        self.size.update(|size| size.max(end));
        while !bytes.is_empty() {
            let next = end - bytes.len() as u64;
            let start = (next % PAGE_BYTES) as usize;
            let (part, rest) = bytes.split_at(bytes.len().min(PAGE_SIZE - start));
            if let Lookup::Page(page) = cache.lookup(next / PAGE_BYTES) {
                page.write(start, part);
            }
            bytes = rest;
        }
        Ok(())
    }

    /// Takes the next dirty pages from `start` on, and marks them clean.
    fn take_run(&self, start: &mut u64, with_mapped: bool) -> Option<Run> {
        let cache = self.cache();
        let (mut dirty, mut mapped) = (cache.dirty.borrow_mut(), cache.mapped_dirty.borrow_mut());
        let mut run = None::<Run>;
        while let Some(&index) = dirty.range(*start..).next() {
            let ends = |run: &Run| run.pages.len() as u64 == RUN_PAGES || index != *start;
            if run.as_ref().is_some_and(ends) {
                break;
            }
            *start = index + 1;
            let stays_dirty = mapped.contains(&index) && cache.pages.borrow()[&index].is_shared();
            if stays_dirty && !with_mapped {
                match run {
                    Some(_) => break,
                    None => continue,
                }
            }
            if !stays_dirty {
                mapped.remove(&index);
                dirty.remove(&index);
                DIRTY_PAGES.set(DIRTY_PAGES.get() - 1);
            }
            let Lookup::Page(page) = cache.lookup(index) else {
                unreachable!("a dirty page is cached")
            };
            let run = run.get_or_insert(Run {
                first: index,
                pages: Vec::new(),
            });
            run.pages.push(page);
        }
        run
    }

    /// The run's clones keep its pages cached until the disk has them.
    async fn write_run(&self, node: &Node, run: Run) -> Result<()> {
        let offset = run.first * PAGE_BYTES;
        let length = (self.size.get() - offset).min(run.pages.len() as u64 * PAGE_BYTES);
        let mut bytes = vec![0; length as usize];
        for (page, bytes) in run.pages.iter().zip(bytes.chunks_mut(PAGE_SIZE)) {
            page.read(0, bytes);
        }
        node.write_all_at(&bytes, offset).await?;
        (self.cache().disk_size).update(|size| size.max(offset + length));
        Ok(())
    }

    /// Gives the dirty pages to the file server. Those that a mapping can still change go only
    /// `with_mapped`. As on Linux, a page that fails is clean, and the next sync reports it.
    pub async fn flush(self: &Rc<Self>, with_mapped: bool) {
        let (Content::File(cache), Some(node)) = (&self.content, &self.node) else {
            return;
        };
        let _transfer = cache.transfer.lock().await;
        let note = |outcome: Result<()>| cache.error.update(|error| error.or(outcome.err()));
        // Not what is appended meanwhile, or a busy writer would hold a sync up for ever.
        let (size, mut start) = (self.size.get(), 0);
        let runs = core::iter::from_fn(|| {
            (start * PAGE_BYTES < size).then(|| self.take_run(&mut start, with_mapped))?
        });
        let mut writes =
            (stream::iter(runs).map(|run| self.write_run(node, run))).buffered(RUNS_AT_ONCE);
        let mut has_changed = false;
        while let Some(outcome) = writes.next().await {
            has_changed = true;
            note(outcome);
        }
        if cache.disk_size.get() < size && cache.error.get().is_none() {
            note(node.set_len(size).await.map_err(Errno::from));
            cache.disk_size.set(size);
            has_changed = true;
        }
        if has_changed {
            note(self.store_time(node).await);
        }
        if !cache.dirty.borrow().is_empty() {
            self.list_as_dirty();
        }
    }

    /// The file server has stamped the file with the time of the flush.
    async fn store_time(&self, node: &Node) -> Result<()> {
        let stored = node.metadata().await?;
        self.cache().disk_blocks.set(stored.blocks());
        let mut attributes = Attributes::default();
        attributes.modified = Some(for_disk(self.modified.get()));
        if attributes.modified != Some(stored.modified()) {
            node.set_attributes(attributes).await?;
        }
        Ok(())
    }

    /// Flushes, and reports any write that has failed since the last report.
    pub async fn write_out(self: &Rc<Self>) -> Result<()> {
        self.flush(true).await;
        match &self.content {
            Content::File(cache) => cache.error.take().map_or(Ok(()), Err),
            _ => Ok(()),
        }
    }

    /// Returns once the file would outlast a power cut.
    pub async fn sync(self: &Rc<Self>) -> Result<()> {
        self.write_out().await?;
        if let Some(disk) = &self.volume.disk {
            disk.dir.sync_all().await?;
        }
        Ok(())
    }
}

/// Flushes every file that has a name. Returns an error that one of them has not reported yet.
pub async fn flush_all(with_mapped: bool) -> Option<Errno> {
    let mut error = None;
    // A file stays in the list until it is written, so that a sync beside this one waits for it too.
    for file in DIRTY_FILES.with_borrow(Vec::clone) {
        file.flush(with_mapped).await;
        error = error.or(file.cache().error.get());
    }
    let is_clean = |file: &mut Rc<Inode>| {
        let cache = file.cache();
        // One with an error stays in memory until a sync has reported that.
        let is_written = cache.disk_size.get() == file.size.get() && cache.error.get().is_none();
        let is_idle = cache.transfer.try_lock().is_some();
        cache.dirty.borrow().is_empty() && is_written && is_idle
    };
    let mut files = DIRTY_FILES.with_borrow_mut(mem::take);
    (files.extract_if(.., is_clean)).for_each(|file| file.cache().is_listed_dirty.set(false));
    DIRTY_FILES.set(files);
    error
}

#[inline]
pub fn has_many_dirty_pages() -> bool {
    dirty_bytes() >= budget::total_bytes() / DIRTY_SHARE
}

#[inline]
pub fn dirty_bytes() -> usize {
    DIRTY_PAGES.get() * PAGE_SIZE
}

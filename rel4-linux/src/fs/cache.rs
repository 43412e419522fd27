//! A regular file's pages. Without a disk they are the file; with one they are a cache.

use super::inode::{Content, Inode};
use super::volume::Volume;
use crate::abi::*;
use crate::base::budget;
use alloc::collections::{BTreeSet, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use hashbrown::HashMap;
use rel4::foreign::Page;
use rel4::sync::Mutex;

pub const PAGE_BYTES: u64 = PAGE_SIZE as u64;
/// The longest file that ext4 can have.
pub const MAX_FILE_BYTES: u64 = (u32::MAX as u64) * PAGE_BYTES;
/// What one call to the file server moves.
pub const RUN_PAGES: u64 = 31;
/// The pages that one reclaim tries to free.
const RECLAIM_PAGES: usize = 512;

#[derive(Default)]
pub struct Cache {
    /// By their index in the file. The bytes past the file's end are zero.
    pub(super) pages: RefCell<HashMap<u64, Page>>,
    /// The pages that differ from the disk's.
    pub(super) dirty: RefCell<BTreeSet<u64>>,
    /// Those of them that a program can write through a mapping, at any time.
    pub(super) mapped_dirty: RefCell<BTreeSet<u64>>,
    /// Past this, a page that is not here is zeros.
    pub(super) disk_size: Cell<u64>,
    pub(super) disk_blocks: Cell<u64>,
    /// Held while pages move to or from the disk, or the length changes.
    pub(super) transfer: Mutex<()>,
    /// Why a write to the disk failed, until a sync has reported it.
    pub(super) error: Cell<Option<Errno>>,
    /// While it is, other writes must wait for its end, to learn where it has left the position.
    pub is_writing_through: Cell<bool>,
    pub(super) is_listed_dirty: Cell<bool>,
    is_listed_clean: Cell<bool>,
    /// The page after the last that was read from the disk.
    next_read: Cell<u64>,
    pub seals: Cell<Option<u32>>,
}

/// What a file has at an index.
pub enum Lookup {
    Page(Page),
    Zeros,
    /// [`Inode::load`] brings it.
    OnDisk,
}

rel4::thread_local! {
    /// The files on a disk that may have pages to give up, oldest first.
    static CACHED: RefCell<VecDeque<Weak<Inode>>> = RefCell::default();
    /// The dirty pages of all files.
    pub(super) static DIRTY_PAGES: Cell<usize> = Cell::new(0);
}

impl Cache {
    #[inline]
    pub fn lookup(&self, index: u64) -> Lookup {
        match self.pages.borrow().get(&index) {
            Some(page) => Lookup::Page(page.clone()),
            None if index * PAGE_BYTES < self.disk_size.get() => Lookup::OnDisk,
            None => Lookup::Zeros,
        }
    }

    pub(super) fn blocks(&self, is_on_disk: bool) -> u64 {
        let per_page = PAGE_BYTES / 512;
        if !is_on_disk {
            return self.pages.borrow().len() as u64 * per_page;
        }
        let on_disk = self.disk_size.get().div_ceil(PAGE_BYTES);
        self.disk_blocks.get() + self.dirty.borrow().range(on_disk..).count() as u64 * per_page
    }

    /// Drops the pages from `first` on.
    pub(super) fn remove_from(&self, volume: &Volume, first: u64) {
        let mut pages = self.pages.borrow_mut();
        let before = pages.len();
        pages.retain(|&index, _| index < first);
        pages.shrink_to_fit();
        volume.pages.update(|all| all - (before - pages.len()));
        let dirty = self.dirty.borrow_mut().split_off(&first).len();
        self.mapped_dirty.borrow_mut().split_off(&first);
        // At the thread's end it may be gone.
        _ = DIRTY_PAGES.try_with(|all| all.update(|all| all - dirty));
    }
}

impl Inode {
    /// # Panics
    /// If it is not a regular file with pages.
    #[inline]
    pub fn cache(&self) -> &Cache {
        match &self.content {
            Content::File(cache) => cache,
            _ => panic!("only a regular file has pages"),
        }
    }

    /// Adds a page at an index that has none.
    pub fn insert(self: &Rc<Self>, index: u64, page: Page) -> Result<()> {
        let (volume, cache) = (&self.volume, self.cache());
        ensure(volume.free_pages() != 0, ENOSPC)?;
        volume.pages.update(|pages| pages + 1);
        cache.pages.borrow_mut().insert(index, page);
        if self.node.is_some() && !cache.is_listed_clean.replace(true) {
            CACHED.with_borrow_mut(|files| {
                if files.len() == files.capacity() {
                    files.retain(|file| file.strong_count() != 0);
                    files.reserve(files.len());
                }
                files.push_back(Rc::downgrade(self));
            });
        }
        Ok(())
    }

    /// Reads the page at `index` from the disk, with those after it that are likely to be wanted: `wanted`
    /// in all, or more if the file is being read in order.
    pub async fn load(self: &Rc<Self>, index: u64, wanted: u64) -> Result<()> {
        let (cache, Some(node)) = (self.cache(), &self.node) else {
            return Ok(());
        };
        let _transfer = cache.transfer.lock().await;
        let most = match cache.next_read.get() == index {
            true => 4 * RUN_PAGES,
            false => wanted.clamp(1, 4 * RUN_PAGES),
        };
        let is_missing = |&index: &u64| matches!(cache.lookup(index), Lookup::OnDisk);
        let count = (index..index + most).take_while(is_missing).count();
        cache.next_read.set(index + count as u64);
        let runs = (0..count as u64)
            .step_by(RUN_PAGES as usize)
            .map(async |skipped| {
                let pages = RUN_PAGES.min(count as u64 - skipped) as usize;
                let mut bytes = vec![0; pages * PAGE_SIZE];
                (node.read_at(&mut bytes, (index + skipped) * PAGE_BYTES)).await?;
                let mut kept = Vec::with_capacity(pages);
                for (index, bytes) in (index + skipped..).zip(bytes.chunks(PAGE_SIZE)) {
                    // A write of a whole page does not wait for this.
                    if is_missing(&index) {
                        let page = budget::used_page()?;
                        page.write(0, bytes);
                        self.insert(index, page.clone())?;
                        kept.push(page);
                    }
                }
                // Until all are here, so that making room for one does not take another.
                Ok(kept)
            });
        let outcomes: Vec<Result<_>> = futures_util::future::join_all(runs).await;
        match is_missing(&index) {
            true => outcomes.into_iter().try_for_each(|run| run.map(drop)),
            false => Ok(()),
        }
    }

    /// Sets the length. Returns whether it is shorter, and the caller then takes the pages past it out of
    /// the address spaces.
    pub async fn set_size(self: &Rc<Self>, size: u64) -> Result<bool> {
        ensure(size <= MAX_FILE_BYTES, EFBIG)?;
        let cache = self.cache();
        let refused = match size.cmp(&self.size.get()) {
            core::cmp::Ordering::Less => F_SEAL_SHRINK,
            core::cmp::Ordering::Greater => F_SEAL_GROW,
            core::cmp::Ordering::Equal => 0,
        };
        ensure(cache.seals.get().unwrap_or(0) & refused == 0, EPERM)?;
        let _transfer = cache.transfer.lock().await;
        if let Some(node) = &self.node {
            // A longer file gets its length with its dirty pages, so that a power cut leaves no zeros for them.
            if size < cache.disk_size.get() {
                node.set_len(size).await?;
                cache.disk_size.set(size);
                (cache.disk_blocks).update(|blocks| blocks.min(size.div_ceil(PAGE_BYTES) * 8));
            }
            self.list_as_dirty();
        }
        let old = self.size.replace(size);
        let end = size.min(old);
        if size < old {
            cache.remove_from(&self.volume, end.div_ceil(PAGE_BYTES));
        }
        if let Lookup::Page(last) = cache.lookup(end / PAGE_BYTES) {
            last.zero((end % PAGE_BYTES) as usize..PAGE_SIZE);
        }
        self.touch();
        Ok(size < old)
    }

    /// Drops up to `most` pages that the disk has and no address space uses, and returns how many.
    pub fn drop_clean_pages(&self, most: usize) -> usize {
        let cache = self.cache();
        let (Ok(mut pages), Ok(dirty), Some(_)) = (
            cache.pages.try_borrow_mut(),
            cache.dirty.try_borrow(),
            &self.node,
        ) else {
            return 0;
        };
        let unused = pages.extract_if(|index, page| !page.is_shared() && !dirty.contains(index));
        let count = unused.take(most).count();
        if pages.len() < pages.capacity() / 4 {
            pages.shrink_to_fit();
        }
        self.volume.pages.update(|pages| pages - count);
        count
    }
}

/// Frees some cached pages, and returns whether there were any.
pub fn reclaim() -> bool {
    let mut freed = 0;
    for _ in 0..CACHED.with_borrow(VecDeque::len) {
        let Some(file) = CACHED.with_borrow_mut(VecDeque::pop_front) else {
            break;
        };
        let Some(inode) = file.upgrade() else {
            continue;
        };
        // A large share of a large file, or each search for unused pages would pass the same used ones.
        let cached = (inode.cache().pages.try_borrow()).map_or(0, |pages| pages.len());
        freed += inode.drop_clean_pages(RECLAIM_PAGES.max(cached / 8));
        CACHED.with_borrow_mut(|files| files.push_back(file));
        if freed >= RECLAIM_PAGES {
            break;
        }
    }
    freed != 0
}

/// The bytes that [`reclaim`] could free, at most.
pub fn cached_bytes() -> usize {
    let unused = |inode: Rc<Inode>| {
        let pages = inode.cache().pages.borrow();
        pages.values().filter(|page| !page.is_shared()).count()
    };
    let pages = CACHED
        .with_borrow(|files| -> usize { files.iter().filter_map(Weak::upgrade).map(unused).sum() });
    pages * PAGE_SIZE
}

//! The memory of a child process.
//!
//! Each change is made by traps under one lock, since the child may be freed on another thread.

use super::page::{self, Bytes};
use super::{Frames, Owned, PAGE_SIZE, Page, Region, Slot, Typed, complete_tables};
use crate::base::task::consume_budget;
use crate::cap::{CapKind, Capability, Frame, OWN_VSPACE, PageTable, Rights, VSpace, VmAttributes};
use crate::sync::Lock;
use crate::syscall::{Invocation, blocking, kind_of};
use crate::{Error, KernelError, Result};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;
use core::sync::atomic::AtomicU8;
use rel4_sys::USER_TOP;
use rel4_sys::label::Label;

const NOT_MAPPED: Error = Error::InvalidInput("the parent has mapped no page at this address");

/// What a child may do with a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protection {
    /// Read it.
    Read,
    /// Read and write it.
    ReadWrite,
    /// Read it and run it as code.
    ReadExecute,
}

/// The top page table of a child.
pub enum RootTable {
    Own(Owned<VSpace>),
    /// A copy of the broker's, which is empty once the child has ended.
    Brokers(Typed<VSpace>),
}

impl RootTable {
    pub fn cap(&self) -> VSpace {
        match self {
            Self::Own(vspace) => **vspace,
            Self::Brokers(vspace) => **vspace,
        }
    }
}

/// A copy of a frame's capability, for one more mapping of it. Dropping the slot unmaps that.
fn copy_of(frame: Frame) -> Result<Slot> {
    let slot = Slot::private()?;
    (slot.path()).cnode_copy_blocking(frame.path(), Rights::READ_WRITE)?;
    Ok(slot)
}

/// Maps the frame in a slot, or changes the protection where it is mapped already.
///
/// # Safety
/// Both slots have their owners. This process uses the frame's bytes only as atomics. If the address
/// space is its own, the caller has set the address aside.
unsafe fn map_frame(
    frame: usize,
    vspace: VSpace,
    address: usize,
    protection: Protection,
) -> Result<()> {
    let (rights, attributes) = match protection {
        Protection::Read => (Rights::READ, VmAttributes::EXECUTE_NEVER),
        Protection::ReadWrite => (Rights::READ_WRITE, VmAttributes::EXECUTE_NEVER),
        Protection::ReadExecute => (Rights::READ, VmAttributes::empty()),
    };
    let words = [address, rights.bits(), attributes.bits()];
    // SAFETY: by the caller's promise it takes away no memory in use, and aliases only atomics.
    let map = unsafe { Invocation::new(frame, Label::PageMap, [vspace.cptr()], words) };
    map.trap().map(drop)
}

struct Mapped {
    copy: Slot,
    page: Page,
    protection: Protection,
}

/// What a parent has put in its child's address space.
pub struct Contents {
    /// `None` once the child has been stopped.
    root_table: Option<RootTable>,
    pages: BTreeMap<usize, Mapped>,
    image: Range<usize>,
    /// The addresses of the image whose frames have been unmapped.
    removed: BTreeSet<usize>,
    /// From the start of the image on. They are not mapped in this process.
    frames: Frames,
    tables: Vec<Owned<PageTable>>,
}

impl Contents {
    pub fn new(
        root_table: RootTable,
        image: Range<usize>,
        frames: Frames,
        tables: Vec<Owned<PageTable>>,
    ) -> Self {
        Self {
            root_table: Some(root_table),
            pages: BTreeMap::new(),
            image,
            removed: BTreeSet::new(),
            frames,
            tables,
        }
    }

    /// The image's frame at `address`, unless that has been unmapped.
    ///
    /// # Safety
    /// As for [`Frames::get`].
    unsafe fn image_frame(&self, address: usize) -> Result<Frame> {
        if !self.image.contains(&address) || self.removed.contains(&address) {
            return Err(NOT_MAPPED);
        }
        // SAFETY: the caller's promise is the same.
        Ok(unsafe { self.frames.get((address - self.image.start) / PAGE_SIZE) })
    }

    fn unmap(&mut self, address: usize) -> Result<()> {
        if self.pages.remove(&address).is_none() {
            // SAFETY: `self` keeps the frame, and this capability maps it only in the child.
            unsafe { self.image_frame(address)?.page_unmap_blocking() }?;
            self.removed.insert(address);
        }
        Ok(())
    }

    fn protect(&mut self, vspace: VSpace, address: usize, protection: Protection) -> Result<()> {
        // SAFETY: `self` owns the slots, and the address space is the child's. This process has the
        // bytes of a `Page` and of the image only as atomics.
        unsafe {
            let Some(mapped) = self.pages.get_mut(&address) else {
                return map_frame(
                    self.image_frame(address)?.cptr(),
                    vspace,
                    address,
                    protection,
                );
            };
            map_frame(mapped.copy.cptr(), vspace, address, protection)?;
            mapped.protection = protection;
        }
        Ok(())
    }

    fn map(
        &mut self,
        vspace: VSpace,
        address: usize,
        page: &Page,
        protection: Protection,
    ) -> Result<()> {
        // SAFETY: the handle is used only here, while the page lives.
        let copy = copy_of(unsafe { page.frame() })?;
        // It fails if there is nothing to replace.
        _ = self.unmap(address);
        // SAFETY: `copy` and `self` own the slots, the address space is the child's, and this process
        // has the bytes of a `Page` only as atomics.
        let map = || unsafe { map_frame(copy.cptr(), vspace, address, protection) };
        let mut mapped = map();
        if let Err(Error::Kernel(KernelError::FailedLookup { .. })) = mapped {
            let keep = |table| self.tables.push(table);
            // SAFETY: the address space is the child's.
            unsafe { complete_tables(vspace, address..address + 1, keep) }?;
            mapped = map();
        }
        mapped.map_err(|error| match error {
            // With all tables made, a failed lookup means a large frame.
            Error::Kernel(KernelError::DeleteFirst | KernelError::FailedLookup { .. }) => {
                Error::InvalidInput("the child's own memory lies at this address")
            }
            error => error,
        })?;
        let mapped = Mapped {
            copy,
            page: page.clone(),
            protection,
        };
        self.pages.insert(address, mapped);
        Ok(())
    }

    /// Lends the bytes of the page at `address`.
    fn with_bytes(&self, address: usize, access: impl FnOnce(&Bytes)) -> Result<()> {
        if let Some(mapped) = self.pages.get(&address) {
            access(mapped.page.bytes());
            return Ok(());
        }
        // SAFETY: the handle is used only here, while `self` keeps the frame.
        let frame = unsafe { self.image_frame(address) }?;
        let region = blocking(Region::new(PAGE_SIZE, 0))?;
        let copy = copy_of(frame)?;
        // SAFETY: the region is set aside for the frame, which the child cannot revoke and which this
        // process maps only here, as atomics. The copy is dropped after the access, before the region.
        unsafe {
            map_frame(
                copy.cptr(),
                OWN_VSPACE,
                region.start(),
                Protection::ReadWrite,
            )?;
            access(&*(region.start() as *const Bytes));
        }
        Ok(())
    }
}

/// Frees the contents when it is dropped, however many handles are left.
pub struct SpaceOwner(AddressSpace);

impl SpaceOwner {
    pub fn new(contents: Contents) -> Self {
        Self(AddressSpace(Arc::new(Lock::new(Some(contents)))))
    }

    pub fn handle(&self) -> AddressSpace {
        self.0.clone()
    }

    /// Lets go of the top page table, and keeps the memory.
    pub fn stop(&self) {
        drop((self.0.0).with(|contents| contents.as_mut()?.root_table.take()));
    }
}

impl Drop for SpaceOwner {
    fn drop(&mut self) {
        drop(self.0.0.with(Option::take));
    }
}

/// The memory of a child process, from
/// [`Prepared::address_space`](crate::process::Prepared::address_space) or
/// [`Child::address_space`](crate::process::Child::address_space). A clone is the same address space.
///
/// It reaches the program's image and the pages from [`map`](Self::map), but not memory that the child
/// has mapped itself, such as its heap and stacks.
///
/// Pages and page tables come from the parent's memory, and go back when the child ends. From then on
/// every operation gives [`Error::Disconnected`].
///
/// # Dropping a future
/// `map`, `protect` and `unmap` have either not begun or are done. `read` and `write` may have copied
/// some of the pages.
#[derive(Clone)]
pub struct AddressSpace(Arc<Lock<Option<Contents>>>);

impl AddressSpace {
    /// Maps `page` at `address`, a multiple of 4096, in the place of any page that this reaches
    /// there. A thread that touches the address just then may fault, and after an error the
    /// earlier page may be gone.
    ///
    /// A page can be mapped at any number of addresses, in any number of children.
    pub async fn map(&self, address: usize, page: &Page, protection: Protection) -> Result<()> {
        (self.change(address, |contents, vspace| {
            contents.map(vspace, address, page, protection)
        }))
        .await
    }

    /// Changes what the child may do with the page at `address`.
    pub async fn protect(&self, address: usize, protection: Protection) -> Result<()> {
        (self.change(address, |contents, vspace| {
            contents.protect(vspace, address, protection)
        }))
        .await
    }

    /// Takes away the page at `address`. The content of a page of the image is lost.
    pub async fn unmap(&self, address: usize) -> Result<()> {
        (self.change(address, |contents, _| contents.unmap(address))).await
    }

    /// The page that [`map`](Self::map) has put around `address`, if the child has one there.
    pub fn page(&self, address: usize) -> Option<(Page, Protection)> {
        self.0.with(|contents| {
            let mapped = (contents.as_ref()?.pages).get(&(address - address % PAGE_SIZE))?;
            Some((mapped.page.clone(), mapped.protection))
        })
    }

    /// Fills `buffer` from `address` on.
    pub async fn read(&self, address: usize, buffer: &mut [u8]) -> Result<()> {
        (self.copy(address, buffer.len(), |bytes, part| {
            page::load(bytes, &mut buffer[part]);
        }))
        .await
    }

    /// Copies `data` to `address`, whatever the protection. After an error, the pages before the one
    /// that failed have been written.
    pub async fn write(&self, address: usize, data: &[u8]) -> Result<()> {
        (self.copy(address, data.len(), |bytes, part| {
            page::store(bytes, &data[part]);
        }))
        .await
    }

    /// Calls `copy` with the child's bytes in each page, and their place among all `length`.
    async fn copy(
        &self,
        address: usize,
        length: usize,
        mut copy: impl FnMut(&[AtomicU8], Range<usize>),
    ) -> Result<()> {
        if length == 0 {
            // It still draws on the task's budget, and fails once the child has ended.
            return self.change(0, |_, _| Ok(())).await;
        }
        let mut done = 0;
        while done < length {
            // The page before this one was below `USER_TOP`, so the sum cannot overflow.
            let offset = (address + done) % PAGE_SIZE;
            let start = address + done - offset;
            let part = done..length.min(done + PAGE_SIZE - offset);
            done = part.end;
            (self.change(start, |contents, _| {
                contents.with_bytes(start, |bytes| copy(&bytes[offset..], part))
            }))
            .await?;
        }
        Ok(())
    }

    async fn change<T>(
        &self,
        address: usize,
        change: impl FnOnce(&mut Contents, VSpace) -> Result<T>,
    ) -> Result<T> {
        consume_budget().await;
        if !address.is_multiple_of(PAGE_SIZE) {
            return Err(Error::InvalidInput(
                "the address must be a multiple of 4096",
            ));
        }
        if address >= USER_TOP {
            return Err(Error::InvalidInput("the address lies above user space"));
        }
        self.0.with(|contents| {
            let contents = contents.as_mut().ok_or(Error::Disconnected)?;
            let root_table = contents.root_table.as_ref().ok_or(Error::Disconnected)?;
            let vspace = root_table.cap();
            // So that what the change drops is unmapped at once.
            blocking(async { change(contents, vspace) }).map_err(|error| {
                match kind_of(vspace.cptr()) {
                    CapKind::Null => Error::Disconnected,
                    _ => error,
                }
            })
        })
    }
}

impl fmt::Debug for AddressSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AddressSpace").finish_non_exhaustive()
    }
}

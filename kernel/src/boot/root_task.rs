//! The root task: its address space, its capabilities and its BootInfo.
//!
//! Its objects are laid out right after its ELF file. The file and the device tree are copied, so
//! their own memory becomes untyped like the rest.

use super::image::{BadImage, Image};
use super::regions::{blocks, without};
use crate::kernel::Kernel;
use crate::machine::{entry, platform};
use crate::object::cap::{Cap, Untyped};
use crate::object::context::register::A0;
use crate::object::memory;
use crate::object::reference::{Ref, WINDOW_SIZE};
use crate::object::slot::{Slot, Slots};
use crate::object::table::{Entry, Level, Mapping, ROOT_ASID, Table};
use crate::object::thread::{Role, Thread};
use core::fmt;
use core::ops::Range;
use fdt::Fdt;
use rel4_sys::boot_info::{
    BootInfo, CHUNK_DEVICE_TREE, CHUNK_EXTENSIONS, ChunkHeader, SlotRegion, UntypedInfo, slot,
};
use rel4_sys::extension::{Announcement, EXTENSION_VERSION, FEATURE_GUEST_FILES};
use rel4_sys::image::{IMAGE_MAGIC, ImageHeader};
use rel4_sys::object::{ObjectType, Rights, cnode_guard};
use rel4_sys::{PAGE_SIZE, USER_TOP};
use zerocopy::{FromBytes, IntoBytes};

/// As in seL4, device untypeds cover the physical addresses below this.
const DEVICE_TOP: usize = 1 << 39;

/// The most banks of RAM and private devices.
const MAX_HOLES: usize = 64;

/// Why there is no root task.
pub enum Error {
    Missing,
    Image(BadImage),
    OutOfMemory,
    OutOfSlots,
    TooManyRegions,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("the boot image has none after the kernel"),
            Self::Image(reason) => reason.fmt(f),
            Self::TooManyRegions => f.write_str("the machine has too many memory regions"),
            Self::OutOfMemory => f.write_str("it does not fit in RAM"),
            Self::OutOfSlots => f.write_str("its pages do not fit in its CNode; raise cnode-bits"),
        }
    }
}

/// Builds the root task, and makes it runnable on core 0.
pub fn create(kernel: &Kernel, tree: &Fdt<'_>, tree_address: usize) -> Result<(), Error> {
    let (file, tree_bytes, mut arena) = Arena::after_boot_image(tree, tree_address)?;
    let image = Image::parse(file).map_err(Error::Image)?;
    let objects_start = arena.0.start;
    let mut cspace = CSpace::new(kernel, &mut arena)?;

    let announcement = announce(kernel, &mut cspace)?;
    let chunks = [
        Some((CHUNK_DEVICE_TREE, tree_bytes)),
        announcement
            .as_ref()
            .map(|chunk| (CHUNK_EXTENSIONS, chunk.as_bytes())),
    ];
    let chunks = chunks.into_iter().flatten();
    let extra_length: usize = chunks
        .clone()
        .map(|(_, content)| chunk_length(content))
        .sum();

    let buffer_address = image.pages.end;
    let info_address = buffer_address + PAGE_SIZE;
    let extra_address = info_address + PAGE_SIZE;
    let addresses = image.pages.start..extra_address + extra_length.next_multiple_of(PAGE_SIZE);
    if addresses.end > USER_TOP {
        return Err(Error::Image(BadImage::OutOfRange));
    }
    let (physical, bytes) = arena.bytes(addresses.len())?;
    let (image_bytes, rest) = bytes.split_at_mut(image.pages.len());
    let (info_bytes, extra_bytes) = rest[PAGE_SIZE..].split_at_mut(PAGE_SIZE);
    image.load(image_bytes);
    write_chunks(extra_bytes, chunks);
    let (info, _) = BootInfo::mut_from_prefix(info_bytes).expect("BootInfo fits in a page");

    let root = create_space(kernel, &mut arena, &cspace)?;
    info.image_paging = add_tables(&mut arena, &mut cspace, root, &addresses)?;
    let frame = |address| map_page(root, address, physical + (address - addresses.start));
    info.extra_frames =
        cspace.append((extra_address..addresses.end).step_by(PAGE_SIZE).map(frame))?;
    info.image_frames = cspace.append(image.pages.clone().step_by(PAGE_SIZE).map(frame))?;
    cspace.insert(slot::BOOT_INFO, frame(info_address));
    cspace.insert(slot::IPC_BUFFER, frame(buffer_address));
    let thread = create_thread(&mut arena, &cspace, buffer_address)?;

    let in_use = [entry::kernel_memory(), objects_start..arena.0.start];
    info.untyped = add_untypeds(&mut cspace, tree, &in_use, &mut info.untyped_list)?;
    info.extra_length = extra_length;
    info.node_count = kernel.core_count();
    info.ipc_buffer = buffer_address;
    info.cnode_bits = cspace.radix.into();
    info.empty = SlotRegion {
        start: cspace.next,
        end: 1 << cspace.radix,
    };

    entry::sync_instructions();
    thread.context.jump(image.entry);
    thread.context.set(A0, info_address);
    kernel.restart(thread);
    Ok(())
}

/// The free RAM that the root task's objects are taken from, in whole pages.
struct Arena(Range<usize>);

#[allow(unsafe_code)]
impl Arena {
    /// The root task's file, the device tree's bytes, and the free RAM between the two.
    fn after_boot_image(
        tree: &Fdt<'_>,
        tree_address: usize,
    ) -> Result<(&'static [u8], &'static [u8], Self), Error> {
        let header_address = entry::kernel_memory().end;
        let bank = platform::ram(tree).find(|bank| bank.contains(&header_address));
        let mut end = bank.ok_or(Error::Missing)?.end.min(WINDOW_SIZE);
        if tree_address > header_address {
            end = end.min(tree_address - tree_address % PAGE_SIZE);
        }
        // SAFETY: this is RAM that nothing writes to before the root task runs.
        let bytes =
            |start, length| unsafe { core::slice::from_raw_parts(memory::pointer(start), length) };
        let after_kernel = bytes(header_address, end - header_address);
        let (header, rest) = ImageHeader::read_from_prefix(after_kernel).or(Err(Error::Missing))?;
        if header.magic != IMAGE_MAGIC {
            return Err(Error::Missing);
        }
        let file = rest
            .get(..header.root_task_length as usize)
            .ok_or(Error::OutOfMemory)?;
        let start =
            (header_address + size_of::<ImageHeader>() + file.len()).next_multiple_of(PAGE_SIZE);
        Ok((
            file,
            bytes(tree_address, tree.total_size()),
            Self(start..end),
        ))
    }

    /// Zeroed pages that nothing else uses.
    fn take(&mut self, size: usize) -> Result<usize, Error> {
        let (start, size) = (self.0.start, size.next_multiple_of(PAGE_SIZE));
        if size > self.0.len() {
            return Err(Error::OutOfMemory);
        }
        self.0.start += size;
        // SAFETY: the arena is free RAM, and hands each page out once.
        unsafe { memory::zero(start..self.0.start) };
        Ok(start)
    }

    fn bytes(&mut self, size: usize) -> Result<(usize, &'static mut [u8]), Error> {
        let start = self.take(size)?;
        // SAFETY: the pages are the caller's alone until the root task runs.
        Ok((start, unsafe {
            core::slice::from_raw_parts_mut(memory::pointer(start), size)
        }))
    }

    fn object(&mut self, kind: ObjectType, size_argument: u8) -> Result<Cap, Error> {
        let bits = kind.size_bits(size_argument.into());
        let start = self.take(1 << bits)?;
        // SAFETY: the pages are zeroed and unused, and no object needs more than their alignment.
        Ok(unsafe { memory::create(kind, start, bits as u8, false, 0) })
    }

    fn table(&mut self) -> Result<Ref<Table>, Error> {
        match self.object(ObjectType::PageTable, 0)? {
            Cap::Table { table, .. } => Ok(table),
            other => unreachable!("asked for a page table and got {other:?}"),
        }
    }
}

/// The root CNode, filled from the bottom.
struct CSpace {
    slots: Slots,
    radix: u8,
    next: usize,
    /// The head of the derivation list.
    head: Ref<Slot>,
}

impl CSpace {
    /// With the capabilities that need no object.
    fn new(kernel: &Kernel, arena: &mut Arena) -> Result<Self, Error> {
        let radix = kernel.options().cnode_bits;
        let guard = cnode_guard(0, usize::BITS as usize - usize::from(radix));
        let Some(cap @ Cap::CNode { slots, .. }) =
            arena.object(ObjectType::CNode, radix)?.mutated(guard)
        else {
            unreachable!("the guard fills the address exactly");
        };
        let cspace = Self {
            slots,
            radix,
            next: slot::FIRST_DYNAMIC,
            head: Ref::to(&kernel.shared().first_slot),
        };
        cspace.insert(slot::CNODE, cap);
        cspace.insert(slot::IRQ_CONTROL, Cap::IrqControl);
        cspace.insert(slot::ASID_CONTROL, Cap::AsidControl);
        cspace.insert(slot::DOMAIN, Cap::Domain);
        Ok(cspace)
    }

    fn slot(&self, index: usize) -> Ref<Slot> {
        self.slots.get(index, self.radix)
    }

    fn insert(&self, index: usize, cap: Cap) {
        self.slot(index).insert_root(cap, self.head);
    }

    fn append(&mut self, caps: impl IntoIterator<Item = Cap>) -> Result<SlotRegion, Error> {
        let start = self.next;
        for cap in caps {
            if self.next == 1 << self.radix {
                return Err(Error::OutOfSlots);
            }
            self.insert(self.next, cap);
            self.next += 1;
        }
        Ok(SlotRegion {
            start,
            end: self.next,
        })
    }
}

fn announce(kernel: &Kernel, cspace: &mut CSpace) -> Result<Option<Announcement>, Error> {
    if !kernel.options().extensions {
        return Ok(None);
    }
    let (features, uintr_control) = match platform::get().guest_controller() {
        Some(_) => (
            FEATURE_GUEST_FILES,
            cspace.append([Cap::UintrControl])?.start,
        ),
        None => (0, 0),
    };
    Ok(Some(Announcement {
        version: EXTENSION_VERSION,
        features,
        uintr_control,
    }))
}

fn chunk_length(content: &[u8]) -> usize {
    (size_of::<ChunkHeader>() + content.len()).next_multiple_of(align_of::<ChunkHeader>())
}

fn write_chunks<'a>(mut extra: &mut [u8], chunks: impl Iterator<Item = (usize, &'a [u8])>) {
    for (id, content) in chunks {
        let length = chunk_length(content);
        let (header, rest) = extra.split_at_mut(size_of::<ChunkHeader>());
        header.copy_from_slice(ChunkHeader { id, length }.as_bytes());
        rest[..content.len()].copy_from_slice(content);
        extra = &mut extra[length..];
    }
}

/// Makes the first ASID pool, and an empty address space in it.
#[allow(unsafe_code)]
fn create_space(kernel: &Kernel, arena: &mut Arena, cspace: &CSpace) -> Result<Ref<Table>, Error> {
    let page = arena.take(PAGE_SIZE)?;
    // SAFETY: the page is unused RAM.
    let pool = unsafe { memory::create_pool(page) };
    let table = arena.table()?;
    table.add_window();
    pool.0[usize::from(ROOT_ASID)].set(Some(table));
    kernel.shared().pools[0].set(Some(pool));
    let mapping = Mapping::new(ROOT_ASID, 0);
    cspace.insert(slot::ASID_POOL, Cap::AsidPool { index: 0, pool });
    cspace.insert(slot::VSPACE, Cap::Table { table, mapping });
    Ok(table)
}

fn add_tables(
    arena: &mut Arena,
    cspace: &mut CSpace,
    root: Ref<Table>,
    addresses: &Range<usize>,
) -> Result<SlotRegion, Error> {
    let start = cspace.next;
    for size in [Level::Giga, Level::Mega].map(Level::size) {
        for address in (addresses.start - addresses.start % size..addresses.end).step_by(size) {
            let (table, mapping) = (arena.table()?, Mapping::new(ROOT_ASID, address));
            root.walk(address, None).0.set(Entry::table(table));
            cspace.append([Cap::Table { table, mapping }])?;
        }
    }
    Ok(SlotRegion {
        start,
        end: cspace.next,
    })
}

fn map_page(root: Ref<Table>, address: usize, physical: usize) -> Cap {
    let entry = Entry::frame(physical, Rights::READ_WRITE, true);
    root.walk(address, None).0.set(entry);
    Cap::frame(physical, Level::Page, false).with_mapping(Mapping::new(ROOT_ASID, address))
}

fn create_thread(
    arena: &mut Arena,
    cspace: &CSpace,
    buffer_address: usize,
) -> Result<Ref<Thread>, Error> {
    let cap @ Cap::Thread(thread) = arena.object(ObjectType::Tcb, 0)? else {
        unreachable!("asked for a thread");
    };
    cspace.insert(slot::TCB, cap);
    for (role, index) in [
        (Role::CSpace, slot::CNODE),
        (Role::VSpace, slot::VSPACE),
        (Role::IpcFrame, slot::IPC_BUFFER),
    ] {
        let source = cspace.slot(index);
        let copy = source.derive().expect("these three can be copied");
        thread.slot(role).insert_copy(copy, source);
    }
    let buffer = memory::ipc_buffer(thread.slot(Role::IpcFrame).cap(), buffer_address);
    thread.use_ipc_buffer(buffer.expect("the frame is RAM"));
    thread.priority.set(u8::MAX);
    thread.max_priority.set(u8::MAX);
    thread.name.update(|mut name| {
        name[..4].copy_from_slice(b"root");
        name
    });
    Ok(thread)
}

/// Hands out all other memory, devices first. The RAM below the kernel is the firmware's, and
/// counts as a device.
fn add_untypeds(
    cspace: &mut CSpace,
    tree: &Fdt<'_>,
    in_use: &[Range<usize>],
    list: &mut [UntypedInfo],
) -> Result<SlotRegion, Error> {
    let kernel_start = entry::kernel_memory().start;
    let ram = || platform::ram(tree).map(|bank| bank.start.max(kernel_start)..bank.end);
    // Walking the device tree is slow, so the holes are gathered once.
    let mut holes = [const { 0..0 }; MAX_HOLES];
    for (index, hole) in platform::private_devices(tree).chain(ram()).enumerate() {
        *holes.get_mut(index).ok_or(Error::TooManyRegions)? = hole;
    }
    let devices = without(0..DEVICE_TOP, &holes);
    let free = ram().flat_map(|bank| without(bank.start..bank.end.min(WINDOW_SIZE), in_use));
    let untypeds = (devices.flat_map(blocks).map(|block| (block, true)))
        .chain(free.flat_map(blocks).map(|block| (block, false)));
    cspace.append(untypeds.zip(list).map(|(((address, bits), device), info)| {
        info.address = address;
        info.size_bits = bits;
        info.is_device = device.into();
        Untyped::new(address, bits, device).pack()
    }))
}

//! The root task: its address space, its capabilities and its BootInfo.
//!
//! Its objects are laid out in one free region of RAM. The file and the device tree are copied, so
//! their own memory becomes untyped like the rest.

use super::arena::Arena;
use super::error::Error;
use super::image::{BadImage, Image};
use super::untypeds::add_untypeds;
use crate::abi::IS_MCS;
use crate::arch::device_tree::memory::MemoryMap;
use crate::arch::paging::{Entry, Level};
use crate::arch::{cpu, entry};
use crate::invoke::sched_context::Settings;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::memory;
use crate::object::reference::Ref;
use crate::object::slot::{Slot, Slots};
use crate::object::table::{Mapping, ROOT_ASID, Table};
use crate::object::thread::{Role, Thread};
use crate::scheduler::{binding, units};
use crate::smp::Smp;
use crate::vspace::VSpace;
use crate::{cspace, threads, uintc, uintr};
use core::ops::Range;
use fdt::Fdt;
use rel4_sys::boot_info::{CHUNK_DEVICE_TREE, ChunkHeader, SlotRegion, slot};
use rel4_sys::extension::{
    Announcement, CHUNK_EXTENSIONS, EXTENSION_VERSION, FEATURE_GUEST_FILES, FEATURE_MCS,
    FEATURE_TRACE, FEATURE_UINTC, LATEST_VERSION,
};
use rel4_sys::mcs::{
    ContextFlags, MIN_CONTEXT_BITS, McsBootInfo, ROOT_CONTEXT_SLOT, ROOT_SLICE_MICROSECONDS,
};
use rel4_sys::object::{ObjectType, Rights, cnode_guard};
use rel4_sys::{PAGE_SIZE, USER_TOP};
use zerocopy::{FromBytes, IntoBytes};

/// Builds the root task, and makes it runnable on core 0.
pub fn create(kernel: &Kernel, tree: &Fdt<'_>, tree_address: usize) -> Result<(), Error> {
    let map = MemoryMap::read(tree).map_err(Error::TooManyRegions)?;
    let (file, tree_bytes, mut arena) = Arena::after_boot_image(&map, tree, tree_address)?;
    let image = Image::parse(file).map_err(Error::Image)?;
    let objects_start = arena.position();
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
    let (whole, _) = McsBootInfo::mut_from_prefix(info_bytes).expect("BootInfo fits in a page");
    let info = &mut whole.common;

    let root = create_space(kernel, &mut arena, &cspace)?;
    info.image_paging = add_tables(&mut arena, &mut cspace, root, &addresses)?;
    let frame = |address| map_page(root, address, physical + (address - addresses.start));
    info.extra_frames =
        cspace.append((extra_address..addresses.end).step_by(PAGE_SIZE).map(frame))?;
    info.image_frames = cspace.append(image.pages.clone().step_by(PAGE_SIZE).map(frame))?;
    cspace.insert(slot::BOOT_INFO, frame(info_address));
    cspace.insert(slot::IPC_BUFFER, frame(buffer_address));
    let thread = create_thread(&mut arena, &cspace, buffer_address)?;
    if IS_MCS {
        whole.sched_control = add_time(kernel, &mut arena, &mut cspace, thread)?;
    }

    let in_use = [entry::kernel_memory(), objects_start..arena.position()];
    info.untyped = add_untypeds(
        |caps| cspace.append(caps),
        &map,
        &in_use,
        &mut info.untyped_list,
    )?;
    info.extra_length = extra_length;
    info.node_count = kernel.cores().len();
    info.ipc_buffer = buffer_address;
    info.cnode_bits = cspace.slots.radix().into();
    info.empty = SlotRegion {
        start: cspace.next,
        end: cspace.slots.count(),
    };
    if IS_MCS {
        whole.to_sel4_order();
    }

    cpu::sync_instructions();
    thread.context.jump(image.entry);
    thread.context.set_result(info_address);
    threads::restart(kernel, thread);
    Ok(())
}

/// The root CNode, filled from the bottom.
struct CSpace {
    slots: Slots,
    next: usize,
    /// The head of the derivation list.
    head: Ref<Slot>,
}

impl CSpace {
    /// With the capabilities that need no object.
    fn new(kernel: &Kernel, arena: &mut Arena) -> Result<Self, Error> {
        let radix = kernel.options().cnode_bits;
        let guard = cnode_guard(0, usize::BITS as usize - usize::from(radix));
        let cap = arena.object(ObjectType::CNode, radix)?.mutated(guard);
        let cap = cap.expect("the guard fills the address exactly");
        let cspace = Self {
            slots: cap.slots().expect("it is a CNode"),
            next: slot::FIRST_DYNAMIC,
            head: cspace::list_head(kernel),
        };
        cspace.insert(slot::CNODE, cap);
        cspace.insert(slot::IRQ_CONTROL, Cap::IrqControl);
        cspace.insert(slot::ASID_CONTROL, Cap::AsidControl);
        cspace.insert(slot::DOMAIN, Cap::Domain);
        Ok(cspace)
    }

    fn slot(&self, index: usize) -> Ref<Slot> {
        self.slots.get(index)
    }

    fn insert(&self, index: usize, cap: Cap) {
        self.slot(index).insert_root(cap, self.head);
    }

    fn append(&mut self, caps: impl IntoIterator<Item = Cap>) -> Result<SlotRegion, Error> {
        let start = self.next;
        for cap in caps {
            if self.next == self.slots.count() {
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

fn announce(kernel: &Kernel, cspace: &mut CSpace) -> Result<Option<[usize; 5]>, Error> {
    if !kernel.options().extensions {
        return Ok(None);
    }
    let (has_files, has_uintc) = (uintr::has_files(), uintc::is_available());
    let control = cspace
        .append((has_files || has_uintc).then_some(Cap::UintrControl))?
        .start;
    let when = |is_on, word| if is_on { word } else { 0 };
    let [version, features, for_files] = zerocopy::transmute!(Announcement {
        version: EXTENSION_VERSION,
        features: when(has_files, FEATURE_GUEST_FILES)
            | when(crate::trace::IS_ON, FEATURE_TRACE)
            | when(IS_MCS, FEATURE_MCS)
            | when(has_uintc, FEATURE_UINTC),
        uintr_control: when(has_files, control),
    });
    let for_uintc = when(has_uintc, control);
    Ok(Some([
        version,
        features,
        for_files,
        LATEST_VERSION,
        for_uintc,
    ]))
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
    pool.entry(ROOT_ASID).set(Some(table));
    kernel.spaces().add_pool(0, pool);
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
    for size in Level::UPPER.map(Level::size) {
        for address in (addresses.start - addresses.start % size..addresses.end).step_by(size) {
            let (table, mapping) = (arena.table()?, Mapping::new(ROOT_ASID, address));
            root.walk(address, None).set(table.entry_to());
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
    root.walk(address, None).set(entry);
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

/// Gives the root's thread its scheduling context, and the root the time of every core.
fn add_time(
    kernel: &Kernel,
    arena: &mut Arena,
    cspace: &mut CSpace,
    thread: Ref<Thread>,
) -> Result<SlotRegion, Error> {
    let target = arena.object(ObjectType::SchedContext, MIN_CONTEXT_BITS as u8)?;
    cspace.insert(ROOT_CONTEXT_SLOT, target);
    let slice = units::ticks(ROOT_SLICE_MICROSECONDS);
    let settings = Settings {
        target,
        budget: slice,
        period: slice,
        extra_refills: 0,
        badge: 0,
        flags: ContextFlags::empty(),
    };
    settings.apply(kernel, 0);
    thread.mcs.has_mcs_abi.set(true);
    binding::bind(
        kernel,
        target.sched_context().expect("it was just made"),
        thread,
    );
    cspace.append(kernel.cores().map(|core| Cap::SchedControl(core as u8)))
}

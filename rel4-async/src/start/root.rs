//! The start of the root task.

use super::{cspace, mcs};
use crate::base::Context;
use crate::base::clock::Clock;
use crate::base::facts::{self, MACHINE, Machine, PROCESS, Process, ROOT, Root};
use crate::base::identity::{self, Identity};
use crate::cap::{Capability, Endpoint, INITIAL_TCB, UintrControl, Untyped};
use crate::device::{self, Mmio};
use crate::memory::{self, PAGE_SIZE, Slot};
use crate::process::EXIT_DEVICE;
use crate::thread::{Backend, DEFAULT_PRIORITY};
use crate::{Error, Result, broker, protocol, watchdog};
use fdt::Fdt;
use rel4_sys::boot_info::{BootInfo, CHUNK_DEVICE_TREE, find_chunk};
use rel4_sys::extension::{Announcement, CHUNK_EXTENSIONS, FEATURE_MCS, LATEST_VERSION};
use rel4_sys::hardware::device_tree::remove_nops;
use rel4_sys::hardware::finisher;
use rel4_sys::mcs::McsBootInfo;
use rel4_sys::tool::bundle::{Bundle, Locator, Uintr};
use rel4_sys::trap;
use zerocopy::FromBytes;

#[used]
#[cfg_attr(target_os = "none", unsafe(link_section = ".rel4.locator"))]
static LOCATOR: Locator = Locator::EMPTY;

/// # Safety
/// `address` is that of the kernel's BootInfo.
pub(super) unsafe fn start(address: usize) -> ! {
    // SAFETY: BootInfo's page and the extra chunks after it are mapped writable for good, and nothing
    // else refers to them yet. The fields before `untyped` are alike with and without MCS.
    let (boot_info, extra) = unsafe {
        let boot_info = &mut *(address as *mut McsBootInfo);
        let length = boot_info.common.extra_length;
        let extra = core::slice::from_raw_parts_mut((address + PAGE_SIZE) as *mut u8, length);
        (boot_info, extra)
    };
    // Our kernel has done this already, but seL4 passes the tree on as it got it.
    if let Some(tree) = find_chunk(extra, CHUNK_DEVICE_TREE) {
        let (start, length) = (tree.as_ptr().addr() - extra.as_ptr().addr(), tree.len());
        remove_nops(&mut extra[start..][..length]);
    }
    // SAFETY: the kernel says where this thread's buffer is.
    unsafe {
        Context::enter(boot_info.common.ipc_buffer, None, move || {
            if extensions(extra).is_some_and(|(chunk, _)| chunk.features & FEATURE_MCS != 0) {
                mcs::adopt_smp_abi(boot_info);
            }
            super::run(set_up(&boot_info.common, extra))
        })
    }
}

/// The kernel's announcement, and the rest of its chunk.
fn extensions(extra: &[u8]) -> Option<(Announcement, &[u8])> {
    Announcement::read_from_prefix(find_chunk(extra, CHUNK_EXTENSIONS)?).ok()
}

/// # Safety
/// The two are the kernel's, and this runs once.
async unsafe fn set_up(boot_info: &'static BootInfo, extra: &'static [u8]) -> Result<()> {
    let device_tree = find_chunk(extra, CHUNK_DEVICE_TREE).unwrap_or_default();
    let root = ROOT.call_once(|| Root {
        device_tree,
        bundle: bundle(),
    });
    identity::set(Identity {
        name: root.bundle.name(),
        number: protocol::ROOT,
        budget: None,
    });
    let extensions = extensions(extra);
    let announcement = extensions.map(|(announcement, _)| announcement);
    let clock =
        Clock::new(timebase(device_tree).ok_or(Error::NotFound("timebase in the device tree"))?);
    MACHINE.call_once(|| Machine {
        cores: boot_info.node_count,
        extensions: announcement.is_some(),
        features: announcement.map_or(0, |chunk| chunk.features),
        decodes_dumps: root.bundle.tool_decodes_dumps(),
        clock,
    });

    // SAFETY: this is the first use of the kernel's slots and untypeds.
    unsafe { cspace::set_up(boot_info) }?;
    for (slot, untyped) in boot_info.untyped.range().zip(&boot_info.untyped_list) {
        if untyped.is_device != 0 {
            // SAFETY: the slot holds device memory for good, which only `device` uses.
            let cap = unsafe { Untyped::from_cptr(slot) };
            device::add_untyped(untyped.address, cap, untyped.size_bits.into());
        }
    }
    if let Some(test_device) = device::find(finisher::COMPATIBLE)?.first() {
        let registers = Mmio::map(device::frame(test_device.address)?).await?;
        EXIT_DEVICE.call_once(|| registers);
    }
    // After the test device, which reports a heap that is too large.
    super::set_up_heap().await?;
    // The words that later kernels have added to the announcement.
    let later_word = |index: usize| {
        let (words, _) = extensions?.1.as_chunks();
        words.get(index).copied().map(usize::from_le_bytes)
    };
    if let Some(announcement) = announcement {
        let oldest = announcement.version;
        let latest = later_word(0).unwrap_or(oldest);
        assert!(
            (oldest..=latest).contains(&LATEST_VERSION),
            "the kernel has extensions of versions {oldest} to {latest}, and this SDK needs {LATEST_VERSION}"
        );
    }

    let offered = facts::offered_backend();
    let uintr_control = match offered.uses_sender_table() {
        true => later_word(1),
        false => announcement.map(|chunk| chunk.uintr_control),
    };
    let uintr_control = uintr_control.filter(|&slot| slot != 0);
    // SAFETY: the kernel says that the slot holds this capability.
    let control = uintr_control.map(|slot| unsafe { UintrControl::from_cptr(slot) });
    let backend = match (root.bundle.settings().uintr, offered, control) {
        (_, Backend::Uintc, _) if root.bundle.asks_for_uintc() => offered,
        (Uintr::Aia, Backend::Aia, _) => offered,
        (Uintr::Auto, Backend::Aia, Some(control)) if guest_traps_are_cheap(control)? => offered,
        _ => Backend::Notify,
    };
    let (broker, broker_doorbell) = broker::set_up().await?;
    let process = Process {
        arguments: root.bundle.arguments().collect(),
        grants: alloc::vec::Vec::new(),
        programs: (root.bundle.programs().map(|own| (own.name, own.elf))).collect(),
        core: 0,
        priority: DEFAULT_PRIORITY,
        priority_ceiling: u8::MAX,
        backend,
        boot_time: device::rtc::boot_time().await?,
        uintr_control,
        faults: memory::allocate_for_sdk::<Endpoint>().await?.leak().cptr(),
        broker: broker.cptr(),
        broker_doorbell: broker_doorbell.cptr(),
    };
    PROCESS.call_once(|| process);
    device::entropy::seed().await;
    broker::start().await?;
    watchdog::start(root.bundle.settings().time_limit).await
}

fn bundle() -> Bundle<'static> {
    // SAFETY: a static is valid to read. Volatile, since the tool fills it in after linking.
    let Locator {
        address, length, ..
    } = unsafe { core::ptr::read_volatile(&LOCATOR) };
    if length == 0 {
        return Bundle::default();
    }
    // SAFETY: the tool put the bundle there as a segment of the image, which nothing writes.
    let bytes = unsafe { core::slice::from_raw_parts(address as *const u8, length as usize) };
    Bundle::parse(bytes).expect("the bundle is whole")
}

fn timebase(device_tree: &[u8]) -> Option<u64> {
    let frequency = Fdt::new(device_tree)
        .ok()?
        .find_node("/cpus")?
        .property("timebase-frequency")?
        .as_usize()?;
    (frequency != 0).then_some(frequency as u64)
}

/// A thread with a guest file still traps for its syscalls and to hand over its core. An emulator
/// makes those traps ten times dearer, which costs more than the doorbells save.
fn guest_traps_are_cheap(control: UintrControl) -> Result<bool> {
    let time_traps = || {
        let sample = |_| {
            let start = trap::ticks();
            (0..8).for_each(|_| _ = trap::identify(0));
            trap::ticks() - start
        };
        (0..8).map(sample).min().unwrap_or(0)
    };
    let plain = time_traps();
    let doorbell = Slot::new()?;
    control.uintr_attach_blocking(INITIAL_TCB, doorbell.path())?;
    let guest = time_traps();
    INITIAL_TCB.tcb_detach_uintr_blocking()?;
    Ok(guest <= 2 * plain)
}

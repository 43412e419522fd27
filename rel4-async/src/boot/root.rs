//! The start of the root task, and what only it has.

use super::{INITIAL_TCB, MACHINE, Machine, PROCESS, Process, watchdog};
use crate::cap::{Endpoint, Rights, UintrControl};
use crate::device::{self, Mmio};
use crate::identity::{self, Identity};
use crate::memory::{self, PAGE_SIZE, Slot};
use crate::runtime::Context;
use crate::thread::{Backend, DEFAULT_PRIORITY};
use crate::time::Clock;
use crate::{Error, Result, broker, explain};
use core::fmt;
use fdt::Fdt;
use rel4_sys::boot_info::{BootInfo, CHUNK_DEVICE_TREE, CHUNK_EXTENSIONS, find_chunk};
use rel4_sys::bundle::{Bundle, Locator, Uintr};
use rel4_sys::extension::{Announcement, EXTENSION_VERSION};
use rel4_sys::trap;
use spin::Once;
use zerocopy::FromBytes;

#[used]
#[cfg_attr(target_os = "none", unsafe(link_section = ".rel4.locator"))]
static LOCATOR: Locator = Locator::EMPTY;

pub struct Root {
    pub device_tree: &'static [u8],
    pub bundle: Bundle<'static>,
}

static ROOT: Once<Root> = Once::new();
static EXIT_DEVICE: Once<Mmio> = Once::new();

pub fn is_this_process() -> bool {
    ROOT.get().is_some()
}

/// `Denied` in a child process, with a warning that only the root may do `action`.
pub fn get(action: fmt::Arguments) -> Result<&'static Root> {
    ROOT.get().ok_or_else(|| {
        explain::warn(format_args!("only the root process may {action}"));
        Error::Denied
    })
}

/// As [`get`], for `what` a child can have only as a grant.
pub fn get_for(what: fmt::Arguments) -> Result<&'static Root> {
    get(format_args!(
        "{what}: do that there, pass the capability with `.grant(name, ..)`, \
         and take it here with `env.granted(name)`"
    ))
}

/// # Safety
/// `address` is that of the kernel's BootInfo.
pub(super) unsafe fn start(address: usize) -> ! {
    // SAFETY: BootInfo and the extra chunks a page after it are mapped for good, and never written.
    let (boot_info, extra) = unsafe {
        let boot_info = &*(address as *const BootInfo);
        (
            boot_info,
            core::slice::from_raw_parts((address + PAGE_SIZE) as *const u8, boot_info.extra_length),
        )
    };
    // SAFETY: the kernel says where this thread's buffer is.
    unsafe {
        Context::enter(boot_info.ipc_buffer, None, || {
            super::run(set_up(boot_info, extra))
        })
    }
}

async fn set_up(boot_info: &'static BootInfo, extra: &'static [u8]) -> Result<()> {
    let device_tree = find_chunk(extra, CHUNK_DEVICE_TREE).unwrap_or_default();
    let root = ROOT.call_once(|| Root {
        device_tree,
        bundle: bundle(),
    });
    identity::set(Identity {
        name: root.bundle.name(),
        number: broker::ROOT,
        budget: None,
    });
    let announcement = find_chunk(extra, CHUNK_EXTENSIONS)
        .and_then(|chunk| Some(Announcement::read_from_prefix(chunk).ok()?.0));
    let clock =
        Clock::new(timebase(device_tree).ok_or(Error::NotFound("timebase in the device tree"))?);
    MACHINE.call_once(|| Machine {
        cores: boot_info.node_count,
        extensions: announcement.is_some(),
        decodes_dumps: root.bundle.tool_decodes_dumps(),
        clock,
    });

    memory::add_slots(boot_info.empty.range());
    for (slot, untyped) in boot_info.untyped.range().zip(&boot_info.untyped_list) {
        if untyped.is_device == 0 {
            memory::add_untyped(slot, untyped.size_bits.into());
        }
    }
    device::set_up(boot_info).await?;
    if let Some(test_device) = device::find("sifive,test0")?.first() {
        let registers = Mmio::map(device::frame(test_device.address)?).await?;
        EXIT_DEVICE.call_once(|| registers);
    }
    // After the test device, which reports a heap that is too large.
    super::set_up_memory().await?;
    if let Some(Announcement { version, .. }) = announcement {
        assert!(
            version == EXTENSION_VERSION,
            "the kernel has extensions of version {version}, and this SDK needs {EXTENSION_VERSION}"
        );
    }

    let uintr_control = announcement
        .map(|chunk| UintrControl(chunk.uintr_control))
        .filter(|control| control.0 != 0);
    let backend = match (root.bundle.settings().uintr, uintr_control) {
        (Uintr::Aia, Some(_)) => Backend::Aia,
        (Uintr::Auto, Some(control)) if guest_traps_are_cheap(control)? => Backend::Aia,
        _ => Backend::Notify,
    };
    let broker_endpoint = memory::allocate::<Endpoint>().await?.leak();
    let process = Process {
        arguments: root.bundle.arguments().collect(),
        grants: alloc::vec::Vec::new(),
        core: 0,
        priority: DEFAULT_PRIORITY,
        backend,
        uintr_control,
        faults: memory::allocate::<Endpoint>().await?.leak(),
        broker: Endpoint(
            Slot::mint(broker_endpoint, Rights::all(), broker::badge(broker::ROOT))
                .await?
                .leak(),
        ),
    };
    PROCESS.call_once(|| process);
    broker::start(broker_endpoint).await?;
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

/// Ends the machine.
pub fn exit(status: u8) -> ! {
    if let Some(device) = EXIT_DEVICE.get() {
        device.write(0, rel4_sys::image::exit_command(status));
    }
    // Not a halt, whose status would be 0: without the device, the run ends at its time limit.
    loop {
        trap::yield_thread();
    }
}

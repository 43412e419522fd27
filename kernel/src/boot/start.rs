//! Starting the cores.
#![allow(unsafe_code)]

use super::root_task;
use crate::arch::paging::{WINDOW_SIZE, pointer};
use crate::arch::platform::{self, Platform};
use crate::arch::power::fail;
use crate::arch::{console, setup};
use crate::kernel::{Kernel, system};
use crate::options::Options;
use crate::smp::{self, Guard};
use crate::{abi, cspace, trap, uintr};
use fdt::Fdt;
use rel4_sys::hardware::device_tree::remove_nops;

/// Where each core comes from the entry code. The first to arrive is the one that the firmware
/// started, and only it is given a device tree.
///
/// # Safety
/// Each core calls this once, with the top of a stack of its own. The first one's `tree_address` is
/// what the firmware passed.
#[unsafe(no_mangle)]
unsafe extern "C" fn rel4_start(id: usize, tree_address: usize, arrival: usize, stack: usize) -> ! {
    if arrival != 0 {
        // SAFETY: by this function's contract, this is the core's only arrival, on its own stack.
        trap::schedule(unsafe { join(platform::wait(), id, stack) })
    }
    // SAFETY: by this function's contract the firmware passed the address, and only this core gets here.
    let Some(tree) = (unsafe { read_tree(tree_address) }) else {
        fail(format_args!("the firmware passed no device tree"));
    };
    // SAFETY: the firmware's tree describes the machine. Only the first core to arrive gets here, it
    // has not used the platform yet, and the others begin with `platform::wait` above.
    let platform = unsafe { platform::discover(&tree, id, abi::CORES) };
    let platform = platform.unwrap_or_else(|reason| fail(format_args!("{reason}")));
    let ignore = |word| console::report(format_args!("ignoring the unknown boot option `{word}`"));
    let options = Options::parse(platform::boot_arguments(&tree), ignore);
    let options = options.unwrap_or_else(|reason| fail(format_args!("{reason}")));

    // SAFETY: by this function's contract, this is the core's only arrival, on its own stack.
    let guard = unsafe { join(platform, id, stack) };
    let k = &*guard;
    smp::configure(k, platform.core_ids().len(), options);
    uintr::create_doorbells(k, cspace::list_head(k));
    if let Err(reason) = root_task::create(k, &tree, tree_address) {
        fail(format_args!("cannot load the root task: {reason}"));
    }
    for &other in platform.core_ids().iter().filter(|&&other| other != id) {
        setup::start(other);
    }
    trap::schedule(guard)
}

/// # Safety
/// The firmware passed this address, and nothing else refers to the tree yet.
unsafe fn read_tree(address: usize) -> Option<Fdt<'static>> {
    let start = (address < WINDOW_SIZE).then(|| pointer(address))?;
    // SAFETY: the firmware passes a device tree in RAM, which is the kernel's from then on. The first
    // reference is used only for the size, and the bytes are left alone until the root task runs.
    let bytes = unsafe {
        let size = Fdt::from_ptr(start).ok()?.total_size();
        core::slice::from_raw_parts_mut(start, size)
    };
    remove_nops(bytes);
    Fdt::new(bytes).ok()
}

/// Prepares the core with this hardware ID, and takes the lock.
///
/// # Safety
/// That core runs this code, for the first time, and `stack` is the top of a stack of its own.
unsafe fn join(platform: &Platform, id: usize, stack: usize) -> Guard<Kernel> {
    let core = platform.core_ids().iter().position(|&own| own == id);
    let core = core.expect("only the cores of the platform are started");
    setup::init(core);
    // SAFETY: the caller vouches that this is the core's first guard, and for the stack.
    unsafe {
        let guard = system().core(core).enter();
        guard.set_stack(stack);
        guard
    }
}

//! Starting the cores.
#![allow(unsafe_code)]

use super::options::Options;
use super::root_task;
use crate::kernel::Kernel;
use crate::machine::platform::{self, Platform};
use crate::machine::power::fail;
use crate::machine::{entry, hart};
use crate::object::memory;
use crate::object::reference::WINDOW_SIZE;
use fdt::Fdt;

/// Where each hart comes from the entry code. The first to arrive is the firmware's boot hart, and
/// only it is given a device tree.
pub extern "C" fn start(hart_id: usize, tree_address: usize, arrival: usize, stack: usize) -> ! {
    if arrival != 0 {
        join(platform::get(), hart_id, stack).leave()
    }
    // SAFETY: the firmware passes a device tree in RAM. It is left alone until the root task runs.
    let tree = (tree_address < WINDOW_SIZE)
        .then(|| unsafe { Fdt::from_ptr(memory::pointer(tree_address)) });
    let Some(Ok(tree)) = tree else {
        fail(format_args!("the firmware passed no device tree"));
    };
    let platform =
        platform::discover(&tree, hart_id).unwrap_or_else(|reason| fail(format_args!("{reason}")));
    let options = Options::parse(platform::boot_arguments(&tree));
    let options = options.unwrap_or_else(|reason| fail(format_args!("{reason}")));

    let kernel = join(platform, hart_id, stack);
    kernel.shared().options.set(options);
    kernel.create_doorbells();
    if let Err(reason) = root_task::create(kernel, &tree, tree_address) {
        fail(format_args!("cannot load the root task: {reason}"));
    }
    for &other in platform
        .hart_ids()
        .iter()
        .filter(|&&other| other != hart_id)
    {
        if let Some(error) = sbi_rt::hart_start(other, entry::kernel_memory().start, 0).err() {
            fail(format_args!("cannot start hart {other}: {error:?}"));
        }
    }
    kernel.leave()
}

/// Makes this hart a core, and takes the lock.
fn join(platform: &Platform, hart_id: usize, stack: usize) -> &'static Kernel {
    let core = platform.hart_ids().iter().position(|&id| id == hart_id);
    let core = core.expect("only the harts of the platform are started");
    hart::init(core);
    // SAFETY: each hart arrives once, and has a core and a stack of its own.
    unsafe { Kernel::start(core, platform.hart_ids().len(), stack) }
}

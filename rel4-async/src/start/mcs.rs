//! The first steps of the root task on a kernel with MCS.
//!
//! They give its thread the `smp` ABI and time that it can share. Every later thread and process
//! inherits both, so the rest of the SDK is the same on both kernels.

use crate::cap::{Capability, INITIAL_TCB};
use crate::syscall::Invocation;
use rel4_sys::extension::ABI_SMP;
use rel4_sys::label::Label;
use rel4_sys::mcs::{McsBootInfo, ROOT_CONTEXT_SLOT};

/// Also gives BootInfo the layout that it has without MCS. The thread must have made no syscall but Call.
pub fn adopt_smp_abi(boot_info: &mut McsBootInfo) {
    let own = INITIAL_TCB.cptr();
    // SAFETY: neither changes memory or a slot, and the thread has no fault handler or caller to lose.
    let (set_abi, share) = unsafe {
        (
            Invocation::new(own, Label::TcbSetAbi, [], [ABI_SMP]),
            Invocation::new(own, Label::TcbShareSchedContext, [ROOT_CONTEXT_SLOT], []),
        )
    };
    (set_abi.trap().and_then(|_| share.trap())).expect("the kernel has announced these");
    boot_info.undo_sel4_order();
}

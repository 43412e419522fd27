//! User interrupts by the N extension and a UINTC, whose threads stay in U-mode.
//!
//! The interrupt is delegated, and a receiver is active, only while its thread is a core's current one.
//! All but [`receivers`] are called only where that is not 0.

use super::context::HandlerContext;
use super::device_tree::{controllers, harts::Harts};
use super::mmio::{self, Registers};
use super::probe::try_write;
use super::uintc_format::{
    MAX_RECEIVERS, RECEIVER_BYTES, configuration, receiver_register, table_register,
};
use super::{console, csr, platform};
use fdt::Fdt;
use rel4_sys::hardware::uintc::USER_INTERRUPT;

// A receiver's registers.
const CONFIGURATION: usize = 0x08;
/// A write adds vectors, and a read takes them all.
const PENDING: usize = 0x10;

/// The controller's registers, if threads can take its interrupt. Otherwise it reports why not, unless
/// the machine has no controller.
///
/// # Safety
/// The tree describes this machine.
#[allow(unsafe_code)]
pub(super) unsafe fn probe(tree: &Fdt<'_>, harts: &Harts) -> Option<Registers> {
    let usable = controllers::find_uintc(tree, harts)?.and_then(|memory| {
        try_write(csr::SUIRS, 0).ok_or("the harts lack the N extension")?;
        // The bit exists in `sie` only if `mideleg` has it.
        let enabled = try_write(csr::SIE, USER_INTERRUPT);
        csr::SIE.write(0);
        (enabled.filter(|&bits| bits == USER_INTERRUPT))
            .ok_or("the firmware does not delegate its interrupt; see bit 0 of mideleg")?;
        // SAFETY: the caller guarantees that the controller is at these addresses.
        unsafe { Registers::new(memory) }.ok_or("it lies above the addresses that the kernel maps")
    });
    let report = |reason: &_| console::report(format_args!("the UINTC is not used: {reason}"));
    usable.inspect_err(report).ok()
}

/// Leaves this hart with no receiver, no table and nothing delegated.
pub(super) fn init_core(controller: Registers) {
    csr::SEDELEG.write(0);
    csr::SUICFG.write(controller.physical());
    csr::SIDELEG.write(USER_INTERRUPT);
    swap_out();
}

/// How many receivers the machine has.
pub fn receivers() -> usize {
    let count = |controller: Registers| controller.size() / RECEIVER_BYTES;
    platform::get().uintc.map_or(0, count).min(MAX_RECEIVERS)
}

fn controller() -> Registers {
    (platform::get().uintc).expect("only a machine with a UINTC hands out a receiver")
}

fn write(receiver: u16, register: usize, value: u64) {
    let offset = usize::from(receiver) * RECEIVER_BYTES + register;
    mmio::fenced(|| controller().write(offset, value));
}

fn read_pending(receiver: u16) -> usize {
    mmio::fence();
    let pending: u64 = controller().read(usize::from(receiver) * RECEIVER_BYTES + PENDING);
    mmio::fence();
    pending as usize
}

/// Makes a receiver inactive, with no vector pending.
pub fn reset(receiver: u16) {
    write(receiver, CONFIGURATION, configuration(None));
    read_pending(receiver);
}

/// Makes these vectors pending. That interrupts the receiver's thread if it runs, on any core.
pub fn signal(receiver: u16, vectors: usize) {
    write(receiver, PENDING, vectors as u64);
}

/// Takes the pending vectors of the loaded receiver.
pub fn claim(receiver: u16) -> usize {
    // First, so that a vector which comes after the read raises the interrupt again.
    csr::UIP.clear(USER_INTERRUPT);
    read_pending(receiver)
}

/// Gives this core's registers to a thread. `entries` is the physical address of its sender table.
pub fn load(context: &HandlerContext, receiver: u16, entries: usize, core: usize) {
    csr::SIDELEG.write(USER_INTERRUPT);
    csr::USTATUS.write(context.status.into());
    csr::UIE.write(context.enabled.into());
    csr::UTVEC.write(context.vector);
    csr::USCRATCH.write(context.scratch);
    csr::UEPC.write(context.pc);
    csr::UCAUSE.write(context.cause);
    csr::UTVAL.write(context.value);
    csr::SUIRS.write(receiver_register(receiver));
    csr::SUIST.write(table_register(entries));
    // The controller raises the interrupt if vectors came meanwhile.
    let hart = platform::get().core_ids()[core] as u16;
    write(receiver, CONFIGURATION, configuration(Some(hart)));
}

/// Undoes [`load`].
pub fn unload(receiver: u16) -> HandlerContext {
    write(receiver, CONFIGURATION, configuration(None));
    swap_out()
}

/// Every thread can read the U-mode registers, so this leaves zeroes in them.
fn swap_out() -> HandlerContext {
    // The QEMU fork never lowers the line itself.
    csr::UIP.clear(USER_INTERRUPT);
    let context = HandlerContext {
        status: csr::USTATUS.swap(0) as u8,
        enabled: csr::UIE.swap(0) as u8,
        vector: csr::UTVEC.swap(0),
        scratch: csr::USCRATCH.swap(0),
        pc: csr::UEPC.swap(0),
        cause: csr::UCAUSE.swap(0),
        value: csr::UTVAL.swap(0),
    };
    csr::SUIRS.write(0);
    csr::SUIST.write(0);
    // Last, since `uip` and `uie` have only the bits that are delegated.
    csr::SIDELEG.write(0);
    context
}

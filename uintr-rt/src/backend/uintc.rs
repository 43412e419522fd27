//! The N extension with a UINTC: the thread stays in U-mode, and sends through its sender table.
//!
//! The controller cannot wake a thread that sleeps, so a receiver exports a page whose first word says
//! whether it does. A sender that finds it asleep signals its notification.
//!
//! | Receiver, [`sleep`](Uintc::sleep) | Sender, [`signal`](Uintc::signal) |
//! |---|---|
//! | store the flag | send the vector |
//! | fence | fence |
//! | Sleep, in which the kernel claims | load the flag |
//!
//! Whichever fence comes second sees the other side's write: the kernel finds the vector and does not
//! block, or the sender signals.

use super::Interface;
use super::instructions::{handler, riscv};
use crate::{Doorbell, Receiver, Sleep};
use machine::{fence, load_flag, read, send};
use rel4_sys::extension::FEATURE_UINTC;
use rel4_sys::hardware::uintc::{
    STATUS_ENABLED, STATUS_WAS_ENABLED, UIE, UIP, URET, USCRATCH, USER_INTERRUPT, USTATUS, UTVEC,
};
use rel4_sys::trap;

pub struct Uintc;

impl Interface for Uintc {
    const FEATURES: usize = FEATURE_UINTC;
    const EXPORTS_DOORBELL: bool = true;
    const USES_SENDER_TABLE: bool = true;
    const ROUTES_DEVICES: bool = false;
    const LOOK_ENTERS_KERNEL: bool = false;

    unsafe fn attach(receiver: &Receiver) {
        let has_flag = receiver.sleep_flag.is_some();
        assert!(
            has_flag,
            "no sender could wake this receiver: call `Receiver::exporting` first"
        );
        let handler: usize;
        riscv!("la {handler}, rel4_uintc_handler" => handler);
        riscv!("csrw {UTVEC}, {handler}", "csrw {USCRATCH}, {state}", @UTVEC, @USCRATCH; handler = handler; state = &receiver.handler);
        riscv!("csrw {UIE}, {bit}", @UIE; bit = USER_INTERRUPT);
        unmask();
    }

    fn detach() {
        riscv!("csrc {USTATUS}, {bit}", @USTATUS; bit = STATUS_ENABLED);
    }

    #[inline(never)]
    unsafe fn signal(doorbell: &Doorbell) {
        // SAFETY: the doorbell was imported, so its address holds the receiver's page or nothing.
        let is_asleep = || unsafe { load_flag(doorbell.address) } != 0;
        // The first look only saves a send that would interrupt the receiver as it wakes.
        if let Some(entry) = doorbell.entry.filter(|_| !is_asleep()) {
            // What the sender has written is seen before the vector.
            fence();
            send(entry.into());
            fence();
            if !is_asleep() {
                return;
            }
        }
        trap::signal(doorbell.notification);
    }

    fn resume_after_lost_doorbell(pc: usize) -> Option<usize> {
        (pc == load_flag as *const () as usize).then_some(pc + 4)
    }

    #[inline(never)]
    fn claim(receiver: &Receiver) {
        // First, so that a vector which comes after the read raises the interrupt again.
        riscv!("csrc {UIP}, {bit}", @UIP; bit = USER_INTERRUPT);
        fence();
        receiver.record(read());
        // What the sender wrote before sending is read only after the claim.
        fence();
    }

    #[inline(never)]
    fn claim_after_interrupt(receiver: &Receiver) {
        // The handler has masked, so the count stands still.
        receiver.interrupts_seen.set(receiver.interrupts());
        Self::claim(receiver);
        unmask();
    }

    #[inline(never)]
    fn sleep(receiver: &Receiver, sleep: Sleep) {
        if receiver.has_recorded() {
            return sleep.send_signal();
        }
        let set_flag = |value| receiver.sleep_flag.inspect(|flag| flag.set(value));
        set_flag(1);
        fence();
        receiver.sleep_in_kernel(sleep);
        set_flag(0);
    }
}

handler!(
    "rel4_uintc_handler",
    USCRATCH,
    USTATUS,
    STATUS_WAS_ENABLED,
    URET
);

#[inline]
fn unmask() {
    riscv!("csrs {USTATUS}, {bit}", @USTATUS; bit = STATUS_ENABLED);
}

#[cfg(target_arch = "riscv64")]
mod machine {
    use core::arch::asm;
    use rel4_sys::hardware::uintc::{READ_A0, SEND_A0};

    /// One instruction of four bytes at a known address. If a fault's handler skips it, the result is the
    /// page's address, which says "asleep".
    #[unsafe(naked)]
    pub unsafe extern "C" fn load_flag(page: usize) -> usize {
        core::arch::naked_asm!(
            ".option push",
            ".option norvc",
            "ld a0, 0(a0)",
            ".option pop",
            "ret"
        )
    }

    /// Orders memory and the controller's registers with each other, which Rust's fences do not.
    #[inline]
    pub fn fence() {
        // SAFETY: a fence changes no state.
        unsafe { asm!("fence iorw, iorw", options(nostack)) };
    }

    #[inline]
    pub fn send(entry: usize) {
        // SAFETY: it changes only the controller, and a handler preserves every register.
        unsafe { asm!(".4byte {}", const SEND_A0, in("a0") entry, options(nostack)) };
    }

    #[inline]
    pub fn read() -> usize {
        let vectors;
        // SAFETY: it changes only the controller and `a0`.
        unsafe { asm!(".4byte {}", const READ_A0, out("a0") vectors, options(nostack)) };
        vectors
    }
}

/// Elsewhere the instructions exist only in a loom model.
#[cfg(not(target_arch = "riscv64"))]
mod machine {
    use rel4_sys::extension::ring::Word;

    pub unsafe fn load_flag(page: usize) -> usize {
        // SAFETY: no page vanishes here, so the importer keeps the flag at this address.
        unsafe { &*core::ptr::with_exposed_provenance::<Word>(page) }.get()
    }

    macro_rules! modelled {
        ($(fn $name:ident($($argument:ident)?) $(-> $output:ty)? = $hook:ident;)*) => {$(
            pub fn $name($($argument: usize)?) $(-> $output)? {
                #[cfg(rel4_loom)]
                if let Some(model) = rel4_sys::trap::model::INSTRUCTIONS.get() {
                    return (model.$hook)($($argument)?);
                }
                unreachable!("a UINTC exists on RISC-V only")
            }
        )*};
    }

    modelled! {
        fn fence() = fence;
        fn send(_entry) = uipi_send;
        fn read() -> usize = uipi_read;
    }
}

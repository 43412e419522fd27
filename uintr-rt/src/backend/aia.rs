//! A guest interrupt file, as its thread sees it from VS-mode.
//!
//! QEMU updates a file's interrupt line without a lock, so under a race the line can be low with
//! an identity pending, or high with none, and a handler can be skipped. Hence the rules here: claim
//! until zero, lower the line after an empty wake-up, and never count on the handler having run.

use super::Interface;
use super::instructions::{handler, riscv};
use crate::{Doorbell, Receiver, Sleep};
use rel4_sys::extension::{FEATURE_GUEST_FILES, NO_DEADLINE};
use rel4_sys::hardware::csr::{
    EXTERNAL_INTERRUPT, SIREG, SISELECT, SSCRATCH, SSTATUS, STIMECMP, STOPEI, TIMER_INTERRUPT,
};
use rel4_sys::hardware::imsic;

const SSTATUS_SIE: usize = 1 << 1;
const SSTATUS_SPIE: usize = 1 << 5;
const SRET: u32 = 0x1020_0073;
/// The word of pending and enable bits for the identities from 64 up, which are not vectors.
const SPARE: usize = 1;

pub struct Aia;

impl Interface for Aia {
    const FEATURES: usize = FEATURE_GUEST_FILES;
    const EXPORTS_DOORBELL: bool = true;
    const USES_SENDER_TABLE: bool = false;
    const ROUTES_DEVICES: bool = true;
    const LOOK_ENTERS_KERNEL: bool = false;

    /// Installs the handler, and enables every vector.
    unsafe fn attach(receiver: &Receiver) {
        let handler: usize;
        riscv!("la {handler}, rel4_uintr_handler" => handler);
        riscv!("csrw stvec, {handler}", "csrw sscratch, {state}"; handler = handler; state = &receiver.handler);
        write_file(imsic::DELIVERY, 1);
        write_file(imsic::THRESHOLD, 0);
        write_file(imsic::enabled(0), !1);
        riscv!("csrw sie, {bits}"; bits = EXTERNAL_INTERRUPT);
        unmask();
    }

    fn detach() {
        mask();
    }

    #[inline]
    unsafe fn signal(doorbell: &Doorbell) {
        // SAFETY: the doorbell was imported, so its address holds a doorbell page or nothing. The
        // store changes no memory, and the importer's fault handler skips it if it faults.
        unsafe { store(doorbell.address, doorbell.vector.number()) }
    }

    fn resume_after_lost_doorbell(pc: usize) -> Option<usize> {
        let store_at = store as *const () as usize + 4;
        (pc == store_at).then_some(pc + 4)
    }

    #[inline]
    fn claim(receiver: &Receiver) {
        receiver.record(claim());
    }

    fn claim_after_interrupt(receiver: &Receiver) {
        // Masked here, by the handler or by the sleep, so the count stands still.
        receiver.interrupts_seen.set(receiver.interrupts());
        receiver.record(claim_after_wake());
        unmask();
    }

    fn sleep(receiver: &Receiver, sleep: Sleep) {
        mask();
        let in_kernel = sleep.signal.is_some() || !sleep.requests.is_empty();
        // Before the claim, since this write can race with a doorbell and hide it.
        if !in_kernel && receiver.deadline.replace(sleep.deadline) != sleep.deadline {
            set_deadline(sleep.deadline);
        }
        Self::claim(receiver);
        if receiver.has_recorded() {
            sleep.send_signal();
        } else if in_kernel {
            receiver.sleep_in_kernel(sleep);
        } else {
            wait(sleep.deadline != NO_DEADLINE);
        }
        Self::claim_after_interrupt(receiver);
    }
}

handler!("rel4_uintr_handler", SSCRATCH, SSTATUS, SSTATUS_SPIE, SRET);

/// Two instructions of four bytes each, so that the store has a known address.
#[cfg(target_arch = "riscv64")]
#[unsafe(naked)]
unsafe extern "C" fn store(page: usize, identity: usize) {
    // Rust's fences do not order device accesses.
    core::arch::naked_asm!(
        ".option push",
        ".option norvc",
        "fence w, o",
        "sw a1, 0(a0)",
        ".option pop",
        "ret"
    )
}

#[cfg(not(target_arch = "riscv64"))]
unsafe extern "C" fn store(_page: usize, _identity: usize) {
    unreachable!("doorbell pages exist on RISC-V only")
}

fn write_file(register: usize, value: usize) {
    riscv!("csrw {SISELECT}, {register}", "csrw {SIREG}, {value}", @SISELECT, @SIREG; register = register; value = value);
}

#[inline]
fn mask() {
    riscv!("csrc sstatus, {bit}"; bit = SSTATUS_SIE);
}

#[inline]
fn unmask() {
    riscv!("csrs sstatus, {bit}"; bit = SSTATUS_SIE);
}

/// Takes every pending vector.
#[inline]
fn claim() -> usize {
    let mut vectors = 0;
    // A sender that signals without pause must not keep this loop going: stop at the first repeat.
    // The line is then high, or the claim before the next sleep finds what is left.
    loop {
        let top: usize;
        riscv!("csrrw {top}, {STOPEI}, zero", @STOPEI => top);
        let bit = 1usize.wrapping_shl((top >> imsic::IDENTITY_SHIFT) as u32);
        if top == 0 || vectors & bit != 0 {
            break;
        }
        vectors |= bit;
    }
    // What the sender wrote before signalling is read only after the claim.
    riscv!("fence io, rw");
    vectors
}

/// Claims after a wake-up, and lowers a line that is stuck high.
#[inline]
fn claim_after_wake() -> usize {
    match claim() {
        0 => {
            // QEMU 7.2 updates the line at any write.
            write_file(imsic::THRESHOLD, 0);
            if is_line_high() {
                lower_line();
            }
            claim()
        }
        vectors => vectors,
    }
}

#[inline]
fn is_line_high() -> bool {
    let pending: usize;
    riscv!("csrr {pending}, sip" => pending);
    pending & EXTERNAL_INTERRUPT != 0
}

/// Makes a spare identity pending and clears it again. QEMU 10 lowers a line only if it remembers
/// having raised it. Left high, the line would end every sleep at once.
#[cold]
fn lower_line() {
    write_file(imsic::enabled(SPARE), 1);
    write_file(imsic::pending(SPARE), 1);
    write_file(imsic::pending(SPARE), 0);
    write_file(imsic::enabled(SPARE), 0);
}

/// Sets `stimecmp`.
fn set_deadline(ticks: u64) {
    riscv!("csrw {STIMECMP}, {ticks}", @STIMECMP; ticks = ticks);
}

/// Waits, masked, for a vector, and for the deadline if `timed`.
#[inline]
fn wait(timed: bool) {
    if timed {
        riscv!("csrs sie, {bit}", "wfi", "csrc sie, {bit}"; bit = TIMER_INTERRUPT);
    } else {
        riscv!("wfi");
    }
}

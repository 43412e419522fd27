//! VS-mode, in which a thread takes interrupts from a guest file without the kernel.

use super::context::GuestContext;
use super::csr::{self, STATUS_SPP};
use super::{imsic, mmu};
use crate::arch::File;
use crate::bits::set_bits;
use rel4_sys::hardware::imsic::THRESHOLD;

/// `hstatus`: `sret` enters virtual mode.
const VIRTUAL: usize = 1 << 7;
const VIRTUAL_SUPERVISOR: usize = 1 << 8;
const FILE_SHIFT: usize = 12;
const FILE: usize = 0x3f << FILE_SHIFT;
const TRAP_WFI: usize = 1 << 21;
/// `hstatus` and `vsstatus`: the mode below is 64 bits wide.
pub(super) const WIDTH_64: usize = 2 << 32;
const NEVER: u64 = u64::MAX;

/// The registers of a thread that was just attached.
pub fn initial_context() -> GuestContext {
    GuestContext {
        status: WIDTH_64 | csr::STATUS_FS_CLEAN,
        timer: NEVER,
        ..GuestContext::default()
    }
}

/// Makes the next return to a thread enter VS-mode, with its `wfi` not trapping.
pub fn load(context: &GuestContext, file: File) {
    csr::VSSTATUS.write(context.status);
    csr::VSTVEC.write(context.vector);
    csr::VSSCRATCH.write(context.scratch);
    csr::VSEPC.write(context.pc);
    csr::VSCAUSE.write(context.cause);
    csr::VSTVAL.write(context.value);
    csr::VSISELECT.write(context.select);
    csr::VSIE.write(context.enabled);
    // `unload` leaves these two at their defaults, and writing them is slow.
    if context.translation != 0 {
        csr::VSATP.write(context.translation);
        mmu::fence_guest_tables();
    }
    if context.timer != NEVER {
        csr::VSTIMECMP.write(context.timer as usize);
    }
    csr::HSTATUS.set(VIRTUAL | VIRTUAL_SUPERVISOR | usize::from(file.get()) << FILE_SHIFT);
    if !context.in_user_mode {
        csr::SSTATUS.set(STATUS_SPP);
    }
}

/// Undoes [`load`], and leaves nothing of the thread's that could wake the hart.
pub fn unload() -> GuestContext {
    let context = GuestContext {
        status: csr::VSSTATUS.read(),
        enabled: csr::VSIE.swap(0),
        vector: csr::VSTVEC.read(),
        scratch: csr::VSSCRATCH.read(),
        pc: csr::VSEPC.read(),
        cause: csr::VSCAUSE.read(),
        value: csr::VSTVAL.read(),
        translation: csr::VSATP.read(),
        select: csr::VSISELECT.read(),
        timer: csr::VSTIMECMP.read() as u64,
        in_user_mode: csr::SSTATUS.clear(STATUS_SPP) & STATUS_SPP == 0,
    };
    if context.translation != 0 {
        csr::VSATP.write(0);
    }
    if context.timer != NEVER {
        csr::VSTIMECMP.write(NEVER as usize);
    }
    csr::HSTATUS.clear(VIRTUAL | VIRTUAL_SUPERVISOR | FILE | TRAP_WFI);
    // VS-mode has no copies of these two, and writes the real ones.
    csr::SCOUNTEREN.write(csr::USER_COUNTERS);
    csr::SENVCFG.write(0);
    raise_hidden_signals();
    context
}

/// Whether the loaded thread's `wfi` enters the kernel.
pub fn trap_waits(trap: bool) {
    if trap {
        csr::HSTATUS.set(TRAP_WFI);
    } else {
        csr::HSTATUS.clear(TRAP_WFI);
    }
}

/// When the loaded thread's timer would end a `wfi`.
pub fn wake_time() -> u64 {
    match csr::VSIE.read() & csr::TIMER_INTERRUPT {
        0 => NEVER,
        _ => csr::VSTIMECMP.read() as u64,
    }
}

/// The four bytes at which the thread in VS-mode has just trapped, unless they cannot be fetched.
#[allow(unsafe_code)]
pub fn trapped_instruction() -> Option<usize> {
    let (status, guest_status) = (csr::SSTATUS.read(), csr::HSTATUS.read());
    let instruction: usize;
    // SAFETY: `hlvx` reads with the thread's own rights. If it faults, the hart goes to label 1 and
    // not to the kernel's vector, and interrupts are off. Of the registers that such a trap changes,
    // the two status registers are restored below, and the kernel has already read the others.
    unsafe {
        core::arch::asm!(
            ".option push",
            ".option arch, +h",
            "lla {vector}, 1f",
            "csrrw {vector}, stvec, {vector}",
            // In halves, because an instruction is aligned to two bytes only.
            "hlvx.hu {low}, ({pc})",
            "addi {pc}, {pc}, 2",
            "hlvx.hu {pc}, ({pc})",
            "slli {pc}, {pc}, 16",
            "or {instruction}, {low}, {pc}",
            ".balign 4",
            "1: csrw stvec, {vector}",
            ".option pop",
            pc = inout(reg) csr::SEPC.read() => _,
            instruction = inout(reg) 0usize => instruction,
            vector = out(reg) _,
            low = out(reg) _,
            options(nostack),
        );
    }
    csr::SSTATUS.write(status);
    csr::HSTATUS.write(guest_status);
    (instruction != 0).then_some(instruction)
}

/// Asks for an interrupt when one of these files is signalled, and returns those that already are. The
/// look afterwards is needed: QEMU can lose a signal that races with the write.
pub fn watch(files: u8) -> u8 {
    csr::HGEIE.write(files.into());
    csr::HGEIP.read() as u8 & files
}

/// Raises the interrupt for a watched file whose signal QEMU has hidden. It updates the lines of all
/// of a hart's files without a lock, so a claim on one file can undo a signal to another.
fn raise_hidden_signals() {
    for file in set_bits(csr::HGEIE.read() as u64) {
        with_file(file, || {
            // Reading an empty file leaves the lines alone, so it cannot hide another signal.
            if csr::VSTOPEI.read() != 0 {
                csr::VSISELECT.write(THRESHOLD);
                csr::VSIREG.write(csr::VSIREG.read());
            }
        });
    }
}

/// Empties and disables a file of this hart.
pub fn reset_file(file: File, identities: usize) {
    with_file(file.get().into(), || {
        for register in imsic::state_registers(identities) {
            csr::VSISELECT.write(register);
            csr::VSIREG.write(0);
        }
    });
    raise_hidden_signals();
}

/// Has the virtual supervisor's registers reach this file during `access`.
fn with_file(file: usize, access: impl FnOnce()) {
    let (status, select) = (csr::HSTATUS.clear(FILE), csr::VSISELECT.read());
    csr::HSTATUS.set(file << FILE_SHIFT);
    access();
    csr::VSISELECT.write(select);
    csr::HSTATUS.write(status);
}

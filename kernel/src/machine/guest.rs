//! VS-mode, in which a thread takes interrupts from a guest file without the kernel.

use super::csr::{self, STATUS_SPP};
use super::{imsic, mmu};
use crate::object::context::GuestContext;
use crate::object::set_bits;
use crate::object::thread::GuestFile;

/// `hstatus`: `sret` enters virtual mode.
const VIRTUAL: usize = 1 << 7;
const VIRTUAL_SUPERVISOR: usize = 1 << 8;
const FILE_SHIFT: usize = 12;
const FILE: usize = 0x3f << FILE_SHIFT;
const TRAP_TRANSLATION: usize = 1 << 20;
const TRAP_WFI: usize = 1 << 21;
/// `hstatus` and `vsstatus`: the mode below is 64 bits wide.
const WIDTH_64: usize = 2 << 32;
/// `hideleg`: the timer and external interrupts of VS-mode.
const DELEGATED: usize = 0x440;
/// `henvcfg`: VS-mode has `stimecmp`.
const OWN_TIMER: usize = 1 << 63;
const NEVER: u64 = u64::MAX;

/// The encoding of `wfi`.
pub const WFI: usize = 0x1050_0073;

/// How many guest files this hart can serve. It has the hypervisor extension.
pub(super) fn probe() -> usize {
    csr::HGEIE.write(usize::MAX);
    let files = csr::HGEIE.swap(0).count_ones() as usize;
    if mmu::init_guest_root(0) { files } else { 0 }
}

pub(super) fn init(core: usize) {
    assert!(mmu::init_guest_root(core), "the harts differ");
    csr::HSTATUS.write(WIDTH_64 | TRAP_TRANSLATION);
    csr::HEDELEG.write(0);
    csr::HIDELEG.write(DELEGATED);
    csr::HVICTL.write(0);
    csr::HVIP.write(0);
    csr::HENVCFG.write(OWN_TIMER);
    csr::HCOUNTEREN.write(csr::USER_COUNTERS);
    csr::HTIMEDELTA.write(0);
    csr::VSTIMECMP.write(NEVER as usize);
    csr::HGEIE.write(0);
    csr::HIE.write(csr::GUEST_FILE_INTERRUPT);
}

/// The registers of a thread that was just attached.
pub fn initial_context() -> GuestContext {
    GuestContext {
        status: WIDTH_64 | csr::STATUS_FS_CLEAN,
        timer: NEVER,
        ..GuestContext::default()
    }
}

/// Makes the next return to a thread enter VS-mode, with its `wfi` not trapping.
pub fn load(context: &GuestContext, file: GuestFile) {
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
    mend_watch();
    context
}

pub fn trap_wfi(trap: bool) {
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

/// Whether the loaded thread has page tables of its own.
pub fn translates() -> bool {
    csr::VSATP.read() != 0
}

/// Asks for an interrupt when one of these files is rung, and returns those that already are. The
/// look afterwards is needed: QEMU can lose a ring that races with the write.
pub fn watch(files: u8) -> u8 {
    csr::HGEIE.write(files.into());
    csr::HGEIP.read() as u8 & files
}

/// Raises the interrupt for a watched file whose ring QEMU has hidden. It updates the lines of all
/// of a hart's files without a lock, so a claim on one file can undo a ring on another.
fn mend_watch() {
    for file in set_bits(csr::HGEIE.read() as u64) {
        with_file(file, || {
            // Reading an empty file leaves the lines alone, so it cannot hide another ring.
            if csr::VSTOPEI.read() != 0 {
                csr::VSISELECT.write(imsic::THRESHOLD);
                csr::VSIREG.write(csr::VSIREG.read());
            }
        });
    }
}

/// Empties and disables a file of this hart.
pub fn reset_file(file: GuestFile, identities: usize) {
    with_file(file.get().into(), || {
        for register in imsic::state_registers(identities) {
            csr::VSISELECT.write(register);
            csr::VSIREG.write(0);
        }
    });
    mend_watch();
}

/// Has the virtual supervisor's registers reach this file during `access`.
fn with_file(file: usize, access: impl FnOnce()) {
    let (status, select) = (csr::HSTATUS.clear(FILE), csr::VSISELECT.read());
    csr::HSTATUS.set(file << FILE_SHIFT);
    access();
    csr::VSISELECT.write(select);
    csr::HSTATUS.write(status);
}

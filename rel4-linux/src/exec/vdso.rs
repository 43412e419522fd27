//! The vDSO: a shared library of one page, which reads the clocks without a syscall, and has the code
//! that a signal handler returns to.
#![allow(unsafe_code)]

use crate::abi::*;
use crate::base::{budget, clock};
use crate::fs::inode::Inode;
use crate::memory::State;
use crate::memory::areas::{Area, rights_of};
use alloc::rc::Rc;
use core::cell::OnceCell;
use zerocopy::IntoBytes;

const BYTES: usize = 1024;
/// The offset of the clock's factor and of the date at the machine's start, which are filled in here.
const CLOCK_DATA: usize = BYTES - 16;
const SIGNAL_RETURN: usize = CLOCK_DATA - 16;

#[cfg(target_arch = "riscv64")]
core::arch::global_asm!(
    r#"
    .pushsection .rodata.rel4_linux_vdso, "a"
    .option push
    .option norelax
    .option norvc
    .option arch, +m
    .balign 8
    .globl rel4_linux_vdso
rel4_linux_vdso:
.Lstart:
    // The ELF header, and the segments PT_LOAD and PT_DYNAMIC.
    .byte 0x7f, 'E', 'L', 'F', 2, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0
    .half 3, 243
    .word 1
    .quad 0, 64, 0
    .word 5
    .half 64, 56, 2, 64, 0, 0
    .word 1, 5
    .quad 0, 0, 0, {bytes}, {bytes}, 4096
    .word 2, 4
    .quad .Ldynamic - .Lstart, .Ldynamic - .Lstart, .Ldynamic - .Lstart, 112, 112, 8
.Ldynamic:
    // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT, DT_SONAME.
    .quad 4, .Lhash - .Lstart, 5, .Lnames - .Lstart, 6, .Lsymbols - .Lstart
    .quad 10, .Lnames_end - .Lnames, 11, 24, 14, 1, 0, 0
.Lsymbols:
    .quad 0, 0, 0
    .irp name, clock_gettime, gettimeofday
    .word .Lname_\name - .Lnames
    .byte 0x12, 0
    .half 1
    .quad .L\name - .Lstart, 4
    .endr
.Lhash:
    // One bucket, whose chain has both symbols.
    .word 1, 3, 1, 0, 2, 0
.Lnames:
    .asciz "", "linux-vdso.so.1"
.Lname_clock_gettime:
    .asciz "__vdso_clock_gettime"
.Lname_gettimeofday:
    .asciz "__vdso_gettimeofday"
    .byte 0, 0
.Lnames_end:

.Lclock_gettime:
    // The clocks 0 and 5 are the date, and 1, 4, 6 and 7 count from the start.
    li a7, {clock_gettime}
    sltiu t0, a0, 8
    beqz t0, .Lsyscall
    li t0, 0xf3
    srl t0, t0, a0
    andi t0, t0, 1
    beqz t0, .Lsyscall
    li t0, 0x21
    srl t0, t0, a0
    andi t0, t0, 1
    li t3, 1
    j .Lread
.Lgettimeofday:
    li a7, {gettimeofday}
    bnez a1, .Lsyscall
    beqz a0, .Lsyscall
    mv a1, a0
    li t0, 1
    li t3, 1000
.Lread:
    // Stores the time at a1, as the date if t0 is 1, with its fraction in units of t3 nanoseconds.
    lla t4, .Lclock_data
    rdtime t1
    ld t2, 0(t4)
    mulhu t5, t1, t2
    mul t1, t1, t2
    slli t5, t5, 32
    srli t1, t1, 32
    or t1, t1, t5
    ld t2, 8(t4)
    mul t2, t2, t0
    add t1, t1, t2
    li t2, 1000000000
    divu t0, t1, t2
    remu t1, t1, t2
    divu t1, t1, t3
    sd t0, 0(a1)
    sd t1, 8(a1)
    li a0, 0
    ret
.Lsyscall:
    ecall
    ret

    // Unwinders know a signal frame by exactly these two instructions.
    .org .Lstart + {signal_return}
    li a7, {rt_sigreturn}
    ecall
    .org .Lstart + {clock_data}
.Lclock_data:
    .quad 0, 0
    .option pop
    .popsection
    "#,
    bytes = const BYTES,
    clock_data = const CLOCK_DATA,
    signal_return = const SIGNAL_RETURN,
    clock_gettime = const __NR_clock_gettime,
    gettimeofday = const __NR_gettimeofday,
    rt_sigreturn = const __NR_rt_sigreturn,
);

// SAFETY: the assembly above defines that many bytes under this name, and nothing changes them.
unsafe extern "C" {
    safe static rel4_linux_vdso: [u8; BYTES];
}

rel4::thread_local! {
    static FILE: OnceCell<Rc<Inode>> = OnceCell::new();
}

fn make_file() -> Result<Rc<Inode>> {
    let (file, page) = (
        Inode::unnamed(S_IFREG, &Default::default()),
        budget::new_page()?,
    );
    page.write(0, &rel4_linux_vdso);
    page.write(
        CLOCK_DATA,
        [budget::host().clock_factor(), clock::boot_date()].as_bytes(),
    );
    file.insert(0, page)?;
    file.size.set(PAGE_SIZE as u64);
    Ok(file)
}

/// Returns its address.
pub fn map(state: &mut State) -> Result {
    let file = FILE
        .with(|own| own.get().cloned())
        .map_or_else(make_file, Ok)?;
    FILE.with(|own| _ = own.set(file.clone()));
    let addresses = state.find_free(PAGE_SIZE)?;
    let area = Area {
        end: addresses.end,
        rights: rights_of(PROT_EXEC),
        file: Some((file, 0)),
        ..Area::default()
    };
    state.map(addresses.start, area)?;
    state.signal_return = addresses.start + SIGNAL_RETURN;
    Ok(addresses.start)
}

//! A root task for MCS that stands in for Microkit's initialiser. It prints what that one depends on.
#![no_std]
#![no_main]

use core::arch::{asm, global_asm};
use core::fmt::{self, Write};
use core::ops::Range;

const CALL: isize = -1;
const DEBUG_PUT_CHAR: isize = -12;
const DEBUG_HALT: isize = -14;
const UNTYPED_RETYPE: usize = 1;
const CNODE_OBJECT: usize = 4;
const ROOT_CNODE: usize = 2;

// Words of BootInfo.
const IPC_BUFFER: usize = 4;
const FIRST_EMPTY: usize = 5;
const CNODE_BITS: usize = 17;
const SCHED_CONTROL_SLOTS: usize = 19;
const UNTYPED_SLOTS: usize = 21;
const UNTYPED_LIST: usize = 23;

// Words of the IPC buffer.
const MESSAGE: usize = 1;
const EXTRA_CAPS: usize = 122;

/// The RAM in which Microkit chooses addresses.
const RAM: Range<usize> = 0x8020_0000..0x1_0000_0000;

global_asm!(
    ".globl _start",
    "_start: la sp, 1f",
    "tail {main}",
    ".bss",
    ".balign 16",
    ".space 0x4000",
    "1:",
    main = sym main,
);

struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            syscall(DEBUG_PUT_CHAR, [byte.into(), 0, 0, 0, 0, 0]);
        }
        Ok(())
    }
}

/// Returns the label of the reply.
fn syscall(number: isize, [a0, mut a1, a2, a3, a4, a5]: [usize; 6]) -> usize {
    // SAFETY: no syscall of this program changes its memory, but for the IPC buffer.
    unsafe {
        asm!("ecall", in("a7") number, inout("a0") a0 => _, inout("a1") a1, inout("a2") a2 => _,
            inout("a3") a3 => _, inout("a4") a4 => _, inout("a5") a5 => _);
    }
    a1 >> 12
}

extern "C" fn main(boot_info: *const usize) -> ! {
    // SAFETY: the kernel maps BootInfo here, and the indices lie within it.
    let info = |index: usize| unsafe { boot_info.add(index).read() };
    let count = |slots: usize| info(slots + 1) - info(slots);
    writeln!(Console, "{} cores", count(SCHED_CONTROL_SLOTS)).unwrap();
    writeln!(Console, "a CNode of {} bits", info(CNODE_BITS)).unwrap();

    let mut missing = RAM.len();
    for index in 0..count(UNTYPED_SLOTS) {
        let [start, details] = [0, 1].map(|word| info(UNTYPED_LIST + 2 * index + word));
        let [bits, is_device, ..] = details.to_le_bytes();
        if is_device == 0 && RAM.contains(&start) {
            missing -= 1 << bits;
        }
        if start == RAM.start {
            // The kernel zeroes these 2 MiB, where it would otherwise lie itself.
            let buffer = info(IPC_BUFFER) as *mut usize;
            // SAFETY: the kernel maps the IPC buffer there, and these words lie within it.
            unsafe {
                buffer.add(MESSAGE + 4).write(info(FIRST_EMPTY));
                buffer.add(MESSAGE + 5).write(1);
                buffer.add(EXTRA_CAPS).write(ROOT_CNODE);
            }
            let (untyped, tag) = (
                info(UNTYPED_SLOTS) + index,
                UNTYPED_RETYPE << 12 | 1 << 7 | 6,
            );
            let error = syscall(CALL, [untyped, tag, CNODE_OBJECT, 16, 0, 0]);
            writeln!(Console, "error {error} from the first untyped").unwrap();
        }
    }
    writeln!(Console, "{missing} bytes of RAM are missing").unwrap();
    syscall(DEBUG_HALT, [0; 6]);
    unreachable!()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

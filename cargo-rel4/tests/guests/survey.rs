//! A root task without the SDK that prints what the kernel has found out about the board, and halts.
#![no_std]
#![no_main]

use core::arch::{asm, global_asm};
use core::fmt::{self, Write};

const CALL: isize = -1;
const DEBUG_PUT_CHAR: isize = -9;
const DEBUG_HALT: isize = -11;
const IRQ_CONTROL_GET: usize = 27;
const PAGE_GET_ADDRESS: usize = 38;
const UINTR_CONTROL_ATTACH: usize = 0x101;

// Slots.
const TCB: usize = 1;
const CNODE: usize = 2;
const IRQ_CONTROL: usize = 4;
const BOOT_INFO_FRAME: usize = 9;

// Words of BootInfo, with the extra chunks after it.
const CORES: usize = 2;
const IPC_BUFFER: usize = 4;
const FIRST_EMPTY: usize = 5;
const UNTYPED_SLOTS: usize = 19;
const UNTYPED_LIST: usize = 21;
const EXTRA: usize = 512;
const EXTENSIONS_CHUNK: usize = 0x7265_6c34;

/// The word of the IPC buffer where the extra capabilities begin.
const EXTRA_CAPS: usize = 122;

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

macro_rules! say {
    ($($text:tt)*) => { writeln!(Console, $($text)*).unwrap() };
}

struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            syscall(DEBUG_PUT_CHAR, [byte.into(), 0, 0, 0, 0, 0]);
        }
        Ok(())
    }
}

fn syscall(number: isize, mut words: [usize; 6]) -> [usize; 6] {
    let [a0, a1, a2, a3, a4, a5] = &mut words;
    // SAFETY: no syscall of this program changes its memory, but for the IPC buffer.
    unsafe {
        asm!("ecall", in("a7") number, inout("a0") *a0, inout("a1") *a1, inout("a2") *a2,
            inout("a3") *a3, inout("a4") *a4, inout("a5") *a5);
    }
    words
}

extern "C" fn main(boot_info: *const usize) -> ! {
    // SAFETY: the kernel maps BootInfo and its chunks here, and the indices lie within them.
    let info = |index: usize| unsafe { boot_info.add(index).read() };
    let call = |cap, label: usize, [a, b, c]: [usize; 3], caps: &[usize]| {
        let buffer = info(IPC_BUFFER) as *mut usize;
        // SAFETY: the kernel maps the IPC buffer there, with room for three capabilities.
        unsafe { buffer.add(EXTRA_CAPS).copy_from(caps.as_ptr(), caps.len()) };
        syscall(CALL, [cap, label << 12 | caps.len() << 7 | 3, a, b, c, 0])
    };

    say!("cores {}", info(CORES));
    let [.., min, max, _, _] = call(IRQ_CONTROL, IRQ_CONTROL_GET, [0; 3], &[CNODE]);
    say!("sources {min} to {max}");
    say!(
        "built at {:x}",
        call(BOOT_INFO_FRAME, PAGE_GET_ADDRESS, [0; 3], &[])[2]
    );
    for index in 0..info(UNTYPED_SLOTS + 1) - info(UNTYPED_SLOTS) {
        let [start, details] = [0, 1].map(|word| info(UNTYPED_LIST + 2 * index + word));
        let [bits, is_device, ..] = details.to_le_bytes();
        let kind = if is_device == 0 { "ram" } else { "device" };
        say!("{kind} {start:x} {:x}", start + (1 << bits));
    }

    // A chunk begins with its ID and its length in bytes.
    let mut chunk = EXTRA;
    while info(chunk) != EXTENSIONS_CHUNK {
        chunk += info(chunk + 1) / 8;
    }
    let control = info(chunk + 4);
    if control != 0 {
        call(
            control,
            UINTR_CONTROL_ATTACH,
            [info(FIRST_EMPTY), 64, 0],
            &[TCB, CNODE],
        );
        use_guest_registers();
    }
    say!("done");
    syscall(DEBUG_HALT, [0; 6]);
    unreachable!()
}

fn use_guest_registers() {
    let settings: usize;
    // SAFETY: these only read `senvcfg`, `sireg`, `stopei` and `stopi`, and set `siselect`.
    unsafe {
        asm!("csrr {}, 0x10a", out(reg) settings);
        asm!("csrw 0x150, {0}", "csrr {0}, 0x151", "csrr {0}, 0x15c", "csrr {0}, 0xdb0",
            inout(reg) 0x70 => _);
    }
    say!("attached with senvcfg {settings}");
    // SAFETY: `sstateen0` governs no state that this program uses. The kernel should stop it here.
    unsafe { asm!("csrwi 0x10c, 0") };
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

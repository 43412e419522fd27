//! The panic handler, and the record of a thread's state from which the host tool makes a backtrace.
//!
//! The thread in trouble may hold any lock, so nothing here takes one or allocates.

use super::{PROCESS, process};
use crate::cap::UserContext;
use crate::thread::Info;
use crate::{print, println};
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4_sys::message::CONTEXT_REGISTERS;
use rel4_sys::report::{MAX_WORDS, PANIC_STATUS, Report};

const PIECE_BYTES: usize = MAX_WORDS * size_of::<u64>();
/// The console is slow, so a record ends after this many pieces of stack that hold any frame.
const MAX_PIECES: usize = 64 * 1024 / PIECE_BYTES;

/// Prints the record of a thread that is stopped or is the caller.
pub fn dump(thread: &Info, context: &UserContext) {
    let mut registers = [0; MAX_WORDS];
    for (number, value) in CONTEXT_REGISTERS.into_iter().zip(context.to_words()) {
        registers[usize::from(number)] = value as u64;
    }
    let id = thread.stack.start as u64 ^ rel4_sys::trap::ticks();
    let (program, registers) = (process().name, &registers);
    let header = Report::Crash {
        id,
        program,
        registers,
    };
    print!("{header}");

    // Only return addresses and frame pointers lead to a caller. Leaving out the rest lets the
    // record pass over large buffers.
    let read = |address: usize| {
        // SAFETY: the stack is mapped and made of whole pieces, and nothing writes this part of it.
        let word = unsafe { (address as *const usize).read_volatile() };
        let matters = word < end_of_code() || thread.stack.contains(&word.wrapping_sub(1));
        if matters { word as u64 } else { 0 }
    };
    // After an overflow, the stack pointer is below the stack.
    let start = context.sp.max(thread.stack.start) & !(PIECE_BYTES - 1);
    let pieces = (start..thread.stack.end).step_by(PIECE_BYTES).map(|at| {
        let words = core::array::from_fn(|index| read(at + index * size_of::<u64>()));
        (at as u64, words)
    });
    for (address, words) in pieces
        .filter(|(_, words)| *words != [0; MAX_WORDS])
        .take(MAX_PIECES)
    {
        let words = &words;
        print!("{}", Report::Stack { id, address, words });
    }
    print!("{}", Report::CrashEnd { id });
}

fn end_of_code() -> usize {
    unsafe extern "C" {
        /// The linker defines it.
        static etext: u8;
    }
    (&raw const etext).addr()
}

#[cfg_attr(target_os = "none", panic_handler)]
#[cfg_attr(not(target_os = "none"), expect(dead_code))]
#[inline(never)]
fn panic(info: &core::panic::PanicInfo) -> ! {
    /// The context of the thread that panicked last.
    static PANICKING: AtomicUsize = AtomicUsize::new(0);

    let context = crate::runtime::context();
    // The runtime may be in any state, and what it has queued no longer matters.
    context.runtime.set(None);
    let process = PROCESS.get().map_or("starting", |process| process.name);
    let thread = context.thread.map_or("initial", |thread| &thread.name);
    let caller = ptr::from_ref(context).addr();
    match info.location() {
        // The first message could not be formatted, and this one may be the same.
        Some(place) if PANICKING.swap(caller, Relaxed) == caller => println!(
            "process '{process}', thread '{thread}' panicked at {place}:\nwhile formatting a panic's message"
        ),
        _ => println!("process '{process}', thread '{thread}' {info}"),
    }
    #[cfg(target_arch = "riscv64")]
    if let Some(thread) = context.thread {
        let mut here = UserContext::default();
        // SAFETY: this only reads registers.
        unsafe {
            core::arch::asm!("auipc {}, 0", "mv {}, sp", "mv {}, s0", out(reg) here.pc, out(reg) here.sp, out(reg) here.s[0]);
        }
        // It tells the tool which call panicked, where the frames do not.
        here.a[0] = info
            .location()
            .map_or(0, |place| ptr::from_ref(place).addr());
        dump(thread, &here);
    }
    crate::process::exit(PANIC_STATUS)
}

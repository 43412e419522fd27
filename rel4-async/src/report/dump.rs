//! What a thread prints when it panics, faults or runs out of time: text, and a record of its state
//! from which the host tool makes a backtrace.
//!
//! The thread in trouble may hold any lock, so nothing here takes one or allocates.

use crate::base::facts::MACHINE;
use crate::base::thread::Thread;
use crate::base::{context, identity};
use crate::cap::UserContext;
use crate::print;
use core::{fmt, ptr};
use rel4_sys::message::CONTEXT_REGISTERS;
use rel4_sys::tool::report::{DumpText, MAX_WORDS, PREFIX, Report};

const PIECE_BYTES: usize = MAX_WORDS * size_of::<u64>();
/// The console is slow, so a record ends after this many pieces of stack that hold any frame.
const MAX_PIECES: usize = 64 * 1024 / PIECE_BYTES;

/// The tool shows it in one piece once it is dropped.
pub struct Dump {
    id: u64,
    line: heapless::String<{ DumpText::MAX_BYTES }>,
}

impl Dump {
    /// A thread's dumps all have one ID, so that a panic within a dump completes it.
    pub fn begin() -> Self {
        let thread = ptr::from_ref(context()).addr() as u64;
        Self {
            id: identity::get().number << DumpText::PROCESS_SHIFT | thread,
            line: heapless::String::new(),
        }
    }

    /// Adds a line of text.
    pub fn line(&mut self, text: fmt::Arguments) {
        // Only a user's `Display` can fail, and what it wrote before is still of use.
        _ = fmt::write(self, text);
        _ = fmt::Write::write_char(self, '\n');
    }

    /// Adds the state of a thread.
    ///
    /// # Safety
    /// The thread is stopped or is the caller, and its stack is not freed meanwhile.
    pub unsafe fn backtrace(&self, thread: &Thread, context: &UserContext) {
        let mut registers = [0; MAX_WORDS];
        for (number, value) in CONTEXT_REGISTERS.into_iter().zip(context.to_words()) {
            registers[usize::from(number)] = value as u64;
        }
        let (id, program, registers) = (self.id, identity::get().name, &registers);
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
    }

    fn flush(&mut self) {
        let (id, text) = (self.id, &*self.line);
        match MACHINE.get().is_some_and(|machine| machine.decodes_dumps) {
            true => print!("{}", DumpText { id, text }),
            false => print!("{text}"),
        }
        self.line.clear();
    }
}

impl fmt::Write for Dump {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars().filter(|&own| own != PREFIX.into()) {
            // There is always room for one more.
            _ = self.line.push(character);
            if character == '\n' || self.line.len() + size_of::<char>() > DumpText::MAX_BYTES {
                self.flush();
            }
        }
        Ok(())
    }
}

impl Drop for Dump {
    fn drop(&mut self) {
        print!("{}", Report::CrashEnd { id: self.id });
    }
}

fn end_of_code() -> usize {
    unsafe extern "C" {
        /// The linker defines it.
        static etext: u8;
    }
    (&raw const etext).addr()
}

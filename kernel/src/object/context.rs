//! A thread's saved registers, and its IPC buffer.

use core::cell::Cell;
use core::mem::offset_of;
use rel4_sys::message::{
    CONTEXT_REGISTERS, IpcBuffer, MAX_CAPS, MAX_WORDS, MessageInfo, REGISTER_WORDS,
};
use rel4_sys::ring::Word;

/// Register numbers. The pc takes the place of `x0`.
pub mod register {
    pub const PC: usize = 0;
    pub const RA: usize = 1;
    pub const SP: usize = 2;
    pub const TP: usize = 4;
    pub const A0: usize = 10;
    pub const A1: usize = 11;
    pub const A2: usize = 12;
    pub const A7: usize = 17;
}
use register::{A0, A1, A2, PC};

/// The size of `ecall` and of `wfi`.
const TRAP_INSTRUCTION_SIZE: usize = 4;

/// The integer registers, as the trap vector saves them.
#[derive(Default)]
#[repr(C)]
pub struct Context {
    pub registers: [Cell<usize>; 32],
    /// The stack that the next trap runs on.
    pub kernel_stack: Cell<usize>,
    /// What the trap vector passes to the handler.
    pub kernel_argument: Cell<usize>,
    /// Where the thread goes on if the trap that it is in gets cancelled.
    restart_pc: Cell<usize>,
}

impl Context {
    #[inline]
    pub fn get(&self, register: usize) -> usize {
        self.registers[register].get()
    }

    #[inline]
    pub fn set(&self, register: usize, value: usize) {
        self.registers[register].set(value);
    }

    /// The register at this position of a `seL4_UserContext`.
    pub fn user_word(&self, position: usize, blocked: bool) -> usize {
        match usize::from(CONTEXT_REGISTERS[position]) {
            PC if blocked => self.restart_pc.get(),
            register => self.get(register),
        }
    }

    pub fn set_user_word(&self, position: usize, value: usize) {
        match usize::from(CONTEXT_REGISTERS[position]) {
            PC => self.jump(value),
            register => self.set(register, value),
        }
    }

    /// Makes the thread go on at `pc`, however its trap ends.
    pub fn jump(&self, pc: usize) {
        self.set(PC, pc);
        self.restart_pc.set(pc);
    }

    /// Moves past the instruction that trapped.
    #[inline]
    pub fn step(&self) {
        let pc = self.get(PC);
        self.restart_pc.set(pc);
        self.set(PC, pc.wrapping_add(TRAP_INSTRUCTION_SIZE));
    }

    /// Moves back, so that the instruction that trapped runs again.
    #[inline]
    pub fn rewind(&self) {
        self.set(PC, self.restart_pc.get());
    }

    #[inline]
    pub fn info(&self) -> MessageInfo {
        MessageInfo(self.get(A1))
    }

    /// The message words that travel in registers.
    #[inline]
    pub fn words(&self) -> &[Cell<usize>] {
        &self.registers[A2..A2 + REGISTER_WORDS]
    }

    /// Completes a message whose words are in place.
    #[inline]
    pub fn receive(&self, badge: usize, info: MessageInfo) {
        self.set(A0, badge);
        self.set(A1, info.0);
    }
}

/// The floating-point registers.
#[derive(Default)]
#[repr(C)]
pub struct FloatContext {
    pub registers: [Cell<u64>; 32],
    pub status: Cell<usize>,
}

/// The registers that a thread in VS-mode has besides.
#[derive(Clone, Copy, Default)]
pub struct GuestContext {
    pub status: usize,
    pub enabled: usize,
    pub vector: usize,
    pub scratch: usize,
    pub pc: usize,
    pub cause: usize,
    pub value: usize,
    pub translation: usize,
    pub select: usize,
    pub timer: u64,
    /// Whether the thread has lowered itself to VU-mode.
    pub in_user_mode: bool,
}

/// A [`IpcBuffer`] as the kernel sees it: user space may write to it at any time.
#[repr(C, align(1024))]
pub struct SharedBuffer {
    tag: Word,
    pub words: [Word; MAX_WORDS],
    user_data: Word,
    pub caps_or_badges: [Word; MAX_CAPS],
    pub receive_cnode: Word,
    pub receive_index: Word,
    pub receive_depth: Word,
}

const _: () = {
    assert!(offset_of!(SharedBuffer, words) == offset_of!(IpcBuffer, words));
    assert!(offset_of!(SharedBuffer, caps_or_badges) == offset_of!(IpcBuffer, caps_or_badges));
    assert!(offset_of!(SharedBuffer, receive_depth) == offset_of!(IpcBuffer, receive_depth));
};

//! A thread's saved registers.

use core::cell::Cell;
use rel4_sys::extension::foreign::CONTEXT_WORDS;
use rel4_sys::extension::ring::Word;
use rel4_sys::fault::FAULT_REGISTERS;
use rel4_sys::message::{CONTEXT_REGISTERS, MessageInfo, REGISTER_WORDS};

// Register numbers. The pc takes the place of `x0`.
const PC: usize = 0;
const RA: usize = 1;
const SP: usize = 2;
const TP: usize = 4;
const T0: usize = 5;
const A0: usize = 10;
const A1: usize = 11;
const A2: usize = 12;
const A6: usize = 16;
const A7: usize = 17;

/// The size of `ecall` and of `wfi`.
const TRAP_INSTRUCTION_SIZE: usize = 4;

/// The rounding mode and the exception flags.
const FLOAT_STATUS_BITS: usize = 0xff;

/// The integer registers, as the trap vector saves them.
#[derive(Default)]
#[repr(C)]
pub struct Context {
    registers: [Cell<usize>; 32],
    /// What the trap vector passes to the handler.
    pub(super) core: Cell<usize>,
    /// Where the thread goes on if the trap that it is in gets cancelled.
    restart_pc: Cell<usize>,
}

impl Context {
    #[inline]
    fn get(&self, register: usize) -> usize {
        self.registers[register].get()
    }

    #[inline]
    fn set(&self, register: usize, value: usize) {
        self.registers[register].set(value);
    }

    #[inline]
    pub fn pc(&self) -> usize {
        self.get(PC)
    }

    #[inline]
    pub fn syscall_number(&self) -> isize {
        self.get(A7).cast_signed()
    }

    /// A syscall's argument. Argument 0 is the capability address.
    #[inline]
    pub fn argument(&self, index: usize) -> usize {
        self.get(A0 + index)
    }

    /// The address of the reply object in a syscall of MCS.
    #[inline]
    pub fn reply_cptr(&self) -> usize {
        self.get(A6)
    }

    /// The address that MCS's NBSendRecv sends to.
    pub fn second_cptr(&self) -> usize {
        self.get(T0)
    }

    /// Sets the registers as a thread does before its trap.
    #[cfg(test)]
    pub fn prepare_syscall(&self, number: isize, arguments: &[usize]) {
        self.set(A7, number.cast_unsigned());
        (A0..)
            .zip(arguments)
            .for_each(|(register, &value)| self.set(register, value));
    }

    /// Sets the register that returns a badge, and that is a new thread's first argument.
    #[inline]
    pub fn set_result(&self, value: usize) {
        self.set(A0, value);
    }

    #[inline]
    pub fn set_info(&self, info: MessageInfo) {
        self.set(A1, info.0);
    }

    pub fn set_thread_pointer(&self, address: usize) {
        self.set(TP, address);
    }

    /// The registers after the pc that a fault reports, and that its reply may overwrite.
    #[inline(always)]
    pub fn fault_registers(&self) -> [&Cell<usize>; FAULT_REGISTERS] {
        core::array::from_fn(|index| match index {
            0 => &self.registers[SP],
            1 => &self.registers[RA],
            _ => &self.registers[A0 + index - 2],
        })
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

    /// Stores these registers and the floating-point ones, in the order of ReadContext.
    pub fn export(&self, float: &FloatContext, words: &[Word]) {
        let words = &words[..CONTEXT_WORDS];
        for index in 0..32 {
            words[index].set(self.get(index));
            words[32 + index].set(float.registers[index].get() as usize);
        }
        words[64].set(float.status.get());
    }

    /// Loads what [`export`](Self::export) stores. Returns whether a floating-point register has changed.
    pub fn import(&self, float: &FloatContext, words: &[Word]) -> bool {
        let words = &words[..CONTEXT_WORDS];
        let status = words[64].get() & FLOAT_STATUS_BITS;
        let mut changes = (float.status.replace(status) ^ status) as u64;
        for index in 0..32 {
            self.set(index, words[index].get());
            let value = words[32 + index].get() as u64;
            changes |= float.registers[index].replace(value) ^ value;
        }
        self.jump(self.pc());
        changes != 0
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
        self.set_result(badge);
        self.set_info(info);
    }
}

/// The floating-point registers.
#[derive(Default)]
#[repr(C)]
pub struct FloatContext {
    pub(super) registers: [Cell<u64>; 32],
    pub(super) status: Cell<usize>,
}

/// The registers that a thread in VS-mode has besides.
#[derive(Clone, Copy, Default)]
pub struct GuestContext {
    pub(super) status: usize,
    pub(super) enabled: usize,
    pub(super) vector: usize,
    pub(super) scratch: usize,
    pub(super) pc: usize,
    pub(super) cause: usize,
    pub(super) value: usize,
    pub(super) translation: usize,
    pub(super) select: usize,
    pub(super) timer: u64,
    /// Whether the thread has lowered itself to VU-mode.
    pub(super) in_user_mode: bool,
}

/// The U-mode interrupt registers of a thread that has a UINTC's receiver.
#[derive(Clone, Copy, Default)]
pub struct HandlerContext {
    pub(super) status: u8,
    pub(super) enabled: u8,
    pub(super) vector: usize,
    pub(super) scratch: usize,
    pub(super) pc: usize,
    pub(super) cause: usize,
    pub(super) value: usize,
}

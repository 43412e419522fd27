//! The frame that a signal handler gets on its stack, and the return from it.

use super::task::Task;
use crate::abi::*;

pub const ECALL_BYTES: usize = 4;
// Places in `Registers::integer`.
pub const PC: usize = 0;
pub const RA: usize = 1;
pub const SP: usize = 2;
pub const TP: usize = 4;
pub const A0: usize = 10;

structs! {
    /// The start of a `ucontext_t`.
    pub struct Context {
        flags: usize,
        link: usize,
        stack: SigStack,
        mask: u64, }

    /// The start of a frame.
    pub struct Head {
        info: [u64; SigInfo::BYTES / 8],
        context: Context,
    }
}

// Offsets in a frame, which starts with the `siginfo_t`.
const CONTEXT: usize = SigInfo::BYTES;
const REGISTERS: usize = CONTEXT + 176;
/// The last words, whose zeros say that no vector registers follow.
const EXTENSIONS: usize = FRAME_BYTES - 16;
const FRAME_BYTES: usize = CONTEXT + 960;

impl Task {
    /// Its alternate stack as `sigaltstack` describes it, for a thread with this stack pointer.
    pub fn signal_stack_at(&self, pointer: usize) -> SigStack {
        let mut stack = self.signal_stack.get();
        let is_on_it = pointer > stack.address && pointer - stack.address <= stack.size;
        stack.flags |= match stack.size {
            0 => SS_DISABLE,
            _ if is_on_it && stack.flags & SS_AUTODISARM == 0 => SS_ONSTACK,
            _ => 0,
        };
        stack
    }

    pub fn set_signal_stack(&self, pointer: usize, stack: SigStack) -> Result<()> {
        ensure(self.signal_stack_at(pointer).flags & SS_ONSTACK == 0, EPERM)?;
        self.signal_stack.set(match stack.flags & !SS_AUTODISARM {
            SS_DISABLE => SigStack::default(),
            0 | SS_ONSTACK if stack.size < MINSIGSTKSZ as usize => return Err(ENOMEM),
            0 | SS_ONSTACK => SigStack {
                flags: stack.flags & SS_AUTODISARM,
                ..stack
            },
            _ => return Err(EINVAL),
        });
        Ok(())
    }

    /// Saves its `registers` on the stack, and changes them to call the handler.
    pub fn enter_handler(&self, info: &SigInfo, action: SigAction) -> Result<()> {
        let registers = &mut *self.registers.borrow_mut();
        let has = |flag: u32| action.flags & u64::from(flag) != 0;
        let stack = self.signal_stack_at(registers.integer[SP]);
        let top = match has(SA_ONSTACK) && stack.flags & (SS_DISABLE | SS_ONSTACK) == 0 {
            true => stack.address.wrapping_add(stack.size),
            false => registers.integer[SP],
        };
        let frame = top.wrapping_sub(FRAME_BYTES) & !15;
        ensure(
            stack.flags & SS_ONSTACK == 0 || frame > stack.address,
            EFAULT,
        )?;
        let (context, mask) = (
            frame.wrapping_add(CONTEXT),
            self.saved_mask.get().unwrap_or(self.mask.get()),
        );
        let head = Head {
            info: info.padded(),
            context: Context {
                flags: 0,
                link: 0,
                stack,
                mask,
            },
        };
        self.user.write(frame, &head)?;
        self.user.write(frame.wrapping_add(REGISTERS), registers)?;
        self.user.write(frame + EXTENSIONS, &[0u64; 2])?;
        self.saved_mask.set(None);

        let integer = &mut registers.integer;
        (integer[PC], integer[SP]) = (action.handler, frame);
        integer[RA] = self.user.memory().with(|state| state.signal_return);
        integer[A0..A0 + 3].copy_from_slice(&[info.signal as usize, frame, context]);
        let own = if has(SA_NODEFER) {
            0
        } else {
            signal_bit(info.signal)
        };
        self.set_mask(self.mask.get() | action.mask | own);
        if has(SA_RESETHAND) {
            self.process.set_action(info.signal, SigAction::default());
        }
        if stack.flags & SS_AUTODISARM != 0 {
            self.signal_stack.take();
        }
        Ok(())
    }

    /// Restores what the frame at the stack pointer holds.
    pub fn leave_handler(&self, frame: usize) -> Result<()> {
        let context: Context = self.user.read(frame.wrapping_add(CONTEXT))?;
        self.user.read_into(
            frame.wrapping_add(REGISTERS),
            &mut *self.registers.borrow_mut(),
        )?;
        self.has_new_registers.set(true);
        self.set_mask(context.mask);
        _ = self.set_signal_stack(frame, context.stack);
        Ok(())
    }
}

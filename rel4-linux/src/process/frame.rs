//! The frame that a signal handler gets on its stack, and the return from it.

use super::task::Task;
use crate::abi::*;
use rel4::foreign::Registers;

pub const ECALL_BYTES: usize = 4;
// Places in `Registers::integer`.
pub const PC: usize = 0;
pub const RA: usize = 1;
pub const SP: usize = 2;
pub const TP: usize = 4;
pub const A0: usize = 10;

/// A `ucontext_t`.
#[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
struct Context {
    flags: usize,
    link: usize,
    stack: SigStack,
    mask: u64,
    unused: [u64; 16],
    registers: Registers,
    /// Room for the registers of the Q extension.
    reserved: [u64; 33],
}

const _: () =
    assert!(size_of::<Context>() == 960 && core::mem::offset_of!(Context, registers) == 176);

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

    /// Saves `registers` on the stack, and changes them to call the handler.
    pub fn enter_handler(
        &self,
        registers: &mut Registers,
        info: &SigInfo,
        action: SigAction,
    ) -> Result<()> {
        let has = |flag: u32| action.flags & u64::from(flag) != 0;
        let stack = self.signal_stack_at(registers.integer[SP]);
        let top = match has(SA_ONSTACK) && stack.flags & (SS_DISABLE | SS_ONSTACK) == 0 {
            true => stack.address.wrapping_add(stack.size),
            false => registers.integer[SP],
        };
        let frame = top.wrapping_sub(size_of::<SigInfo>() + size_of::<Context>()) & !15;
        ensure(
            stack.flags & SS_ONSTACK == 0 || frame > stack.address,
            EFAULT,
        )?;
        let context_address = frame.wrapping_add(size_of::<SigInfo>());
        let context = Context {
            flags: 0,
            link: 0,
            stack,
            mask: self.saved_mask.take().unwrap_or(self.mask.get()),
            unused: [0; _],
            registers: *registers,
            reserved: [0; _],
        };
        self.user.write(frame, info)?;
        self.user.write(context_address, &context)?;

        let integer = &mut registers.integer;
        (integer[PC], integer[SP]) = (action.handler, frame);
        integer[RA] = self.user.memory().with(|state| state.signal_return);
        integer[A0..A0 + 3].copy_from_slice(&[info.signal as usize, frame, context_address]);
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

    /// The registers in the frame at the stack pointer. It restores the rest of that.
    pub fn leave_handler(&self, pointer: usize) -> Result<Registers> {
        let context: Context = (self.user).read(pointer.wrapping_add(size_of::<SigInfo>()))?;
        self.set_mask(context.mask);
        _ = self.set_signal_stack(pointer, context.stack);
        Ok(context.registers)
    }
}

//! `seL4_Call` by a trap, for setting up and for the broker.
#![allow(unsafe_code)]

use crate::error::{Error, Result, check_label};
use core::array;
use rel4_sys::label::{Abi, Label};
use rel4_sys::message::{IpcBuffer, MessageInfo, REGISTER_WORDS};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

/// The depth at which a slot's number is its address.
pub(crate) const DEPTH: usize = usize::BITS as usize;

#[derive(Clone, Copy)]
pub struct Kernel {
    ipc_buffer: *mut IpcBuffer,
    abi: Abi,
}

impl Kernel {
    /// Finds out how the kernel numbers its labels, by asking the thread `tcb`.
    ///
    /// # Safety
    /// This is the IPC buffer of the only thread that uses the result, for as long as it does.
    pub unsafe fn new(ipc_buffer: *mut IpcBuffer, tcb: usize) -> Self {
        let abi = Abi::Smp;
        let smp = Self { ipc_buffer, abi };
        // SAFETY: with SMP this message is too short to do anything. Without, its label is one past the
        // last that a thread has.
        let abi = match unsafe { smp.invoke(tcb, Label::TcbSetFlags, &[], &[]) } {
            Err(Error::IllegalOperation) => Abi::SingleCore,
            _ => Abi::Smp,
        };
        Self { ipc_buffer, abi }
    }

    /// The label's number in a message.
    pub fn number(self, label: Label) -> usize {
        self.abi
            .number(label)
            .expect("every ABI has the labels that the library uses")
    }

    /// Returns the reply's label and its first words.
    ///
    /// # Safety
    /// The call unmaps and overwrites no memory that is in use.
    pub unsafe fn call<const REPLY: usize>(
        self,
        cptr: usize,
        label: usize,
        caps: &[usize],
        words: &[usize],
    ) -> (usize, [usize; REPLY]) {
        // SAFETY: the buffer is this thread's, as `new` demands, and the reference ends before the trap.
        let buffer = unsafe { &mut *self.ipc_buffer };
        buffer.words[..words.len()].copy_from_slice(words);
        buffer.caps_or_badges[..caps.len()].copy_from_slice(caps);
        let registers = Registers {
            first: cptr,
            info: MessageInfo::new(label, caps.len(), words.len()),
            words: array::from_fn(|index| buffer.words[index]),
        };
        // SAFETY: the caller vouches for the call, and no reference to the buffer is live.
        let reply = unsafe { trap::syscall(Syscall::Call, registers) };
        // SAFETY: as for the first reference.
        let buffer = unsafe { &mut *self.ipc_buffer };
        buffer.words[..REGISTER_WORDS].copy_from_slice(&reply.words);
        let words = array::from_fn(|index| buffer.words[index]);
        (reply.info.label(), words)
    }

    /// Invokes a kernel object.
    ///
    /// # Safety
    /// As for [`call`](Self::call).
    pub unsafe fn invoke(
        self,
        cptr: usize,
        label: Label,
        caps: &[usize],
        words: &[usize],
    ) -> Result {
        // SAFETY: the caller's promise is the same.
        let (label, []) = unsafe { self.call(cptr, self.number(label), caps, words) };
        check_label(label)
    }
}

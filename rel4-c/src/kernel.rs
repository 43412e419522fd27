//! Syscalls by a trap, in the calling thread's ABI: for setting up, for the broker and for printing.
#![allow(unsafe_code)]

use crate::error::{Error, Result, check_label};
use core::array;
use rel4_sys::label::{Abi, Label};
use rel4_sys::message::{IpcBuffer, MessageInfo, REGISTER_WORDS};
use rel4_sys::object::{CapKind, ObjectType};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

/// The depth at which a slot's number is its address.
pub(crate) const DEPTH: usize = usize::BITS as usize;

/// Whether the calling thread has the ABI of MCS. If so, this has printed `byte`.
///
/// No other syscall tells the ABIs apart without a capability that is known to be good.
fn print_if_mcs(byte: u8) -> bool {
    const NUMBER: Syscall = Syscall::DebugCapIdentify;
    const _: () =
        assert!(Abi::Mcs.syscall_number(Syscall::DebugPutChar).unwrap() == NUMBER as isize);
    // PutChar reads only the low byte and leaves the word as it is. No kind has so high a number.
    let word = 0x100 | usize::from(byte);
    trap::identify(word) == word
}

/// `seL4_DebugPutChar` for each byte.
pub fn print(bytes: &[u8]) {
    match bytes {
        [first, rest @ ..] if print_if_mcs(*first) => {
            (rest.iter()).for_each(|&byte| _ = print_if_mcs(byte))
        }
        _ => bytes.iter().copied().for_each(trap::put_char),
    }
}

/// The calling thread's ABI, as far as syscalls and kinds of capabilities go. `Smp` stands for
/// `SingleCore` too. Under MCS this prints a NUL.
pub fn find_abi() -> Abi {
    if print_if_mcs(0) { Abi::Mcs } else { Abi::Smp }
}

/// Whether the slot holds a capability of this kind.
pub fn holds(abi: Abi, cptr: usize, kind: CapKind) -> bool {
    let number = (abi.syscall_number(Syscall::DebugCapIdentify)).expect("every ABI has it");
    let registers = Registers {
        first: cptr,
        ..Registers::default()
    };
    // SAFETY: it only looks the slot up.
    unsafe { trap::raw(number, registers) }.first == abi.kind_number(kind)
}

#[derive(Clone, Copy)]
pub struct Kernel {
    ipc_buffer: *mut IpcBuffer,
    abi: Abi,
}

impl Kernel {
    /// Finds out how the kernel numbers its labels, by asking the thread `tcb`. `abi` is from
    /// [`find_abi`].
    ///
    /// # Safety
    /// This is the IPC buffer of the only thread that uses the result, for as long as it does.
    pub unsafe fn new(ipc_buffer: *mut IpcBuffer, tcb: usize, abi: Abi) -> Self {
        let kernel = Self { ipc_buffer, abi };
        if abi == Abi::Mcs {
            return kernel;
        }
        // SAFETY: with SMP this message is too short to do anything. Without, its label is one past the
        // last that a thread has.
        let abi = match unsafe { kernel.invoke(tcb, Label::TcbSetFlags, &[], &[]) } {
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

    /// The type's number in a retype.
    pub fn object_number(self, kind: ObjectType) -> usize {
        self.abi.object_number(kind)
    }

    pub fn is_empty(self, cptr: usize) -> bool {
        holds(self.abi, cptr, CapKind::Null)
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

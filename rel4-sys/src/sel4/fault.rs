//! Fault messages.

use crate::error::LookupFailure;
use crate::message::MessageInfo;
use core::fmt;

/// The most words in a fault message.
pub const MAX_FAULT_WORDS: usize = 11;

crate::numbered! {
    /// The label of a fault message.
    pub enum FaultLabel: usize {
        /// Words: pc, cptr, 1 if receiving, the lookup failure.
        Capability = 1,
        /// Words: pc, sp, ra, a0 to a7.
        UnknownSyscall = 2,
        /// Words: pc, sp, scause, 0.
        UserException = 3,
        /// Words: pc, address, 1 if fetching, the [`Access`].
        Memory = 5,
        /// Under MCS. Words: the scheduling context's badge, the microseconds consumed.
        Timeout = 6,
    }
}

crate::numbered! {
    /// The access that a VM fault refused.
    // As a byte, it would have an enum that holds it copied byte by byte.
    #[repr(usize)]
    pub enum Access: usize {
        /// An instruction fetch.
        Fetch = 1,
        /// A load.
        Load = 5,
        /// A store or an atomic operation.
        Store = 7,
    }
}

/// A decoded fault message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// `seL4_CapFault`.
    Capability {
        /// The address of the syscall.
        pc: usize,
        /// The capability address that did not resolve.
        cptr: usize,
        /// Whether the thread was about to receive.
        receiving: bool,
        /// What went wrong.
        failure: LookupFailure,
    },
    /// `seL4_UnknownSyscall`.
    UnknownSyscall {
        /// The address of the syscall.
        pc: usize,
        /// The number in `a7`.
        number: isize,
    },
    /// `seL4_UserException`.
    UserException {
        /// The address of the instruction.
        pc: usize,
        /// The value of `scause`.
        cause: usize,
    },
    /// `seL4_VMFault`.
    Memory {
        /// The address of the instruction.
        pc: usize,
        /// The address that it touched.
        address: usize,
        /// How it touched it.
        access: Access,
    },
    /// `seL4_Fault_Timeout`: under MCS, the thread's budget has run out.
    Timeout {
        /// The badge of its scheduling context.
        badge: usize,
        /// The microseconds that the context has consumed since they were last reported.
        consumed: usize,
    },
}

/// The registers that an unknown syscall reports between its pc and its number.
pub const FAULT_REGISTERS: usize = MAX_FAULT_WORDS - 2;

/// The message that reports a fault of a thread with these registers.
#[inline(always)]
pub fn report(
    fault: Fault,
    registers: [usize; FAULT_REGISTERS],
) -> (MessageInfo, [usize; MAX_FAULT_WORDS]) {
    let mut words = [0; MAX_FAULT_WORDS];
    let mut fill = |label: FaultLabel, fields: &[usize], length| {
        words[..fields.len()].copy_from_slice(fields);
        MessageInfo::new(label as usize, 0, length)
    };
    let info = match fault {
        Fault::Capability {
            pc,
            cptr,
            receiving,
            failure,
        } => {
            let ([kind, first, second, third], count) = failure.encode();
            let fields = [pc, cptr, receiving.into(), kind, first, second, third];
            fill(FaultLabel::Capability, &fields, 3 + count)
        }
        Fault::UnknownSyscall { pc, number } => {
            let [sp, ra, a0, a1, a2, a3, a4, a5, a6] = registers;
            let fields = [pc, sp, ra, a0, a1, a2, a3, a4, a5, a6, number as usize];
            fill(FaultLabel::UnknownSyscall, &fields, fields.len())
        }
        Fault::UserException { pc, cause } => {
            fill(FaultLabel::UserException, &[pc, registers[0], cause], 4)
        }
        Fault::Memory {
            pc,
            address,
            access,
        } => {
            let is_fetch = (access == Access::Fetch).into();
            fill(
                FaultLabel::Memory,
                &[pc, address, is_fetch, access as usize],
                4,
            )
        }
        Fault::Timeout { badge, consumed } => fill(FaultLabel::Timeout, &[badge, consumed], 2),
    };
    (info, words)
}

impl Fault {
    /// A label and words that [`decode`](Self::decode) reads as this fault.
    pub fn encode(self) -> (usize, [usize; MAX_FAULT_WORDS]) {
        let (info, words) = report(self, [0; _]);
        (info.label(), words)
    }

    /// Reads a fault message, padded with zeros. `None` if it is not one. The label is a [`FaultLabel`],
    /// which a handler with the ABI of MCS gets [renumbered](crate::label::Abi::fault_number).
    pub fn decode(label: usize, words: [usize; MAX_FAULT_WORDS]) -> Option<Self> {
        let [pc, second, third, fourth, ..] = words;
        Some(match FaultLabel::from_raw(label)? {
            FaultLabel::Capability => Self::Capability {
                pc,
                cptr: second,
                receiving: third != 0,
                failure: LookupFailure::decode([fourth, words[4], words[5], words[6]])?,
            },
            FaultLabel::UnknownSyscall => Self::UnknownSyscall {
                pc,
                number: words[10] as isize,
            },
            FaultLabel::UserException => Self::UserException { pc, cause: third },
            FaultLabel::Memory => Self::Memory {
                pc,
                address: second,
                access: Access::from_raw(fourth)?,
            },
            FaultLabel::Timeout => Self::Timeout {
                badge: words[0],
                consumed: second,
            },
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Capability {
                pc, cptr, failure, ..
            } => {
                write!(
                    f,
                    "capability fault on {cptr:#x} ({failure:?}) at pc {pc:#x}"
                )
            }
            Self::UnknownSyscall { pc, number } => {
                write!(f, "unknown syscall {number} at pc {pc:#x}")
            }
            Self::UserException { pc, cause: 2 } => write!(f, "illegal instruction at pc {pc:#x}"),
            Self::UserException { pc, cause } => write!(f, "exception {cause} at pc {pc:#x}"),
            Self::Memory {
                pc,
                address,
                access,
            } => {
                let verb = match access {
                    Access::Fetch => "fetching",
                    Access::Load => "reading",
                    Access::Store => "writing",
                };
                write!(f, "page fault {verb} {address:#x} at pc {pc:#x}")
            }
            Self::Timeout { consumed, .. } => write!(f, "out of budget after {consumed} µs"),
        }
    }
}

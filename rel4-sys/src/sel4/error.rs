//! Errors of invocations, and their form as a reply.

use core::fmt;

/// The most words in an error reply.
pub const MAX_ERROR_WORDS: usize = 5;

/// Why a capability address did not resolve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LookupFailure {
    /// The lookup started from the wrong kind of capability.
    InvalidRoot,
    /// A slot or page table on the way is empty.
    MissingCapability {
        /// Bits of the address still unresolved.
        bits_left: usize,
    },
    /// The depth does not end on a slot.
    DepthMismatch {
        /// Bits of the address still unresolved.
        bits_left: usize,
        /// Bits that the CNode resolves.
        bits_found: usize,
    },
    /// The address differs from a CNode's guard.
    GuardMismatch {
        /// Bits of the address still unresolved.
        bits_left: usize,
        /// The CNode's guard.
        guard: usize,
        /// The guard's size.
        guard_bits: usize,
    },
}

impl LookupFailure {
    /// The failure as message words, its kind first, and how many of them count.
    pub const fn encode(self) -> ([usize; 4], usize) {
        match self {
            Self::InvalidRoot => ([1, 0, 0, 0], 1),
            Self::MissingCapability { bits_left } => ([2, bits_left, 0, 0], 2),
            Self::DepthMismatch {
                bits_left,
                bits_found,
            } => ([3, bits_left, bits_found, 0], 3),
            Self::GuardMismatch {
                bits_left,
                guard,
                guard_bits,
            } => ([4, bits_left, guard, guard_bits], 4),
        }
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub const fn decode([kind, bits_left, second, third]: [usize; 4]) -> Option<Self> {
        Some(match kind {
            1 => Self::InvalidRoot,
            2 => Self::MissingCapability { bits_left },
            3 => Self::DepthMismatch {
                bits_left,
                bits_found: second,
            },
            4 => Self::GuardMismatch {
                bits_left,
                guard: second,
                guard_bits: third,
            },
            _ => return None,
        })
    }
}

/// `seL4_Error`, with the details that the kernel sends along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KernelError {
    /// An argument is not valid.
    InvalidArgument {
        /// Which one.
        argument: usize,
    },
    /// A capability is of the wrong kind or in the wrong state.
    InvalidCapability {
        /// Which one; 0 is the invoked capability.
        capability: usize,
    },
    /// The object does not offer this operation, or not now.
    IllegalOperation,
    /// An argument is out of range.
    RangeError {
        /// The least valid value.
        min: usize,
        /// The greatest valid value.
        max: usize,
    },
    /// An address is not aligned.
    AlignmentError,
    /// A slot or page table was not found.
    FailedLookup {
        /// Whether it was the source, and not the destination.
        source: bool,
        /// What went wrong.
        failure: LookupFailure,
    },
    /// The message has too few words or capabilities.
    TruncatedMessage,
    /// The destination is in use.
    DeleteFirst,
    /// The object still has descendants.
    RevokeFirst,
    /// The untyped memory is too small or too full.
    NotEnoughMemory {
        /// Bytes that are free.
        free: usize,
    },
}

impl KernelError {
    /// The error as a reply: its label, its words, and how many of them count.
    pub const fn encode(self) -> (usize, [usize; MAX_ERROR_WORDS], usize) {
        match self {
            Self::InvalidArgument { argument } => (1, [argument, 0, 0, 0, 0], 1),
            Self::InvalidCapability { capability } => (2, [capability, 0, 0, 0, 0], 1),
            Self::IllegalOperation => (3, [0; 5], 0),
            Self::RangeError { min, max } => (4, [min, max, 0, 0, 0], 2),
            Self::AlignmentError => (5, [0; 5], 0),
            Self::FailedLookup { source, failure } => {
                let ([kind, first, second, third], length) = failure.encode();
                (6, [source as usize, kind, first, second, third], length + 1)
            }
            Self::TruncatedMessage => (7, [0; 5], 0),
            Self::DeleteFirst => (8, [0; 5], 0),
            Self::RevokeFirst => (9, [0; 5], 0),
            Self::NotEnoughMemory { free } => (10, [free, 0, 0, 0, 0], 1),
        }
    }

    /// Reads what [`encode`](Self::encode) wrote. `None` if the label names no error.
    pub fn decode(label: usize, words: [usize; MAX_ERROR_WORDS]) -> Option<Self> {
        let [first, failure @ ..] = words;
        Some(match label {
            1 => Self::InvalidArgument { argument: first },
            2 => Self::InvalidCapability { capability: first },
            3 => Self::IllegalOperation,
            4 => Self::RangeError {
                min: first,
                max: words[1],
            },
            5 => Self::AlignmentError,
            6 => Self::FailedLookup {
                source: first != 0,
                failure: LookupFailure::decode(failure)?,
            },
            7 => Self::TruncatedMessage,
            8 => Self::DeleteFirst,
            9 => Self::RevokeFirst,
            10 => Self::NotEnoughMemory { free: first },
            _ => return None,
        })
    }
}

impl fmt::Display for KernelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // seL4's names are the ones that users look up.
        write!(f, "seL4 error {self:?}")
    }
}

impl core::error::Error for KernelError {}

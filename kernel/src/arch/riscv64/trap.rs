//! Why a thread entered the kernel.

use rel4_sys::fault::Access;

// Values of `scause`.
const FETCH_ACCESS: usize = 1;
const ILLEGAL_INSTRUCTION: usize = 2;
const LOAD_ACCESS: usize = 5;
const STORE_ACCESS: usize = 7;
const USER_CALL: usize = 8;
const GUEST_CALL: usize = 10;
const FETCH_PAGE: usize = 12;
const LOAD_PAGE: usize = 13;
const STORE_PAGE: usize = 15;
const FETCH_GUEST_PAGE: usize = 20;
const LOAD_GUEST_PAGE: usize = 21;
const VIRTUAL_INSTRUCTION: usize = 22;
const STORE_GUEST_PAGE: usize = 23;
const INTERRUPT: usize = 1 << 63;
const EXTERNAL_INTERRUPT: usize = INTERRUPT | 9;

/// The encoding of `wfi`.
const WFI: usize = 0x1050_0073;

/// What the trap vector passes to the handler.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Cause(usize);

/// A trap that is neither a syscall nor an interrupt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exception {
    /// An attached thread waits for an interrupt.
    Wait,
    /// An access was refused. If the page table did that, the core may have used an old entry.
    Memory {
        address: usize,
        access: Access,
        by_page_table: bool,
    },
    /// Anything else, with the number that its fault message carries.
    Other { cause: usize, may_need_fpu: bool },
}

impl Cause {
    #[inline]
    pub fn is_syscall(self) -> bool {
        matches!(self.0, USER_CALL | GUEST_CALL)
    }

    #[inline]
    pub fn is_interrupt(self) -> bool {
        self.0 & INTERRUPT != 0
    }

    /// Whether the interrupt controller has something to claim.
    #[inline]
    pub fn is_external(self) -> bool {
        self.0 == EXTERNAL_INTERRUPT
    }

    /// Describes an exception. This may read the thread's code, so it comes before the kernel lock
    /// is taken: until then no other core can take that memory away.
    #[cfg(not(test))]
    pub fn exception(self) -> Exception {
        self.decode(super::csr::STVAL.read(), super::guest::trapped_instruction)
    }

    fn decode(self, value: usize, read_instruction: impl FnOnce() -> Option<usize>) -> Exception {
        let other = |cause, may_need_fpu| Exception::Other {
            cause,
            may_need_fpu,
        };
        let access = match self.0 {
            FETCH_ACCESS | FETCH_PAGE | FETCH_GUEST_PAGE => Access::Fetch,
            LOAD_ACCESS | LOAD_PAGE | LOAD_GUEST_PAGE => Access::Load,
            STORE_ACCESS | STORE_PAGE | STORE_GUEST_PAGE => Access::Store,
            // A hart need not put the instruction in `stval`.
            VIRTUAL_INSTRUCTION
                if value == WFI || value == 0 && read_instruction() == Some(WFI) =>
            {
                return Exception::Wait;
            }
            VIRTUAL_INSTRUCTION => return other(ILLEGAL_INSTRUCTION, false),
            cause => return other(cause, cause == ILLEGAL_INSTRUCTION),
        };
        Exception::Memory {
            address: value,
            access,
            by_page_table: self.0 >= FETCH_PAGE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HFENCE: usize = 0x6200_0073;
    const ILLEGAL: Exception = Exception::Other {
        cause: ILLEGAL_INSTRUCTION,
        may_need_fpu: false,
    };

    #[test]
    fn an_empty_stval_makes_the_kernel_read_the_instruction() {
        let decode = |in_memory| Cause(VIRTUAL_INSTRUCTION).decode(0, || in_memory);
        assert_eq!(decode(Some(WFI)), Exception::Wait);
        assert_eq!(decode(Some(HFENCE)), ILLEGAL);
        assert_eq!(decode(None), ILLEGAL);
    }

    #[test]
    fn an_instruction_in_stval_is_not_read_again() {
        let decode = |value| Cause(VIRTUAL_INSTRUCTION).decode(value, || unreachable!());
        assert_eq!(decode(WFI), Exception::Wait);
        assert_eq!(decode(HFENCE), ILLEGAL);
    }
}

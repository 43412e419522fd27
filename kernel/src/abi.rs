//! The ABI that this kernel was built for.
//!
//! Under MCS a thread has either that ABI or the one of SMP. Its labels are translated to the latter as
//! they come in, so the rest of the kernel knows one numbering.

use rel4_sys::MAX_CORES;
use rel4_sys::label::{Abi, Label};

const IS_SINGLE_CORE: bool = cfg!(feature = "single-core");
pub const IS_MCS: bool = cfg!(feature = "mcs");
const _: () = assert!(!(IS_SINGLE_CORE && IS_MCS), "a kernel has one ABI");

/// The numbering that the decoder uses.
pub const ABI: Abi = if IS_SINGLE_CORE {
    Abi::SingleCore
} else {
    Abi::Smp
};

/// The most cores that the kernel starts.
pub const CORES: usize = if IS_SINGLE_CORE { 1 } else { MAX_CORES };

/// The invocation that has this number.
#[inline]
pub const fn label(number: usize) -> Option<Label> {
    ABI.label(number)
}

/// The number of an invocation, for use in constants. One that this ABI lacks does not compile.
pub const fn number(label: Label) -> usize {
    ABI.number(label).expect("this ABI has no such invocation")
}

/// These symbols let the host tool refuse a kernel that does not match the program.
#[cfg(not(test))]
#[allow(unsafe_code)]
mod symbols {
    core::arch::global_asm!(
        ".globl rel4_abi_version, rel4_single_core, rel4_mcs",
        ".set rel4_abi_version, {}",
        ".set rel4_single_core, {}",
        ".set rel4_mcs, {}",
        const rel4_sys::extension::EXTENSION_VERSION,
        const super::IS_SINGLE_CORE as usize,
        const super::IS_MCS as usize,
    );
}

//! Facts about the machine and this process. `start` sets them, and they never change.

use super::error::{Error, Result};
use super::explain;
use alloc::vec::Vec;
use core::fmt;
use rel4_sys::extension::FEATURE_MCS;
use rel4_sys::tool::bundle::Bundle;
use spin::Once;
use uintr_rt::Backend;

pub use rel4_sys::protocol::start::{
    BROKER_DOORBELL_SLOT, BROKER_SLOT, FAULTS_SLOT, Machine, PAGER_SLOT, UINTR_CONTROL_SLOT,
};

pub const NO_KERNEL: &str = "this needs the kernel: run the program with cargo-rel4";

/// The memory of a child whose parent sets none.
pub const DEFAULT_CHILD_MEMORY: usize = 8 << 20;

pub struct Process {
    pub arguments: Vec<&'static str>,
    /// The names and slots of the capabilities that the parent has granted.
    pub grants: Vec<(&'static str, usize)>,
    /// The names and files of the programs that it can start by name.
    pub programs: Vec<(&'static str, &'static [u8])>,
    /// Those of the main thread.
    pub core: usize,
    pub priority: u8,
    /// The highest priority that a thread can have.
    pub priority_ceiling: u8,
    pub backend: Backend,
    /// The nanoseconds from 1970 until the machine's start, if it has a real-time clock.
    pub boot_time: Option<u64>,
    /// The slots of these capabilities.
    pub uintr_control: Option<usize>,
    pub faults: usize,
    pub broker: usize,
    pub broker_doorbell: usize,
}

/// What only the root has.
pub struct Root {
    pub device_tree: &'static [u8],
    pub bundle: Bundle<'static>,
}

// Each is set before a second thread starts, so nobody spins in `call_once`.
pub static MACHINE: Once<Machine> = Once::new();
pub static PROCESS: Once<Process> = Once::new();
pub static ROOT: Once<Root> = Once::new();

#[inline]
pub fn machine() -> &'static Machine {
    MACHINE.get().expect(NO_KERNEL)
}

/// False until the kernel has been asked, so that the earliest panic can be printed.
pub fn has_extensions() -> bool {
    MACHINE.get().is_some_and(|machine| machine.extensions)
}

pub fn has_mcs() -> bool {
    machine().features & FEATURE_MCS != 0
}

/// The backend that the kernel attaches threads to, and so that of every exported doorbell.
pub fn offered_backend() -> Backend {
    Backend::offered(machine().features)
}

pub fn process() -> &'static Process {
    PROCESS.get().expect(NO_KERNEL)
}

pub fn priority_ceiling() -> u8 {
    (PROCESS.get()).map_or(u8::MAX, |process| process.priority_ceiling)
}

pub fn is_root() -> bool {
    ROOT.get().is_some()
}

/// `Denied` in a child process, with a warning that only the root may do `action`.
pub fn root(action: fmt::Arguments) -> Result<&'static Root> {
    ROOT.get().ok_or_else(|| {
        explain::warn(format_args!("only the root process may {action}"));
        Error::Denied
    })
}

/// As [`root`], for `what` a child can have only as a grant.
pub fn root_for(what: fmt::Arguments) -> Result<&'static Root> {
    root(format_args!(
        "{what}: do that there, pass the capability with `.grant(name, ..)`, \
         and take it here with `env.granted(name)`"
    ))
}

pub fn check_core(core: usize) -> Result<()> {
    let cores = machine().cores;
    if core >= cores {
        let message = format_args!(
            "there is no core {core}: they count from 0, and the `cores` setting is {cores}"
        );
        return Err(Error::not_found("core", message));
    }
    Ok(())
}

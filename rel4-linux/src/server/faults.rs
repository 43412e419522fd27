//! A thread's faults.

use crate::abi::*;
use crate::memory::fault::FaultError;
use crate::process::task::Task;
use alloc::boxed::Box;
use alloc::rc::Rc;
use rel4::foreign::PageRights;
use rel4::process::Access;

// Values of `scause`.
const ILLEGAL_INSTRUCTION: usize = 2;
const BREAKPOINT: usize = 3;

#[cold]
pub fn exception(task: &Task, cause: usize, pc: usize) {
    match cause {
        ILLEGAL_INSTRUCTION => task.force(SIGILL, ILL_ILLOPC, pc),
        BREAKPOINT => task.force(SIGTRAP, TRAP_BRKPT, pc),
        _ => task.force(SIGBUS, BUS_ADRALN, pc),
    }
}

pub async fn memory(task: &Rc<Task>, address: usize, access: Access) {
    let access = match access {
        Access::Fetch => PageRights::EXECUTE,
        Access::Store => PageRights::WRITE,
        _ => PageRights::READ,
    };
    let memory = task.user.memory();
    let outcome = match memory.try_fault(address, access, true) {
        Err(FaultError::OnDisk(..) | FaultError::Short(_)) => {
            Box::pin(memory.fault(address, access)).await
        }
        outcome => outcome,
    };
    match outcome {
        Ok(()) | Err(FaultError::OnDisk(..) | FaultError::Short(_)) => {}
        Err(FaultError::Unmapped) => task.force(SIGSEGV, SEGV_MAPERR, address),
        Err(FaultError::Denied) => task.force(SIGSEGV, SEGV_ACCERR, address),
        Err(FaultError::Bus) => task.force(SIGBUS, BUS_ADRERR, address),
    }
}

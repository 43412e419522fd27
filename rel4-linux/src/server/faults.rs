//! A thread's faults, and what happens when memory runs out.

use crate::abi::*;
use crate::base::clock;
use crate::fs::writeback;
use crate::memory::END;
use crate::memory::fault::Trouble;
use crate::process::task::Task;
use crate::process::{Process, table};
use alloc::boxed::Box;
use alloc::rc::Rc;
use rel4::foreign::PageRights;
use rel4::process::Access;

// Values of `scause`.
const ILLEGAL_INSTRUCTION: usize = 2;
const BREAKPOINT: usize = 3;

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
        Err(Trouble::OnDisk(..)) => Box::pin(memory.fault(address, access)).await,
        outcome => outcome,
    };
    match outcome {
        Ok(()) | Err(Trouble::OnDisk(..)) => {}
        Err(Trouble::Unmapped) => task.force(SIGSEGV, SEGV_MAPERR, address),
        Err(Trouble::Denied) => task.force(SIGSEGV, SEGV_ACCERR, address),
        Err(Trouble::Bus) => task.force(SIGBUS, BUS_ADRERR, address),
        // The thread then repeats its fault.
        Err(Trouble::OutOfSlots) => unmap_all(),
        Err(Trouble::OutOfMemory) => {
            Box::pin(async {
                writeback::flush_all(false).await;
                if let Err(Trouble::OutOfMemory) = memory.fault(address, access).await {
                    kill_largest().await;
                }
            })
            .await;
        }
    }
}

/// Frees the slots of all mappings. The pages stay, and those in use are mapped again by their faults.
fn unmap_all() {
    for task in table::table().tasks.borrow().values() {
        task.user
            .memory()
            .with(|state| state.space.restrict(0..END, PageRights::empty()));
    }
}

/// About how many pages the end of a process would free.
fn size_of(process: &Process) -> usize {
    let records = |task: Rc<Task>| {
        task.table().extent() + 4 * task.user.memory().with(|state| state.space.table_count())
    };
    process.pages() + process.first_task().map_or(0, records)
}

async fn kill_largest() {
    let running = table::processes_where(|process| !process.has_ended());
    // One that is ending already may free enough.
    if running.iter().all(|process| process.status.get().is_none())
        && let Some(largest) = running.iter().max_by_key(|process| size_of(process))
    {
        let (id, name, kib) = (
            largest.id,
            largest.name.get(),
            largest.pages() * PAGE_SIZE / 1024,
        );
        log::warn!(
            "out of memory: killed the process {id} ({}), which had {kib} KiB",
            name_in(&name).escape_ascii()
        );
        largest.signal(SIGKILL);
    }
    clock::sleep_until(clock::after(1_000_000)).await;
}

//! The RunWorker syscall, by which a thread uses the syscall buffer of another.

use crate::buffer;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use rel4_sys::error::KernelError;
use rel4_sys::extension::SleepFlags;

// The positions of the arguments.
const OWNER: usize = 0;
const FLAGS: usize = 1;
const NOTIFICATION: usize = 2;

/// The result comes first, since the requests may delete the caller.
pub fn run_worker(k: &Kernel, caller: Ref<Thread>) {
    let context = &caller.context;
    let flags = SleepFlags::from_bits_truncate(context.argument(FLAGS));
    let notification = context.argument(NOTIFICATION);
    match owner_at(caller, context.argument(OWNER)) {
        Ok(owner) => {
            context.set_result(0);
            buffer::serve_other(k, owner, flags, notification);
        }
        Err(error) => context.set_result(error.encode().0),
    }
}

fn owner_at(caller: Ref<Thread>, cptr: usize) -> Result<Ref<Thread>, KernelError> {
    match caller.find(cptr).map(|slot| slot.cap()) {
        Some(Cap::Thread(owner)) if owner.is_inactive() && owner.buffer.exists() => Ok(owner),
        Some(Cap::Thread(_)) => Err(KernelError::IllegalOperation),
        _ => Err(KernelError::InvalidCapability { capability: 0 }),
    }
}

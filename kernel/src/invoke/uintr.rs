//! The invocation of `UintrControl`.

use super::{DONE, ILLEGAL, Invocation, Outcome, require};
use crate::kernel::Kernel;

use crate::object::lookup::find_empty;
use rel4_sys::error::KernelError;

pub fn attach(kernel: &Kernel, call: &Invocation<'_>) -> Outcome {
    let [index, depth] = call.words()?;
    let [_, root] = call.caps()?;
    let thread = call.thread_argument()?;
    require(thread.file.get().is_none(), ILLEGAL)?;
    let destination = find_empty(root.cap(), index, depth)?;

    let file = kernel
        .free_file(thread)
        .ok_or(KernelError::NotEnoughMemory { free: 0 })?;
    kernel.attach(thread, file, destination)?;
    DONE
}

//! The syscalls. Each checks its arguments and its caller's rights, and uses the layers below.

mod attributes;
mod copy;
mod descriptors;
mod futex;
mod identity;
mod io;
mod mappings;
mod messages;
mod missing;
mod names;
pub mod open;
mod poll;
mod processes;
mod scheduling;
mod shared_memory;
mod signals;
mod sockets;
mod storage;
mod system;
mod table;
mod time;

pub use missing::missing_name;
pub use processes::adopt_program;
pub use table::{at_once, call, signature};

use crate::process::task::Task;
use alloc::rc::Rc;

/// The calling thread.
type Caller<'a> = &'a Rc<Task>;

//! What a native program uses. It sends the server's thread jobs, and waits for their results.

mod child;
mod command;
mod error;
mod linux;

pub use crate::server::PROGRAM_PRIORITY;
pub use child::{Child, ChildInput, ChildOutput, ExitStatus};
pub use command::{Command, Stdio};
pub use error::{Error, Result};
pub use linux::{Builder, Linux};

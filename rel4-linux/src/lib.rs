//! Runs unmodified Linux programs for RISC-V: a server for their syscalls, on a thread of the root.
//!
//! ```no_run
//! use rel4_linux::{Builder, Stdio};
//!
//! /// The disk's driver and the file server are running.
//! async fn shout() -> rel4_linux::Result<()> {
//!     let linux = Builder::new().start().await?;
//!     let command = linux.command("tr").args(["a-z", "A-Z"]);
//!     let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().await?;
//!     child.stdin.take().expect("it is piped").write_all(b"hello\n").await?;
//!     let output = child.stdout.take().expect("it is piped").read_to_end().await;
//!     assert!(output == b"HELLO\n" && child.wait().await?.success());
//!     linux.shut_down().await
//! }
//! ```
//!
//! Each Linux thread has a task in the server, which takes its syscalls and faults one at a time. All
//! tasks run on the server's one thread, so nothing changes between two `await`s of a syscall.
#![no_std]

extern crate alloc;

// The layers, from the bottom up: each imports only from those before it.
mod abi;

mod base;

mod fs;

mod memory;

mod file;

mod process;

mod streams;

mod net;

mod exec;

mod procfs;

mod syscalls;

mod server;

mod api;

pub use api::{
    Builder, Child, ChildInput, ChildOutput, Command, Error, ExitStatus, Linux, PROGRAM_PRIORITY,
    Result, Stdio,
};

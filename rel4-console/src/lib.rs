//! Console input: what is typed at the terminal that runs the program, or piped to it. And output
//! of any bytes, for which `println!` will not do.
//!
//! ```no_run
//! # async fn example() -> rel4::Result<()> {
//! let mut input = rel4_console::Input::open().await?;
//! let mut line = String::new();
//! while input.read_line(&mut line).await? > 0 {
//!     rel4::print!("{}", line.to_uppercase());
//!     line.clear();
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A thread of the root drives a virtio-console device, and serves the input under [`SERVICE`].
//! [`Output`] drives a second one, so a read that waits never holds up a write.
#![no_std]

extern crate alloc;

mod driver;
mod error;
mod input;
mod output;
mod protocol;
mod server;

pub use error::{Error, Result};
pub use input::Input;
pub use output::{Output, Stream, Terminal};

/// The name that a child needs permission for: `.uses(rel4_console::SERVICE)`.
pub const SERVICE: &str = "console-input";

/// The most bytes in a line for [`Input::read_line`], with its newline.
pub const MAX_LINE: usize = 1 << 20;

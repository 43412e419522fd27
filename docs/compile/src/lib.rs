//! The `rust` blocks of `README.md` and `docs/*.md`, so that `cargo check` finds those that are stale.
//! An error's file is named after the page, and has the page's line numbers.
//!
//! - A block that begins with `#![no_std]` is a whole program, and is compiled alone.
//! - A page's other blocks are items or statements of one `async fn(env: rel4::Env) -> rel4::Result<()>`.
//!   Each sees what the earlier ones defined, and may define it again.
//! - A comment from a line `<!-- rust` to a line `-->` is such a block that readers do not see.
//! - A block after `<!-- from PATH -->` quotes that file of the repository. Its lines must be there in
//!   the same order, whatever their indentation, except for `// ...`.
//! - A block of the tutorial that begins with `// PATH.rs` is a file of a project with several crates.
//!   `.ci/new-user` builds and runs that project instead.
#![no_std]
#![allow(unused, unsafe_code, clippy::all, reason = "examples are fragments")]

extern crate alloc;

include!(concat!(env!("OUT_DIR"), "/pages.rs"));

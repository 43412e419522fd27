//! `rel4-linux` on the real kernel, through the command `linux`. These tests need Debian's `qemu-user`,
//! `gcc-riscv64-linux-gnu` and `e2fsprogs`, and most need its mirror once.

mod bad_programs;
mod cases;
mod command;
mod debian;
mod power_cuts;
mod roots;
#[path = "../../../../cargo-rel4/tests/common/terminal.rs"]
mod terminal;
mod tool;

// For `terminal`.
use tool::{Running, TOOL, command};

//! Process trees, programs from bytes, and pagers. The children are `trees-peer`.
#![no_std]
#![no_main]

extern crate alloc;

mod budgets;
mod dropped;
mod files;
mod nesting;
mod pagers;

use rel4_tests::trees::gives_all_back;

/// With a heap that never has to grow, so that free memory changes only as the tests expect.
#[rel4::main(heap = 8 << 20)]
async fn main() {}

//! What the `trees` tests and their peer agree on.

pub mod budgets;
pub mod paging;

use crate::pause;
use alloc::vec::Vec;
use rel4::process::{Builder, ExitStatus};
use rel4::{Env, Result, memory};

/// The program.
pub const PEER: &str = "trees-peer";
/// The root's server, which answers with the caller's process number and badge.
pub const WHO: &str = "who";
/// Addresses at which a child has nothing of its own.
pub const UNMAPPED: usize = 0x4000_0000;
/// Where the code of [`bare_program`] lies.
pub const CODE: usize = 0x1_0000;

/// The peer in this role, with little memory, on another core if there is one.
pub fn peer(role: &str) -> Builder {
    let builder = Builder::new(PEER).arg(role).memory(2 << 20);
    builder.core(1 % Env::get().cores())
}

/// The peer in this role, with memory and permission for this many descendants.
pub fn parent(role: &str, children: usize) -> Builder {
    let file = Env::get().program(PEER).map_or(0, <[u8]>::len);
    let memory = (2 << 20) + children * ((3 << 20) + 2 * file);
    peer(role).children(children).starts(PEER).memory(memory)
}

/// Runs a child to its end.
pub async fn run(child: Builder) -> Result<ExitStatus> {
    Ok(child.start().await?.wait().await)
}

/// The same, for one that must succeed.
pub async fn succeeds(child: Builder) -> Result<()> {
    assert_eq!(run(child).await?, ExitStatus::Exited(0));
    Ok(())
}

/// An ELF file without the SDK, whose one segment holds these instructions.
pub fn bare_program(code: &[u32]) -> Vec<u8> {
    let (address, bytes) = (CODE as u64, size_of_val(code) as u64);
    let mut file = Vec::from(*b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xf3\0\x01\0\0\0");
    let header = [address, 64, 0, 56 << 48 | 64 << 32, 1];
    let segment = [5 << 32 | 1, 120, address, 0, bytes, bytes, 0];
    file.extend((header.iter().chain(&segment)).flat_map(|word| word.to_le_bytes()));
    file.extend(code.iter().flat_map(|word| word.to_le_bytes()));
    file
}

/// Runs `scenario` twice, since the first run may make page tables, which stay. If the second keeps
/// anything, the test runs out of time.
pub async fn gives_all_back(scenario: impl AsyncFn() -> Result<()>) -> Result<()> {
    scenario().await?;
    for _ in 0..4 {
        pause().await;
    }
    let before = memory::usage();
    scenario().await?;
    // Channels are released a little later.
    while memory::usage().free_memory < before.free_memory
        || memory::usage().free_slots < before.free_slots
    {
        pause().await;
    }
    Ok(())
}

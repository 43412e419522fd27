//! What the kernel and the SDK both need to read a device tree, and the `fdt` crate lacks.

pub mod node;
mod nops;

pub use nops::remove_nops;

/// Bytes in a cell.
const CELL: usize = 4;

//! A channel's shared memory, and the rules for what each end may write there.

mod bitmap;
mod blocks;
pub mod cancellation;
mod layout;
pub mod wire;

pub use bitmap::Bitmap;
pub use blocks::Blocks;
pub use layout::{Layout, MAX_BUFFER_BYTES, Options, Settings, Side, is_valid_capacity};

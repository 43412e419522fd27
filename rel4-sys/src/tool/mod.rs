//! The formats of the host tool: the [`image`] that it boots, the [`bundle`] that it packs into a root
//! task, the [`report`]s that it reads from the console, and the [`input`] and [`output`] that it passes on.

pub mod bundle;
pub mod image;
pub mod input;
pub mod output;
pub mod report;
pub mod trace;

//! The formats of the host tool: the [`image`] that it boots, the [`bundle`] that it packs into a root
//! task, and the [`report`]s that it reads from the console.

pub mod bundle;
pub mod image;
pub mod report;

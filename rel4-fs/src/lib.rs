//! Files on an ext4 disk or in RAM, served by a [`server`] in a process or on a thread of its own.
//!
//! The API follows `tokio::fs`, with its functions as methods of a [`Dir`]. No path leads out of that
//! directory. A system that follows paths itself uses [`Node`]s.
//!
//! ```no_run
//! use rel4_fs::{Dir, block, server};
//!
//! async fn save() -> rel4_fs::Result<()> {
//!     let _driver = block::Builder::new("block-driver").start().await?;
//!     let _server = server::Builder::new("file-server").start().await?;
//!     let dir = Dir::connect().await?;
//!     let mut file = dir.create("greeting").await?;
//!     file.write_all(b"hello\n").await?;
//!     file.sync_all().await?;
//!     dir.shut_down().await
//! }
//! ```
//!
//! # Dropping a future
//! A change may still be made. A file that was being opened is closed, and a file's position stays where
//! it was after the last `read` or `write` that finished.
#![no_std]

extern crate alloc;

pub mod block;
mod connection;
mod contents;
mod dir;
mod error;
mod file;
mod metadata;
mod node;
mod options;
mod protocol;
mod read_dir;
pub mod server;
mod start;

pub use dir::Dir;
pub use embedded_io_async::SeekFrom;
pub use error::{Error, Result};
pub use file::File;
pub use metadata::{Attributes, FileType, Metadata, Permissions, Space};
pub use node::{NewNode, Node};
pub use options::OpenOptions;
pub use protocol::SERVICE;
pub use read_dir::{DirEntry, ReadDir};

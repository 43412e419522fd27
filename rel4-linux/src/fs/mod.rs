//! The tree of files: inodes, their names and their pages, in memory and in front of a disk.
//!
//! A change to a name or an owner goes to the disk's server at once. Writes stay in the pages until a
//! sync, until too many are dirty, or for a few seconds.

pub mod cache;
pub mod directory;
pub mod inode;
pub mod locks;
pub mod mounts;
pub mod path;
pub mod volume;
pub mod writeback;

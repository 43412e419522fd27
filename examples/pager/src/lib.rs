//! What the pager and its workers agree on.
#![no_std]
#![forbid(unsafe_code)]

/// The name of the pager's service.
pub const NAME: &str = "pager";
/// The length of the file, in pages.
pub const PAGES: usize = 64;
/// A worker reads each page whose number is a multiple of this.
pub const READ_STEP: usize = 4;
/// A worker writes to each page whose number is a multiple of this.
pub const WRITE_STEP: usize = 16;

/// Gives workers a private view of one file.
#[rel4::service(version = 1)]
pub trait Pager {
    /// Puts the file in the place of the caller's [`PAGES`] pages at `address`. Returns whether it did.
    async fn map_file(&self, caller: rel4::ipc::Caller, address: usize) -> bool;
}

/// Every byte of this page of the file.
pub fn content(page: usize) -> u8 {
    100 + page as u8
}

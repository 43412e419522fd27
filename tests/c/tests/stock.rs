//! The C library on a kernel without the extensions.
#![no_std]
#![no_main]

extern crate alloc;

#[path = "c/peer.rs"]
mod peer;

#[rel4::main]
async fn main() {}

#[rel4::test]
async fn a_ring_is_refused_with_the_cause() -> rel4::Result<()> {
    peer::run("no_extensions", |peer| peer).await
}

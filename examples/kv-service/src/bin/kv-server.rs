//! The server's process.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::convert::Infallible;
use kv_service::{NAME, StoreServer, Table};

#[rel4::main]
async fn main() -> rel4::Result<Infallible> {
    StoreServer::serve(NAME, Table::default()).await
}

//! Processes, channels, services, and plain seL4 beside them. The children are `ipc-peer`.
#![no_std]
#![no_main]

extern crate alloc;

mod attachments;
mod calls;
mod cancellation;
mod clients;
mod connections;
mod dropped_calls;
mod handles;
mod lone_peer;
mod overload;
mod plain;
mod plain_in_flight;
mod processes;
mod services;
mod shared_memory;
mod shared_names;
mod signals;
mod streams;
mod support;

/// With a heap that never has to grow, so that free memory changes only as the tests expect.
#[rel4::main(heap = 8 << 20)]
async fn main() {}

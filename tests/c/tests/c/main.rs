//! The C library. Each child is `c-peer` in one of its roles, and makes its own checks too.
#![no_std]
#![no_main]

extern crate alloc;

mod client;
mod distrust;
mod echo;
mod entries;
mod fairness;
mod operations;
mod peer;
mod ring;
mod server;

#[rel4::main]
async fn main() {}

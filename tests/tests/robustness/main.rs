//! Stale handles give errors, no thread or task holds up another, and nobody starves the rest.
//!
//! A test of progress fails by hanging until its time limit.
#![no_std]
#![no_main]

extern crate alloc;

mod blocking_pool;
mod budget;
mod busy_broker;
mod cancellation;
mod closing;
mod hand_over;
mod inversion;
mod large_futures;
mod memory;
mod not_send;
mod parked;
mod quotas;
mod races;
mod receives;
mod revoked;
mod stale;
mod support;
mod sync;

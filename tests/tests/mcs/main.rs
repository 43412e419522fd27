//! The kernel with MCS, on one core under `icount`. There the clock counts instructions, so times can be
//! asserted. They are in microseconds.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

extern crate alloc;

mod abis;
mod broken_chains;
mod budgets;
mod extensions;
mod flood;
mod lent_time;
mod passive;
mod queues;
mod refills;
mod refusals;
mod round_trips;
mod sharing;
mod support;
mod timeline;
mod timeouts;
mod timer;
mod workers;

#[rel4::test]
async fn a_call_to_a_passive_server_and_its_reply_need_no_scheduler() -> rel4::Result<()> {
    // Setting the threads up takes some.
    let schedules = round_trips::schedules().await?;
    assert!(schedules < round_trips::ROUNDS / 5, "{schedules}");
    Ok(())
}

//! The tests of passive servers again, on a kernel with MCS and `fastpath=off`.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

extern crate alloc;

mod broken_chains;
mod lent_time;
mod passive;
mod round_trips;
mod support;
mod timeline;
mod timeouts;

#[rel4::test]
async fn every_call_and_reply_goes_through_the_scheduler() -> rel4::Result<()> {
    let schedules = round_trips::schedules().await?;
    assert!(schedules >= 2 * round_trips::ROUNDS, "{schedules}");
    Ok(())
}

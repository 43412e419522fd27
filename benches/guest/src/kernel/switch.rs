//! An empty call and its reply, between threads of one priority.

use super::counter::{ROUNDS, instructions, median};
use super::{PRIORITY, Shared, at_priority};
use rel4::Result;
use rel4::cap::Capability;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

/// Sends the last message again, which spares the instructions that would make a new one.
#[inline(always)]
fn exchange(syscall: Syscall, endpoint: usize, message: &mut Registers) {
    message.first = endpoint;
    // SAFETY: both threads send only empty messages, and those change only registers.
    *message = unsafe { trap::syscall(syscall, *message) };
}

pub async fn call(shared: Shared) -> Result<u64> {
    let (endpoint, mut message) = (shared.endpoint.cptr(), Registers::default());
    at_priority(PRIORITY, move || {
        median(|| {
            let before = instructions();
            exchange(Syscall::Call, endpoint, &mut message);
            let after = instructions();
            assert_eq!(message.info.0, 0, "a wrong reply");
            Ok(after - before)
        })
    })
    .await
}

pub async fn reply(shared: Shared) -> Result<()> {
    let (endpoint, mut message) = (shared.endpoint.cptr(), Registers::default());
    at_priority(PRIORITY, move || {
        exchange(Syscall::Recv, endpoint, &mut message);
        for _ in 1..ROUNDS {
            exchange(Syscall::ReplyRecv, endpoint, &mut message);
        }
        exchange(Syscall::Reply, endpoint, &mut message);
        Ok(())
    })
    .await
}

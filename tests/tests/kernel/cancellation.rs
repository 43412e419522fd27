//! `seL4_CNode_CancelBadgedSends` on a queue too long to walk in one piece.

use crate::bare::{Bare, HIGH, last_core, settle};
use alloc::vec::Vec;
use rel4::Result;
use rel4::cap::{Endpoint, Rights};
use rel4::memory::{Slot, allocate};
use rel4::sel4::Message;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

const CANCELLED: usize = 1;
const KEPT: usize = 2;

#[rel4::test]
async fn it_ends_though_the_senders_queue_up_again() -> Result<()> {
    let endpoint = allocate::<Endpoint>().await?;
    let cancelled = Slot::mint(*endpoint, Rights::all(), CANCELLED).await?;
    let kept = Slot::mint(*endpoint, Rights::all(), KEPT).await?;
    let mut senders = Vec::new();
    for index in 0..300 {
        let registers = Registers {
            first: if index % 10 == 9 { &kept } else { &cancelled }.cptr(),
            ..Registers::default()
        };
        // SAFETY: it sends an empty message on an endpoint.
        let send = move |_: &_| _ = unsafe { trap::syscall(Syscall::Send, registers) };
        senders.push(Bare::start(last_core(), HIGH, send).await?);
    }
    settle().await?;
    cancelled.path().cnode_cancel_badged_sends_blocking()?;
    settle().await?;

    let mut message = Message::new();
    let badges = Vec::from_iter(senders.iter().map(|_| endpoint.try_recv(&mut message)));
    assert_eq!(badges, [&[KEPT; 30][..], &[CANCELLED; 270]].concat());
    Ok(())
}

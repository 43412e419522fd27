//! A notification that is bound while it is active, to a thread that is already receiving.

use crate::bare::{Bare, HIGH, last_core, settle, wait};
use crate::source::{BADGE, Kind, Source};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use rel4::Result;
use rel4::cap::{Endpoint, Rights};
use rel4::memory::{Slot, allocate};
use rel4::sel4::Message;
use rel4_sys::trap;

const EARLIER: usize = 1;
const MESSAGE: usize = 2;

/// Checks that `signal`, which sends [`BADGE`], leaves the thread waiting for its message.
async fn check(signal: impl AsyncFn(&Source) -> Result<()>) -> Result<()> {
    let (source, owner) = (Source::new(Kind::Clock).await?, allocate().await?);
    let (endpoint, badges): (Endpoint, [AtomicUsize; 2]) = (*owner, Default::default());
    let receiver = Bare::start(last_core(), HIGH, |_| {
        for badge in &badges {
            badge.store(wait(endpoint), SeqCst);
        }
    })
    .await?;
    settle().await?;
    let notification = *source.notification;
    let earlier = Slot::mint(notification, Rights::WRITE, EARLIER).await?;
    trap::signal(earlier.cptr());
    receiver.tcb.tcb_bind_notification(notification).await?;
    signal(&source).await?;
    settle().await?;

    let sender = Slot::mint(endpoint, Rights::WRITE, MESSAGE).await?;
    let sender: Endpoint = sender.get().expect("it was just minted");
    sender.try_send(&Message::new());
    receiver.join();
    let badges = badges.each_ref().map(|badge| badge.load(SeqCst));
    assert_eq!(badges, [MESSAGE, EARLIER | BADGE]);
    Ok(())
}

#[rel4::test]
async fn a_signal_only_adds_its_badge() -> Result<()> {
    check(async |source| {
        let later = Slot::mint(*source.notification, Rights::WRITE, BADGE).await?;
        trap::signal(later.cptr());
        Ok(())
    })
    .await
}

#[rel4::test]
async fn an_interrupt_only_adds_its_badge() -> Result<()> {
    check(async |source| {
        // From the receiver's core and below its priority, where an interrupt could switch to it.
        source.connect()?;
        source.interrupt_a_thread().await
    })
    .await
}

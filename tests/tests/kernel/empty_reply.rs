//! `seL4_Call` on a notification or a reply capability, which the kernel answers with an empty message.

use crate::bare::{Bare, HIGH, call, last_core};
use crate::progress::Progress;
use rel4::Result;
use rel4::cap::{Capability, Endpoint, Notification, Rights};
use rel4::memory::{Slot, allocate};
use rel4::sel4::Message;

const LABEL: usize = 7;
const WORDS: [usize; 2] = [11, 12];

fn expect_empty_reply(slot: &Slot) {
    // SAFETY: the tests pass a notification or a reply capability, and those only carry a message.
    let reply = unsafe { call(slot.cptr(), LABEL, &WORDS) };
    assert_eq!((reply.first, reply.info.0), (0, 0), "the badge and info");
    assert_eq!(reply.words[..WORDS.len()], WORDS);
}

#[rel4::test]
async fn a_call_on_a_notification_signals_it() -> Result<()> {
    let notification = allocate::<Notification>().await?;
    expect_empty_reply(&Slot::mint(*notification, Rights::WRITE, 5).await?);
    assert_eq!(notification.poll(), 5);
    Ok(())
}

#[rel4::test]
async fn a_call_on_a_reply_capability_answers_the_client() -> Result<()> {
    let (owner, answered) = (allocate::<Endpoint>().await?, Progress::default());
    let (endpoint, saved) = (*owner, Slot::new()?);
    let client = Bare::start(last_core(), HIGH, |_| {
        // SAFETY: it sends an empty message on an endpoint.
        let reply = unsafe { call(endpoint.cptr(), 0, &[]) };
        if reply.info.label() == LABEL && reply.words[..reply.info.length()] == WORDS {
            answered.step();
        }
    })
    .await?;
    endpoint.recv_blocking(&mut Message::new());
    saved.path().cnode_save_caller_blocking()?;
    expect_empty_reply(&saved);
    client.join();
    assert_eq!(answered.get(), 1);
    Ok(())
}

//! A peer takes back, or cuts down, a capability that it gave. Its user does not fault.

use crate::support::{Flag, INVALID_CAPABILITY, other_core, peer};
use rel4::cap::{Endpoint, Frame, Notification, Rights};
use rel4::device::Mmio;
use rel4::ipc::{Client, Message};
use rel4::memory::{self, PAGE_SIZE, Slot, allocate};
use rel4::process::Child;
use rel4::{Error, Result, sel4, thread};

/// A frame of the peer's whose first word is 42, and which it destroys at the next call.
async fn borrow_frame(rights: Rights) -> Result<(Child, Client, Mmio)> {
    let child = peer("lend").serves("lender").start().await?;
    let client = Client::connect("lender").await?;
    let mut message = Message::from_words(&[rights.bits()])?;
    client.call(&mut message).await?;
    let frame = message.capability.as_ref().and_then(Slot::get::<Frame>);
    let page = Mmio::map(frame.expect("a frame came along")).await?;
    Ok((child, client, page))
}

fn assert_inaccessible(page: &Mmio) {
    for offset in [0, PAGE_SIZE - 4] {
        assert_eq!(page.try_read(offset), Err(Error::Inaccessible));
        assert_eq!(page.try_write(offset, 1), Err(Error::Inaccessible));
        page.write(offset, 1);
        assert_eq!(page.read(offset), u32::MAX);
    }
}

#[rel4::test]
async fn a_frame_that_its_sender_destroys() -> Result<()> {
    let (_child, client, page) = borrow_frame(Rights::READ_WRITE).await?;
    assert_eq!((page.try_read(0), page.try_write(4, 1)), (Ok(42), Ok(())));
    client.call(&mut Message::new()).await?;
    assert_inaccessible(&page);
    Ok(())
}

#[rel4::test]
async fn a_frame_whose_sender_is_killed() -> Result<()> {
    let (mut child, _client, page) = borrow_frame(Rights::READ_WRITE).await?;
    assert_eq!(page.read(0), 42);
    child.kill().await;
    assert_inaccessible(&page);
    Ok(())
}

#[rel4::test]
async fn a_frame_that_was_sent_read_only() -> Result<()> {
    let (_child, _client, page) = borrow_frame(Rights::READ).await?;
    assert_eq!(page.try_write(0, 1), Err(Error::Inaccessible));
    page.write(0, 1);
    assert_eq!((page.try_read(0), page.read(0)), (Ok(42), 42));
    Ok(())
}

#[rel4::test]
async fn a_frame_that_goes_while_another_thread_reads_it() -> Result<()> {
    let (_child, client, page) = borrow_frame(Rights::READ_WRITE).await?;
    let read = move || {
        while let Ok(word) = page.try_read(0) {
            assert_eq!(word, 42);
        }
        assert_inaccessible(&page);
    };
    let reader = thread::Builder::new()
        .core(other_core())
        .spawn_blocking(read)
        .await?;
    client.call(&mut Message::new()).await?;
    reader.await;
    Ok(())
}

#[rel4::test]
async fn a_child_survives_its_revoked_and_read_only_grants() -> Result<()> {
    let (frame, ready) = (allocate::<Frame>().await?, Flag::new().await?);
    let (endpoint, notification) = (
        allocate::<Endpoint>().await?,
        allocate::<Notification>().await?,
    );
    let mut child = peer("lose-grants")
        .grant("frame", *frame, Rights::READ)
        .grant("endpoint", *endpoint, Rights::all())
        .grant("notification", *notification, Rights::all())
        .grant("ready", ready.badged, Rights::WRITE)
        .start()
        .await?;
    crate::support::until(|| ready.take()).await;
    // The child waits for the endpoint to go.
    drop((frame, notification, endpoint));
    assert_eq!(child.wait().await, rel4::process::ExitStatus::Exited(0));
    Ok(())
}

#[rel4::test]
async fn a_poll_finds_nothing() -> Result<()> {
    let flag = Flag::new().await?;
    let slot = Slot::copy(flag.badged, Rights::all()).await?;
    let notification = slot.get::<Notification>().unwrap();
    notification.signal();
    drop(flag);
    assert_eq!(notification.poll(), 0);
    notification.signal();
    assert_eq!(notification.poll(), 0);
    Ok(())
}

#[rel4::test]
async fn an_endpoint_says_that_it_is_gone() -> Result<()> {
    let original = allocate::<Endpoint>().await?;
    let slot = Slot::copy(*original, Rights::all()).await?;
    let (endpoint, mut message) = (
        slot.get::<Endpoint>().unwrap(),
        sel4::Message::from_words(&[7])?,
    );
    drop(original);
    assert_eq!(endpoint.try_recv(&mut message), 0);
    assert_eq!(
        (message.label, message.words()),
        (INVALID_CAPABILITY, &[][..])
    );
    message.label = 0;
    endpoint.send_blocking(&message);
    endpoint.call_blocking(&mut message);
    assert_eq!(message.label, INVALID_CAPABILITY);
    Ok(())
}

#[rel4::test]
async fn a_plain_server_delivers_what_it_has_and_then_disconnects() -> Result<()> {
    let endpoint = allocate::<Endpoint>().await?;
    let mut server = sel4::Server::new(*endpoint).await?;
    let mut message = sel4::Message::from_words(&[7])?;
    endpoint.send(&message).await?;
    drop(endpoint);
    memory::usage();
    message.set_words(&[])?;
    server.recv(&mut message).await?;
    assert_eq!(message.words(), [7]);
    for _ in 0..2 {
        assert_eq!(
            server.recv(&mut message).await.err(),
            Some(Error::Disconnected)
        );
    }
    Ok(())
}

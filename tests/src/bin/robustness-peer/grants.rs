//! Giving capabilities and taking them back, and losing them.

use rel4::cap::{Capability, Endpoint, Frame, Notification, Rights};
use rel4::device::Mmio;
use rel4::ipc::{Message, Server};
use rel4::memory::{self, Slot};
use rel4::time::{Duration, sleep};
use rel4::{Env, Error, Result, sel4};

/// Answers one call with a frame that has the rights asked for, and destroys it at the next.
pub async fn lend() -> Result<()> {
    let (server, mut message) = (Server::listen("lender")?, Message::new());
    let frame = memory::allocate::<Frame>().await?;
    Mmio::map(*frame).await?.write(0, 42);
    let request = server.recv(&mut message).await;
    let rights = Rights::from_bits_truncate(message.words()[0]);
    message.capability = Some(Slot::copy(*frame, rights).await?);
    request.reply(&mut message)?;

    let request = server.recv(&mut message).await;
    drop(frame);
    // This waits for the queued revoke.
    memory::usage();
    request.reply(&mut message)?;
    core::future::pending().await
}

/// Puts a notification where a revoked endpoint was. A message on the old handle would signal it.
pub async fn refill(env: Env) -> Result<()> {
    let (gift, mut message) = (env.granted::<Endpoint>("gift")?, sel4::Message::new());
    crate::signal_ready()?;
    while message.label == 0 {
        sleep(Duration::from_millis(1)).await;
        gift.try_recv(&mut message);
    }
    let notification = memory::allocate::<Notification>().await?;
    gift.path()
        .cnode_mint(notification.path(), Rights::all(), 1)
        .await?;
    gift.send_blocking(&message);
    gift.call_blocking(&mut message);
    assert_eq!(gift.call(&mut message).await, Err(Error::Stale));
    assert_eq!(notification.poll(), 0);
    env.granted::<Notification>("gift")?.signal();
    assert_eq!(notification.poll(), 1);
    Ok(())
}

/// Goes on using its grants after the parent has destroyed them, the endpoint last.
pub async fn lose(env: Env) -> Result<()> {
    let (endpoint, mut message) = (env.granted::<Endpoint>("endpoint")?, sel4::Message::new());
    let notification = env.granted::<Notification>("notification")?;
    let page = Mmio::map(env.granted("frame")?).await?;
    let mut server = sel4::Server::new(endpoint).await?;
    assert_eq!(
        (page.try_read(0), page.try_write(0, 1)),
        (Ok(0), Err(Error::Inaccessible))
    );
    crate::signal_ready()?;

    assert_eq!(
        server.recv(&mut message).await.err(),
        Some(Error::Disconnected)
    );
    assert_eq!(
        (page.try_read(0), page.read(0)),
        (Err(Error::Inaccessible), u32::MAX)
    );
    assert_eq!(
        (notification.poll(), endpoint.try_recv(&mut message)),
        (0, 0)
    );
    Ok(())
}

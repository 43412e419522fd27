//! Peers that are slow, and peers that are gone.

use crate::lan::{Lan, Peer};
use crate::{Host, builder, receive, send};
use futures_util::future::{try_join, try_join3};
use rel4::time::{Duration, sleep};
use rel4_net::{Error, Result, TcpStream};

const SECOND: Duration = Duration::from_secs(1);

#[rel4::test]
async fn a_closed_window_outlasts_the_time_out_only_while_its_reader_answers() -> Result<()> {
    let host = Host::start(builder().timeout(SECOND).allow_impairment()).await?;
    let lan = &mut Lan::tap().await?;
    let mut gone = Peer::new(20, 4000, host.listener.port());
    gone.window = 0;
    gone.connect(lan).await?;
    let (to_gone, _) = host.listener.accept().await?;
    to_gone.write_all(b"!").await?;

    let write =
        async |stream: &TcpStream| send(stream, 0..60_000).await.map(|()| stream.shutdown());
    let read = async |stream: &TcpStream| {
        sleep(SECOND * 5 / 2).await;
        receive(stream, 0).await
    };
    // Both windows of one connection are closed, and the writer of another has dropped it.
    let ((near, far), (dropped, left)) = (host.pair().await?, host.pair().await?);
    send(&dropped, 0..30_000).await?;
    drop(dropped);
    let reads = try_join3(read(&near), read(&far), read(&left));
    let (_, lengths) = try_join(try_join(write(&near), write(&far)), reads).await?;
    assert_eq!(lengths, (60_000, 60_000, 30_000));
    assert_eq!(to_gone.read(&mut [0]).await, Err(Error::TimedOut));
    Ok(())
}

#[rel4::test]
async fn setting_options_does_not_hasten_the_time_out() -> Result<()> {
    let host = Host::start(builder().timeout(SECOND * 3600).allow_impairment()).await?;
    let lan = &mut Lan::tap().await?;
    let mut silent = Peer::new(20, 4000, host.listener.port());
    silent.connect(lan).await?;
    let (stream, _) = host.listener.accept().await?;
    sleep(SECOND * 6 / 5).await;
    stream.set_keepalive(Some(SECOND))?;
    for step in 1..=8 {
        sleep(SECOND / 200).await;
        stream.set_ttl(step)?;
        stream.set_timeout(SECOND * (3600 + step))?;
        host.network.status().await?;
    }
    assert_eq!(stream.try_read(&mut [0]), Err(Error::WouldBlock));
    Ok(())
}

//! Peers that are slow, and peers that are gone.

use crate::lan::{Lan, Peer};
use crate::{Host, builder, receive, send};
use futures_util::future::{try_join, try_join3};
use rel4::time::{Duration, sleep};
use rel4_net::{Error, Result, TcpStream};

const SECOND: Duration = Duration::from_secs(1);

#[rel4::test]
async fn a_closed_window_outlasts_the_time_out_while_its_reader_answers() -> Result<()> {
    let host = Host::start(builder().timeout(SECOND)).await?;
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
    Ok(())
}

/// One test, so that these streams share their wait.
#[rel4::test]
async fn each_stream_has_its_own_keepalive_time_out_and_linger() -> Result<()> {
    let host = Host::start(builder().timeout(SECOND * 3600).allow_impairment()).await?;
    let lan = &mut Lan::tap().await?;
    // None of these peers answers after its handshake, and their windows are closed.
    let mut connect = async |port| {
        let mut peer = Peer::new(20, port, host.listener.port());
        peer.window = 0;
        peer.connect(lan).await?;
        Result::<_>::Ok((peer, host.listener.accept().await?.0))
    };
    let ((_, patient), (_, unprobed)) = (connect(1).await?, connect(2).await?);
    let ((_, probed), (_, writing)) = (connect(3).await?, connect(4).await?);
    let (peer, lingering) = connect(5).await?;
    for (stream, keepalive) in [(&unprobed, None), (&probed, Some(SECOND)), (&writing, None)] {
        stream.set_keepalive(keepalive)?;
        stream.set_timeout(SECOND)?;
    }
    writing.write_all(b"!").await?;
    lingering.set_linger(Some(SECOND))?;
    lingering.write_all(b"unsent").await?;
    drop(lingering);
    lan.find(|sent| peer.pick(sent).filter(|of| of.rst()))
        .await?;
    for stream in [probed, writing] {
        assert_eq!(stream.read(&mut [0]).await, Err(Error::TimedOut));
    }
    assert_eq!(unprobed.try_read(&mut [0]), Err(Error::WouldBlock));

    // This one is now due for a probe, and setting options must not count as further ones.
    patient.set_keepalive(Some(SECOND))?;
    for step in 1..=8 {
        sleep(SECOND / 200).await;
        patient.set_ttl(step)?;
        patient.set_timeout(SECOND * (3600 + step))?;
        host.network.status().await?;
    }
    assert_eq!(patient.try_read(&mut [0]), Err(Error::WouldBlock));
    Ok(())
}

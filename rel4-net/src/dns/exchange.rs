//! One query to one server: over UDP, and over TCP if the reply is too long for that.

use super::message::{Answer, Query, Reply};
use super::{Error, Result};
use crate::{MAX_DATAGRAM, Network, TcpStream, UdpSocket};
use alloc::vec;
use core::net::{Ipv6Addr, SocketAddr};
use embedded_io_async::{Read, ReadExactError};
use rel4::time::{Duration, timeout};

pub async fn ask(
    network: &Network,
    server: SocketAddr,
    query: &Query<'_>,
    patience: Duration,
) -> Result<Answer> {
    // Each query has a socket of its own, and so a new random port.
    let socket = UdpSocket::bind_addr(network, (Ipv6Addr::UNSPECIFIED, 0)).await?;
    socket.connect(server).await?;
    socket.send(&query.bytes).await?;
    let mut silence = Error::TimedOut;
    let reply = timeout(patience, receive(socket, query, &mut silence)).await;
    match reply.map_err(|_| silence)?? {
        Some(answer) => Ok(answer),
        None => timeout(patience, over_tcp(network, server, query)).await?,
    }
}

/// `None` if the reply is truncated. Anybody can send a bad datagram, so one does not end the wait.
/// It only changes `silence`, the error for a time-out.
async fn receive(
    socket: UdpSocket,
    query: &Query<'_>,
    silence: &mut Error,
) -> Result<Option<Answer>> {
    let mut bytes = vec![0; MAX_DATAGRAM];
    loop {
        let length = socket.recv(&mut bytes).await?;
        match query.check(&bytes[..length]) {
            Reply::Unrelated => {}
            Reply::Malformed => *silence = Error::BadReply,
            Reply::Truncated => return Ok(None),
            Reply::Whole(answer) => return answer.map(Some),
        }
    }
}

async fn over_tcp(network: &Network, server: SocketAddr, query: &Query<'_>) -> Result<Answer> {
    let mut stream = TcpStream::connect_addr(network, server).await?;
    let mut length = (query.bytes.len() as u16).to_be_bytes();
    stream
        .write_all(&[&length, &query.bytes[..]].concat())
        .await?;
    let cut_short = |error| match error {
        ReadExactError::UnexpectedEof => Error::BadReply,
        ReadExactError::Other(error) => Error::Network(error),
    };
    stream.read_exact(&mut length).await.map_err(cut_short)?;
    let mut bytes = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut bytes).await.map_err(cut_short)?;
    match query.check(&bytes) {
        Reply::Whole(answer) => answer,
        _ => Err(Error::BadReply),
    }
}

//! The traits of `embedded-nal-async`, for crates that are written against those.

use crate::dns::{self, Resolver};
use crate::error::fail;
use crate::{Error, MAX_DATAGRAM, Network, Result, TcpStream, UdpSocket};
use core::net::{IpAddr, SocketAddr};
use embedded_nal_async::{AddrType, ConnectedUdp, Dns, TcpConnect, UdpStack, UnconnectedUdp};

impl TcpConnect for Network {
    type Error = Error;
    type Connection<'a> = TcpStream;

    async fn connect(&self, remote: SocketAddr) -> Result<TcpStream> {
        TcpStream::connect_addr(self, remote).await
    }
}

impl UdpStack for Network {
    type Error = Error;
    type Connected = UdpSocket;
    type UniquelyBound = UdpSocket;
    type MultiplyBound = UdpSocket;

    async fn connect_from(
        &self,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> Result<(SocketAddr, UdpSocket)> {
        let socket = UdpSocket::bind_addr(self, local).await?;
        socket.connect(remote).await?;
        Ok((socket.local_addr(), socket))
    }

    /// For an unspecified address it takes the stack's first of that version.
    async fn bind_single(&self, mut local: SocketAddr) -> Result<(SocketAddr, UdpSocket)> {
        if local.ip().is_unspecified() {
            let mut addresses = self.addresses().await?.into_iter();
            let own = addresses.find(|own| own.is_ipv4() == local.is_ipv4());
            local.set_ip(own.ok_or(Error::Unaddressable)?);
        }
        let socket = UdpSocket::bind_addr(self, local).await?;
        Ok((socket.local_addr(), socket))
    }

    async fn bind_multiple(&self, local: SocketAddr) -> Result<UdpSocket> {
        UdpSocket::bind_addr(self, local).await
    }
}

impl ConnectedUdp for UdpSocket {
    type Error = Error;

    async fn send(&mut self, data: &[u8]) -> Result<()> {
        UdpSocket::send(self, data).await
    }

    async fn receive_into(&mut self, buffer: &mut [u8]) -> Result<usize> {
        Ok(receive_with_size(self, buffer).await?.0)
    }
}

/// The local address is the one that the socket is bound to, even if that is unspecified.
impl UnconnectedUdp for UdpSocket {
    type Error = Error;

    async fn send(&mut self, local: SocketAddr, remote: SocketAddr, data: &[u8]) -> Result<()> {
        let own = self.local_addr();
        let is_own_ip =
            local.ip() == own.ip() || local.ip().is_unspecified() || own.ip().is_unspecified();
        if !is_own_ip || ![0, own.port()].contains(&local.port()) {
            return fail(Error::Unaddressable).await;
        }
        self.send_to_addr(data, remote).await
    }

    async fn receive_into(&mut self, buffer: &mut [u8]) -> Result<(usize, SocketAddr, SocketAddr)> {
        let (size, remote) = receive_with_size(self, buffer).await?;
        Ok((size, self.local_addr(), remote))
    }
}

/// The traits want the size of the whole datagram, also if `buffer` is shorter.
async fn receive_with_size(socket: &UdpSocket, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
    if buffer.len() >= MAX_DATAGRAM {
        return socket.recv_from_addr(buffer).await;
    }
    let mut whole = [0; MAX_DATAGRAM];
    let (size, remote) = socket.recv_from_addr(&mut whole).await?;
    let kept = size.min(buffer.len());
    buffer[..kept].copy_from_slice(&whole[..kept]);
    Ok((size, remote))
}

impl Dns for Resolver {
    type Error = dns::Error;

    async fn get_host_by_name(&self, host: &str, kind: AddrType) -> dns::Result<IpAddr> {
        let addresses = match kind {
            AddrType::IPv4 => self.lookup_ipv4(host).await?,
            AddrType::IPv6 => self.lookup_ipv6(host).await?,
            AddrType::Either => self.lookup_ip(host).await?,
        };
        addresses.first().copied().ok_or(dns::Error::NoRecord)
    }

    async fn get_host_by_address(&self, address: IpAddr, result: &mut [u8]) -> dns::Result<usize> {
        let name = self.lookup_name(address).await?;
        let room = result.get_mut(..name.len());
        (room.ok_or(dns::Error::BufferTooShort)?).copy_from_slice(name.as_bytes());
        Ok(name.len())
    }
}

/// With the default [`Resolver`].
impl Dns for Network {
    type Error = dns::Error;

    async fn get_host_by_name(&self, host: &str, kind: AddrType) -> dns::Result<IpAddr> {
        Resolver::new(self).get_host_by_name(host, kind).await
    }

    async fn get_host_by_address(&self, address: IpAddr, result: &mut [u8]) -> dns::Result<usize> {
        Resolver::new(self)
            .get_host_by_address(address, result)
            .await
    }
}

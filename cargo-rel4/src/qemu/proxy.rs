//! Takes a burst of connects, and passes them on to QEMU one at a time.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::relay;

/// On loopback a connect succeeds at once, or has been dropped by a full backlog. The system's own
/// retry would take a second.
const RETRY: Duration = Duration::from_millis(5);

/// Dropping it frees its port, and resets its connections.
pub struct Proxy {
    address: SocketAddr,
    is_running: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Proxy {
    /// Leads each connection of `listener` to this port of 127.0.0.1.
    pub fn start(listener: TcpListener, port: u16) -> io::Result<Self> {
        let (address, is_running) = (listener.local_addr()?, Arc::new(AtomicBool::new(true)));
        let flag = is_running.clone();
        let serve = move || {
            while flag.load(SeqCst) {
                let Ok((client, _)) = listener.accept() else {
                    // Descriptors may have run out, until a connection ends.
                    thread::sleep(RETRY);
                    continue;
                };
                let Some(server) = connect(port, &flag) else {
                    return;
                };
                let flag = flag.clone();
                thread::spawn(move || relay::join(client, server, |_| flag.load(SeqCst)));
            }
        };
        Ok(Self {
            address,
            is_running,
            thread: Some(thread::spawn(serve)),
        })
    }
}

fn connect(port: u16, is_running: &AtomicBool) -> Option<TcpStream> {
    while is_running.load(SeqCst) {
        match TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), RETRY) {
            Ok(stream) => return Some(stream),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {}
            Err(_) => thread::sleep(RETRY),
        }
    }
    None
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.is_running.store(false, SeqCst);
        // Nothing else ends a wait in `accept`.
        _ = TcpStream::connect_timeout(&self.address, Duration::from_secs(1));
        _ = self.thread.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::Shutdown;

    use rustix::net::sockopt::set_socket_linger;

    use super::*;

    #[test]
    fn a_burst_gets_through_a_backlog_of_one_with_its_ends_and_resets() {
        let [outer, inner] = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        rustix::net::listen(&inner, 1).unwrap();
        let proxy = Proxy::start(outer, inner.local_addr().unwrap().port()).unwrap();
        let patience = Duration::from_secs(60);
        let clients = Vec::from_iter((0..100_u8).map(|number| {
            let mut client = TcpStream::connect_timeout(&proxy.address, patience).unwrap();
            client.set_read_timeout(Some(patience)).unwrap();
            client.write_all(&[number]).unwrap();
            client.shutdown(Shutdown::Write).unwrap();
            client
        }));
        // Only now does the server accept. It echoes even numbers, and resets on odd ones.
        thread::spawn(move || {
            for mut stream in inner.incoming().flatten() {
                let mut bytes = Vec::new();
                stream.read_to_end(&mut bytes).unwrap();
                match bytes[..] {
                    [number] if number % 2 == 0 => stream.write_all(&bytes).unwrap(),
                    _ => set_socket_linger(&stream, Some(Duration::ZERO)).unwrap(),
                }
            }
        });
        for (number, mut client) in (0..).zip(clients) {
            let mut bytes = Vec::new();
            let answer = client.read_to_end(&mut bytes).map(|_| bytes);
            let expected = [Ok(vec![number]), Err(io::ErrorKind::ConnectionReset)];
            assert_eq!(
                answer.map_err(|error| error.kind()),
                expected[usize::from(number % 2)]
            );
        }
        let address = proxy.address;
        drop(proxy);
        assert!(TcpStream::connect(address).is_err());
    }
}

//! The server's end of a TLS connection. Without `std`, rustls leaves the buffers and the I/O to us.

use crate::error::{Error, Result};
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use rel4::time::{Duration, timeout};
use rel4_net::TcpStream;
use rustls::ServerConfig;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, UnbufferedStatus};

/// How long a client may neither send nor take a byte.
const PATIENCE: Duration = Duration::from_secs(30);
/// The most data in a record, and the most that its header and encryption add.
const RECORD_DATA: usize = 16 << 10;
const RECORD_OVERHEAD: usize = 512;
/// rustls takes handshake messages of up to 64 KiB, which stay in the buffer until they are whole.
const MOST_INCOMING: usize = 128 << 10;

pub struct TlsStream {
    socket: TcpStream,
    tls: UnbufferedServerConnection,
    /// Records that rustls has yet to take, and that the socket has yet to.
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// What has been decrypted. The caller removes what it has used.
    pub received: Vec<u8>,
    peer_has_closed: bool,
    has_failed: bool,
}

/// What to send once the handshake allows it.
#[derive(Clone, Copy)]
enum Output<'a> {
    Nothing,
    Data(&'a [u8]),
    Close,
}

impl TlsStream {
    /// The handshake happens as part of the first `receive`.
    pub fn new(socket: TcpStream, config: Arc<ServerConfig>) -> Result<Self> {
        Ok(Self {
            socket,
            tls: UnbufferedServerConnection::new(config)?,
            incoming: Vec::new(),
            outgoing: Vec::new(),
            received: Vec::new(),
            peer_has_closed: false,
            has_failed: false,
        })
    }

    /// Adds some bytes to `received`. Returns false if the client has no more.
    pub async fn receive(&mut self) -> Result<bool> {
        let before = self.received.len();
        while self.received.len() == before {
            if self.peer_has_closed || !self.read_records().await? {
                return Ok(false);
            }
            self.process(Output::Nothing)?;
            self.flush().await?;
        }
        Ok(true)
    }

    /// For use after a `receive`.
    pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        for data in bytes.chunks(RECORD_DATA) {
            self.process(Output::Data(data))?;
            self.flush().await?;
        }
        Ok(())
    }

    /// Sends the end of the stream, or the alert for an error, to a client that is still there.
    pub async fn close(mut self) {
        if !self.has_failed {
            _ = self.process(Output::Close);
        }
        _ = self.flush().await;
        self.socket.shutdown();
        // Closing with bytes unread would reset the connection, and might cut the response short.
        let drain = async { while self.socket.read(&mut [0; 1024]).await.unwrap_or(0) != 0 {} };
        _ = timeout(PATIENCE, drain).await;
    }

    async fn read_records(&mut self) -> Result<bool> {
        let filled = self.incoming.len();
        if filled > MOST_INCOMING {
            return Err(tls_error("the handshake is too long"));
        }
        self.incoming.resize(filled + RECORD_DATA, 0);
        let read = timeout(PATIENCE, self.socket.read(&mut self.incoming[filled..])).await;
        let length = read.map_or(0, |read| read.unwrap_or(0));
        self.incoming.truncate(filled + length);
        Ok(read?? != 0)
    }

    async fn flush(&mut self) -> Result<()> {
        while !self.outgoing.is_empty() {
            let written = timeout(PATIENCE, self.socket.write(&self.outgoing)).await??;
            self.outgoing.drain(..written);
        }
        Ok(())
    }

    /// Runs rustls until it needs more input.
    fn process(&mut self, output: Output) -> Result<()> {
        loop {
            let UnbufferedStatus { mut discard, state } =
                self.tls.process_tls_records(&mut self.incoming);
            let (outgoing, mut is_done) = (&mut self.outgoing, false);
            match state {
                Ok(ConnectionState::ReadTraffic(mut records)) => {
                    while let Some(record) = records.next_record().transpose()? {
                        self.received.extend_from_slice(record.payload);
                        discard += record.discard;
                    }
                }
                Ok(ConnectionState::EncodeTlsData(message)) => encode(outgoing, message)?,
                Ok(ConnectionState::TransmitTlsData(messages)) => messages.done(),
                Ok(ConnectionState::PeerClosed) => self.peer_has_closed = true,
                Ok(ConnectionState::WriteTraffic(mut writer)) => {
                    is_done = true;
                    match output {
                        Output::Nothing => {}
                        Output::Data(data) => {
                            let most = data.len() + RECORD_OVERHEAD;
                            append(outgoing, most, |room| writer.encrypt(data, room))?;
                        }
                        Output::Close => {
                            append(outgoing, RECORD_OVERHEAD, |room| {
                                writer.queue_close_notify(room)
                            })?;
                        }
                    }
                }
                Ok(_) if matches!(output, Output::Data(_)) => return Err(Error::Closed),
                Ok(_) => is_done = true,
                Err(error) => {
                    self.has_failed = true;
                    self.incoming.drain(..discard);
                    // rustls has queued an alert for most errors.
                    let next = self.tls.process_tls_records(&mut self.incoming);
                    if let Ok(ConnectionState::EncodeTlsData(alert)) = next.state {
                        encode(outgoing, alert)?;
                    }
                    return Err(error.into());
                }
            }
            self.incoming.drain(..discard);
            if is_done {
                return Ok(());
            }
        }
    }
}

fn encode(outgoing: &mut Vec<u8>, mut message: EncodeTlsData<ServerConnectionData>) -> Result<()> {
    // Without room, it tells how much it needs.
    match message.encode(&mut []) {
        Err(EncodeError::InsufficientSize(size)) => {
            append(outgoing, size.required_size, |room| message.encode(room))
        }
        other => other.map(drop).map_err(tls_error),
    }
}

/// Lets `write` add up to `most` bytes.
fn append<E: ToString>(
    bytes: &mut Vec<u8>,
    most: usize,
    write: impl FnOnce(&mut [u8]) -> core::result::Result<usize, E>,
) -> Result<()> {
    let start = bytes.len();
    bytes.resize(start + most, 0);
    let written = write(&mut bytes[start..]);
    bytes.truncate(start + written.as_ref().unwrap_or(&0));
    written.map(drop).map_err(tls_error)
}

fn tls_error(reason: impl ToString) -> Error {
    rustls::Error::General(reason.to_string()).into()
}

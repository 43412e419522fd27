//! One client's socket: reading its requests, writing its outbox, and ending it well.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::pin::pin;
use futures_util::future::{Either, join, pending, select};
use redis_server::front::{Charge, Closed, Outbox, REQUESTS, Services, Session};
use redis_server::resp::Parser;
use rel4::time::{Duration, timeout};
use rel4_net::TcpStream;

/// So many bytes of pipelined requests can share a flush. A request of this size needs no budget.
const BUFFER: usize = 16 << 10;
/// How long a client has to finish sending, once the server has ended the connection.
const LINGER: Duration = Duration::from_secs(30);

pub async fn serve(stream: TcpStream, services: Services) {
    let outbox = Arc::new(Outbox::default());
    let receive = async {
        let mut session = Session::new(services, outbox.clone());
        _ = receive(&stream, &mut session, &outbox).await;
        session.end().await;
        let is_complete = outbox.until_empty().await.is_ok();
        outbox.close().await;
        is_complete
    };
    let transmit = outbox.transmit(async |bytes| stream.write_all(bytes).await.map_err(|_| Closed));
    let (is_complete, ()) = join(receive, transmit).await;
    if !is_complete {
        return stream.abort();
    }
    // Closing with input unread would reset the connection, and the client could miss its last reply.
    stream.shutdown();
    let mut ignored = vec![0; BUFFER];
    let drain = async { while let Ok(1..) = stream.read(&mut ignored).await {} };
    _ = timeout(LINGER, drain).await;
}

/// Runs requests until either side ends the connection.
async fn receive(stream: &TcpStream, session: &mut Session, outbox: &Outbox) -> Result<(), Closed> {
    let (mut parser, mut charge) = (Parser::default(), REQUESTS.nothing());
    let (mut current, mut next) = (Buffer::new(), Buffer::new());
    let mut closed = pin!(outbox.until_closed());
    loop {
        if next.filled == 0 {
            let read = pin!(next.read(stream));
            let Either::Left((true, _)) = select(read, &mut closed).await else {
                return Err(Closed);
            };
        }
        core::mem::swap(&mut current, &mut next);
        let run = run(current.take(), &mut parser, &mut charge, session);
        // What arrives while these requests wait for the disk becomes the next batch.
        let read_ahead = async {
            while next.read(stream).await {}
            pending().await
        };
        select(pin!(run), pin!(read_ahead)).await.factor_first().0?;
    }
}

/// Runs the requests that `input` completes. `charge` is for the one that it leaves incomplete.
async fn run(
    mut input: &[u8],
    parser: &mut Parser,
    charge: &mut Charge,
    session: &mut Session,
) -> Result<(), Closed> {
    let parsed = loop {
        match parser.next(&mut input) {
            Ok(Some(request)) => session.handle(request).await?,
            end => break end,
        }
    };
    session.flush().await?;
    // A buffer that grows can be twice as large as its request.
    match parsed.and_then(|_| charge.resize(parser.memory().saturating_sub(2 * BUFFER))) {
        Ok(()) => Ok(()),
        // There is no telling where the next request begins.
        Err(error) => session.answer(error.into()).await.and(Err(Closed)),
    }
}

struct Buffer {
    bytes: Vec<u8>,
    filled: usize,
}

impl Buffer {
    fn new() -> Self {
        Self {
            bytes: vec![0; BUFFER],
            filled: 0,
        }
    }

    /// Adds some bytes. `false` if the buffer is full, or the stream has ended or failed.
    async fn read(&mut self, stream: &TcpStream) -> bool {
        let count = match &mut self.bytes[self.filled..] {
            [] => 0,
            room => stream.read(room).await.unwrap_or(0),
        };
        self.filled += count;
        count != 0
    }

    fn take(&mut self) -> &[u8] {
        &self.bytes[..core::mem::take(&mut self.filled)]
    }
}

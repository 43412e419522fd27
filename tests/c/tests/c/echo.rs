//! The echo server in Rust, and what it agrees on with the one in `c/server.c`.

use crate::peer;
use alloc::vec::Vec;
use core::pin::pin;
use futures_util::future::{Either, select};
use rel4::Result;
use rel4::cap::{Notification, Rights};
use rel4::ipc::{Client, Message, Options, Server, SharedMemory};
use rel4::memory::{self, Slot};
use rel4::process::{Builder, Child};

pub const NAME: &str = "echo";
pub const CAPACITY: usize = 16;
pub const BUFFER_BYTES: usize = 16384;
pub const OPTIONS: Options = Options::new().capacity(CAPACITY).buffer_bytes(BUFFER_BYTES);

/// The labels of requests. A reply has the request's words doubled, and its buffer reversed.
pub mod label {
    pub const DOUBLE: u32 = 0;
    /// Keeps the request.
    pub const HOLD: u32 = 1;
    /// Answers the kept requests, the last one first.
    pub const RELEASE: u32 = 2;
    pub const DROP: u32 = 3;
    /// Replies with the number of one-way messages. The C server adds more: see `Report`.
    pub const REPORT: u32 = 4;
    pub const CAPABILITY: u32 = 5;
    pub const TRANSFER: u32 = 6;
    /// Drops the request once its client has cancelled it.
    pub const CANCELLED: u32 = 7;
    /// Ends the server.
    pub const UNLISTEN: u32 = 8;
}

pub async fn serve() -> Result<()> {
    let server = Server::listen_with(NAME, OPTIONS)?;
    let notification = memory::allocate::<Notification>().await?;
    let shared = SharedMemory::new(1).await?;
    let (mut held, mut one_way) = (Vec::new(), 0);
    loop {
        let mut message = Message::new();
        let request = server.recv(&mut message).await;
        one_way += usize::from(!request.expects_reply());
        message.words_mut().iter_mut().for_each(|word| *word *= 2);
        if let Some(sent) = message.buffer.take() {
            let bytes = Vec::from_iter(sent.to_vec().into_iter().rev());
            // Half of them go back in the client's own blocks.
            let mut buffer = match bytes.len() % 2 {
                0 => request.connection().buffer(bytes.len()).await?,
                _ => sent,
            };
            buffer.write(0, &bytes)?;
            message.buffer = Some(buffer);
        }
        match message.label {
            label::HOLD => {
                held.push((request, message));
                continue;
            }
            label::RELEASE => {
                (held.drain(..).rev())
                    .for_each(|(request, mut reply)| _ = request.reply(&mut reply));
            }
            label::DROP => continue,
            label::REPORT => message.set_words(&[one_way])?,
            label::CAPABILITY => {
                message.capability = Some(Slot::copy(*notification, Rights::WRITE).await?);
            }
            label::TRANSFER => message.transfer = Some(request.connection().share(&shared).await?),
            label::CANCELLED => {
                rel4::spawn(async move {
                    request.cancelled().await;
                    drop(request);
                });
                continue;
            }
            label::UNLISTEN => return Ok(()),
            _ => {}
        }
        _ = request.reply(&mut message);
    }
}

/// Runs the peer as a client of the Rust server.
pub async fn run_client(role: &str, configure: impl FnOnce(Builder) -> Builder) -> Result<()> {
    let client = peer::run(role, |peer| configure(peer.uses(NAME)));
    match select(pin!(serve()), pin!(client)).await {
        Either::Left((ended, _)) => panic!("the server ended with {ended:?}"),
        Either::Right((result, _)) => result,
    }
}

/// The C server, and a client of it.
pub async fn start_in_c() -> Result<(Child, Client)> {
    let child = peer::start("echo", |peer| peer.serves(NAME)).await?;
    Ok((child, Client::connect(NAME).await?))
}

pub async fn ask(client: &Client, label: u32, word: usize) -> Result<Vec<usize>> {
    let mut message = Message::from_words(&[word])?;
    message.label = label;
    client.call(&mut message).await?;
    Ok(message.words().into())
}

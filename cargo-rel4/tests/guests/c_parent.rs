//! The parent and the server of the client in `docs/c.md`, for `.ci/new-user`.
#![no_std]
#![no_main]

use rel4::ipc::{Message, Server};
use rel4::process::Builder;

#[rel4::main]
async fn main() -> rel4::Result<()> {
    let server = Server::listen("double")?;
    let client = Builder::from_elf("client", &include_bytes!("../client.elf")[..]);
    let mut client = client.uses("double").start().await?;
    let mut message = Message::new();
    for _ in 0..64 {
        let request = server.recv(&mut message).await;
        message.words_mut()[0] *= 2;
        request.reply(&mut message)?;
    }
    rel4::println!("64 calls from C: {:?}", client.wait().await);
    Ok(())
}

//! Doubles words.
#![no_std]
#![no_main]
use rel4::ipc::*;
#[rel4::main]
async fn main() -> rel4::Result<()> {
    let server = Server::listen("double")?;
    let mut message = Message::new();
    loop {
        let request = server.recv(&mut message).await;
        message.words_mut().iter_mut().for_each(|word| *word *= 2);
        let _ = request.reply(&mut message);
    }
}

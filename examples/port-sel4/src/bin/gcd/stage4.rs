//! Stage 4, an async client in C. It has no generated stubs, so the server takes untyped messages.

use crate::gcd;
use core::convert::Infallible;
use port_sel4::SERVER;
use rel4::Result;
use rel4::ipc::{Message, Server};

pub async fn server() -> Result<Infallible> {
    let server = Server::listen(SERVER)?;
    let mut message = Message::new();
    loop {
        let request = server.recv(&mut message).await;
        match *message.words() {
            [a, b] => message.set_words(&[gcd(a, b)])?,
            _ => message.set_words(&[])?,
        }
        // The only error here is a client that has gone.
        let _ = request.reply(&mut message);
    }
}

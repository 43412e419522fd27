//! Stage 2, an async server for the old client. It may now keep a request while it awaits
//! something else, and answer in any order.

use crate::gcd;
use core::convert::Infallible;
use rel4::Result;
use rel4::cap::Endpoint;
use rel4::sel4::{Message, Server};

pub async fn server(endpoint: Endpoint) -> Result<Infallible> {
    let mut server = Server::new(endpoint).await?;
    let mut message = Message::new();
    loop {
        let request = server.recv(&mut message).await?;
        match *message.words() {
            [a, b] => message.set_words(&[gcd(a, b)])?,
            _ => message.set_words(&[])?,
        }
        request.reply(&message);
    }
}

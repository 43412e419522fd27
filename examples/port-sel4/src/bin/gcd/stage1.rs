//! Stage 1, plain seL4: a loop of `seL4_ReplyRecv`, on a thread with no runtime.

use crate::gcd;
use core::convert::Infallible;
use rel4::cap::Endpoint;
use rel4::sel4::Message;
use rel4::{Result, thread};

pub async fn server(endpoint: Endpoint) -> Result<Infallible> {
    let thread = thread::Builder::new().spawn_blocking(move || serve(endpoint));
    thread.await?.await
}

fn serve(endpoint: Endpoint) -> Result<Infallible> {
    let mut message = Message::new();
    endpoint.recv_blocking(&mut message);
    loop {
        match *message.words() {
            [a, b] => message.set_words(&[gcd(a, b)])?,
            _ => message.set_words(&[])?,
        }
        endpoint.reply_recv_blocking(&mut message);
    }
}

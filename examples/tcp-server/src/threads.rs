//! The synchronous server: a thread for each connection, with one `seL4_Call` for each request.

use crate::{CHUNK, GUEST_PORT, announce, kernel_entries};
use rel4::{println, thread};
use rel4_net::Result;
use rel4_net::blocking::{TcpListener, TcpStream};

const STACK: usize = 60 << 10;

pub async fn serve(mut counters: bool) -> Result<()> {
    let mut listener = TcpListener::bind(GUEST_PORT).await?;
    announce("a thread for each connection");
    loop {
        let (stream, peer) = listener.accept()?;
        let body = if core::mem::take(&mut counters) {
            count
        } else {
            echo
        };
        let builder = thread::Builder::new().name("connection").stack(STACK);
        if let Err(error) = builder.spawn_blocking(move || body(stream)).await {
            println!("no thread for {peer}: {error}");
        }
    }
}

fn echo(mut stream: TcpStream) -> Result<()> {
    let mut bytes = [0; CHUNK];
    loop {
        match stream.read(&mut bytes)? {
            0 => return Ok(()),
            count => stream.write_all(&bytes[..count])?,
        }
    }
}

fn count(mut stream: TcpStream) -> Result<()> {
    while stream.read(&mut [0])? != 0 {
        stream.write_all(&kernel_entries())?;
    }
    Ok(())
}

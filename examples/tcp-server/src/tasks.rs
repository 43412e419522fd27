//! The async server: one thread, and a task for each connection.

use crate::{CHUNK, GUEST_PORT, announce, kernel_entries};
use rel4_net::{Network, Result, TcpListener, TcpStream};

pub async fn serve(counters: bool) -> Result<()> {
    let listener = TcpListener::bind(&Network::connect().await?, GUEST_PORT).await?;
    announce("a task for each connection");
    if counters {
        rel4::spawn(count(listener.accept().await?.0));
    }
    loop {
        // An error ends only its own connection.
        rel4::spawn(echo(listener.accept().await?.0));
    }
}

async fn echo(stream: TcpStream) -> Result<()> {
    let mut bytes = [0; CHUNK];
    loop {
        match stream.read(&mut bytes).await? {
            0 => return Ok(()),
            count => stream.write_all(&bytes[..count]).await?,
        }
    }
}

async fn count(stream: TcpStream) -> Result<()> {
    while stream.read(&mut [0]).await? != 0 {
        stream.write_all(&kernel_entries()).await?;
    }
    Ok(())
}

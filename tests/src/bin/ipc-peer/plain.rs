//! A client and a server of plain endpoints.

use rel4::cap::Endpoint;
use rel4::sel4::{Message, Server};
use rel4::{Env, Result, thread};

/// One `seL4_Call` with a message too long for registers. Expects its words doubled.
pub async fn call(env: Env, word: usize) -> Result<()> {
    let endpoint = env.granted::<Endpoint>("endpoint")?;
    let mut message = Message::from_words(&[word; 120])?;
    let call = move || {
        endpoint.call_blocking(&mut message);
        assert_eq!((message.label, message.words()), (7, &[2 * word; 120][..]));
    };
    thread::Builder::new().spawn_blocking(call).await?.await;
    Ok(())
}

/// An `seL4_Recv` and `seL4_ReplyRecv` loop that adds each message's words to a total.
pub async fn serve(env: Env) -> Result<()> {
    let endpoint = env.granted::<Endpoint>("endpoint")?;
    let serve = move || -> Result<()> {
        let (mut message, mut total) = (Message::new(), 0);
        endpoint.recv_blocking(&mut message);
        loop {
            let sum = message.words().iter().sum();
            total += sum;
            message.set_words(&[sum, total])?;
            endpoint.reply_recv_blocking(&mut message);
        }
    };
    thread::Builder::new().spawn_blocking(serve).await?.await
}

/// Echoes one call, and ends before its task has waited again.
pub async fn answer_once(env: Env, end: &str) -> Result<()> {
    let mut server = Server::new(env.granted("endpoint")?).await?;
    let mut message = Message::new();
    server.recv(&mut message).await?.reply(&message);
    match end {
        "exit" => rel4::process::exit(0),
        "panic" => panic!("as the test asks"),
        _ => Ok(()),
    }
}

//! A well-behaved server, and the calls that check it.

use super::{Place, spin_for};
use alloc::string::String;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use rel4::ipc::{Client, Message, Options, Server};
use rel4::{Result, process};

/// Small, so that the rings fill up and a scribble often hits an entry in use.
pub(super) const CAPACITY: usize = 8;
pub(super) const BUFFER_BYTES: usize = 4096;
const LONGEST_PAUSE: usize = 2000;

/// A name that no other scenario's server has.
pub(super) fn new_name() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    alloc::format!("echo {}", NEXT.fetch_add(1, Relaxed))
}

pub(super) fn server(place: Place, name: &str) -> process::Builder {
    place.peer("echo").arg(name).serves(name).memory(4 << 20)
}

/// Answers a value, after the microseconds that the second word asks for, and sends back whatever
/// else came.
pub async fn serve(name: &str) -> Result<u8> {
    let options = Options::new().capacity(CAPACITY);
    let server = Server::listen_with(name, options.buffer_bytes(BUFFER_BYTES))?;
    let mut message = Message::new();
    loop {
        let request = server.recv(&mut message).await;
        if let [value, pause] = message.words_mut() {
            spin_for(*pause % LONGEST_PAUSE);
            *value = answer(*value);
        }
        if let Some(transfer) = message.transfer.take()
            && let Ok(memory) = transfer.accept().await
        {
            message.transfer = request.connection().share(&memory).await.ok();
        }
        // A client may go, or send what cannot be sent back.
        _ = request.reply(&mut message);
    }
}

/// It shows what has leaked from another thread's CSRs: it reads a counter, and it rounds.
#[allow(unsafe_code)]
fn answer(value: usize) -> usize {
    // The firmware would let `time` be read whatever `scounteren` says.
    #[cfg(target_arch = "riscv64")]
    // SAFETY: it only reads the counter.
    unsafe {
        core::arch::asm!("rdinstret {}", out(reg) _, options(nomem, nostack));
    }
    (value as f64 / 3.0).to_bits() as usize
}

/// Makes one call, and checks its answer.
pub(super) async fn call(client: &Client, value: usize, pause: usize) -> Result<()> {
    let mut message = Message::from_words(&[value, pause])?;
    client.call(&mut message).await?;
    assert_eq!(message.words(), [answer(value), pause], "a wrong answer");
    Ok(())
}

/// The same, with a buffer that must come back unchanged.
pub(super) async fn call_with_buffer(client: &Client, value: usize) -> Result<()> {
    let content = value.to_le_bytes().repeat(1 + value % 64);
    let mut message = Message::from_words(&[value, 0])?;
    let buffer = message.buffer.insert(client.buffer(content.len()).await?);
    buffer.write(0, &content)?;
    client.call(&mut message).await?;
    assert_eq!(message.words(), [answer(value), 0], "a wrong answer");
    assert_eq!(message.buffer.map(|buffer| buffer.to_vec()), Some(content));
    Ok(())
}

//! A raw server that does what each request's label says.

use alloc::vec::Vec;
use rel4::Result;
use rel4::cap::{Frame, Notification, Rights};
use rel4::device::Mmio;
use rel4::ipc::{Message, Options, Server};
use rel4::memory::{self, Slot};
use rel4_tests::ipc::{ECHO, op};

pub async fn serve(capacity: usize) -> Result<()> {
    let server = Server::listen_with(ECHO, Options::new().capacity(capacity))?;
    let frame = memory::allocate::<Frame>().await?;
    Mmio::map(*frame).await?.write(0, 42);
    let mut held = Vec::new();
    loop {
        let mut message = Message::new();
        let request = server.recv(&mut message).await;
        message.words_mut().iter_mut().for_each(|word| *word *= 2);
        match message.label {
            op::DOUBLE => {
                if let Some(buffer) = &mut message.buffer {
                    let mut bytes = buffer.to_vec();
                    bytes.reverse();
                    buffer.write(0, &bytes)?;
                }
            }
            op::HOLD => {
                held.push((request, message));
                continue;
            }
            op::COUNT => message.set_words(&[held.len()])?,
            op::RELEASE => {
                for (request, mut message) in core::mem::take(&mut held).into_iter().rev() {
                    _ = request.reply(&mut message);
                }
            }
            op::DROP => continue,
            op::TRADE => {
                let sent = message
                    .capability
                    .as_ref()
                    .and_then(Slot::get::<Notification>);
                sent.expect("a notification came along").signal();
                message.capability = Some(Slot::copy(*frame, Rights::READ_WRITE).await?);
            }
            op::GIFTS => {
                message.buffer = Some(request.connection().buffer(1000).await?);
                message.capability = Some(Slot::copy(*frame, Rights::READ).await?);
            }
            op::USAGE => {
                let (usage, heap) = (memory::usage(), rel4::stats().heap_bytes);
                message.set_words(&[usage.free_memory, usage.free_slots, heap as usize])?;
            }
            op::STAY_BUSY => drop(rel4::spawn(async {
                loop {
                    rel4::task::yield_now().await;
                }
            })),
            op::WAKE_UPS => {
                let stats = rel4::stats();
                message.set_words(&[stats.sleeps as usize, stats.doorbells as usize])?;
            }
            label => panic!("a request has the label {label}"),
        }
        _ = request.reply(&mut message);
    }
}

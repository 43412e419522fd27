//! The applications' channels: attaching, commands, and clearing up after an application has gone.

use super::engine::Engine;
use super::table::Owner;
use crate::Result;
use crate::ids::Ids;
use crate::protocol::{Command, SERVICE, VERSION, decode, encode, label};
use crate::window::{HALF_BYTES, Window};
use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use core::cell::RefCell;
use rel4::ipc::{Message, Options, Request, Server};
use rel4::memory::Slot;

/// What runs the engine.
pub trait Host: 'static {
    /// The label that its kind of application attaches with.
    const ATTACH: u32;

    /// Runs `job`, and has the engine polled afterwards.
    async fn with<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Engine) -> R + Send + 'static,
    ) -> R;

    /// What a new application gets beside its window.
    async fn capability(&self, _owner: Owner) -> Option<Slot> {
        None
    }

    /// Takes a [`label::CHANGED`] message.
    fn note_changes(&self, _ids: Ids, _request: Request) {}
}

pub async fn serve<H: Host>(host: Rc<H>) -> Result<()> {
    let options = Options::new().capacity(64).buffer_bytes(HALF_BYTES);
    let server = Server::listen_with(SERVICE, options.protocol(VERSION))?;
    let attached = Rc::new(RefCell::new(BTreeSet::new()));
    let mut message = Message::new();
    loop {
        // A request that makes no sense is dropped, which tells its caller.
        let request = server.recv(&mut message).await;
        let owner = request.caller().connection;
        match message.label {
            label::CHANGED => host.note_changes(Ids::from_words(message.words()), request),
            label::COMMAND => {
                if let Ok(command) = decode(&message) {
                    _ = request.reply(&mut obey(&*host, owner, command).await);
                }
            }
            label if label == H::ATTACH && attached.borrow_mut().insert(owner) => {
                let (host, attached) = (host.clone(), attached.clone());
                let message = core::mem::take(&mut message);
                rel4::spawn(async move {
                    attend(&*host, request, message).await;
                    attached.borrow_mut().remove(&owner);
                });
            }
            label::ATTACH | label::ATTACH_BLOCKING => _ = request.reply(&mut Message::new()),
            _ => {}
        }
        // A buffer would keep its channel's memory until the next request.
        (message.buffer, message.capability) = (None, None);
    }
}

async fn obey(host: &impl Host, owner: Owner, command: Command) -> Message {
    match command {
        Command::Open(open) => encode(&host.with(move |engine| engine.open(owner, open)).await),
        Command::Status => encode(&Ok::<_, ()>(host.with(Engine::status).await)),
        Command::Impair(faults) => encode(&host.with(move |engine| engine.impair(faults)).await),
    }
}

/// Looks after one application, from its first call until it has gone.
async fn attend(host: &impl Host, request: Request, mut message: Message) {
    let (connection, owner) = (request.connection(), request.caller().connection);
    let Some(window) = Window::grant(&request, &mut message).await else {
        return connection.close();
    };
    host.with(move |engine| engine.attach(owner, window)).await;
    message.capability = host.capability(owner).await;
    _ = request.reply(&mut message);
    connection.closed().await;
    host.with(move |engine| engine.detach(owner)).await;
}

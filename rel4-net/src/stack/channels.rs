//! The applications' channels: attaching, commands, and clearing up after an application has gone.
#![allow(unsafe_code)]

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

/// How the channels' thread reaches the engine.
pub trait EngineHandle: 'static {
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

/// It returns only if it cannot listen.
///
/// # Safety
/// Once it listens, the engine is not used after the calling thread's runtime has begun to shut down.
pub async unsafe fn serve<H: EngineHandle>(handle: Rc<H>) -> Result<()> {
    let options = Options::new().capacity(64).buffer_bytes(HALF_BYTES);
    let server = Server::listen_with(SERVICE, options.protocol(VERSION))?;
    let attached = Rc::new(RefCell::new(BTreeSet::new()));
    let mut message = Message::new();
    loop {
        // A request that makes no sense is dropped, which tells its caller.
        let request = server.recv(&mut message).await;
        let owner = request.caller().connection;
        match message.label {
            label::CHANGED => handle.note_changes(Ids::from_words(message.words()), request),
            label::COMMAND => {
                if let Ok(command) = decode(&message) {
                    _ = request.reply(&mut execute(&*handle, owner, command).await);
                }
            }
            label if label == H::ATTACH && attached.borrow_mut().insert(owner) => {
                let (handle, attached) = (handle.clone(), attached.clone());
                let message = core::mem::take(&mut message);
                rel4::spawn(async move {
                    // SAFETY: the message came with the request. This task has no handle, so only the
                    // runtime's shutdown drops it early, and the caller has stopped the engine by then.
                    unsafe { serve_application(&*handle, request, message) }.await;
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

async fn execute(handle: &impl EngineHandle, owner: Owner, command: Command) -> Message {
    match command {
        Command::Open(open) => encode(&handle.with(move |engine| engine.open(owner, open)).await),
        Command::Status => encode(&Ok::<_, ()>(handle.with(Engine::status).await)),
        Command::Impair(faults) => encode(&handle.with(move |engine| engine.impair(faults)).await),
    }
}

/// Serves one application, from its first call until it and its sockets have gone.
///
/// # Safety
/// `message` came with `request`. If the future is dropped or leaked, the engine is not used again.
async unsafe fn serve_application(
    handle: &impl EngineHandle,
    request: Request,
    mut message: Message,
) {
    let (connection, owner) = (request.connection(), request.caller().connection);
    // SAFETY: only the engine gets the window, and the last line holds the guard until the engine has
    // dropped it. The caller answers for the message, and for a future that ends sooner.
    let Some((window, guard)) = unsafe { Window::grant(&request, &mut message) }.await else {
        return connection.close();
    };
    handle
        .with(move |engine| engine.attach(owner, window))
        .await;
    message.capability = handle.capability(owner).await;
    _ = request.reply(&mut message);
    connection.closed().await;
    handle.with(move |engine| engine.detach(owner)).await;
    // The sockets that it closed may still have bytes to send.
    guard.hold().await;
}

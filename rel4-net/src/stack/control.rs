//! The control service: attaching, opening sockets, and clearing up after an application has gone.

use super::engine::Engine;
use crate::ids::Id;
use crate::protocol::{Control, ControlServer, DataPath, Open, OpenError, Opened, Owner, Token};
use crate::window::{MAX_WINDOWS, Window};
use crate::{Impairment, SERVICE, Status};
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::cell::RefCell;
use core::net::{IpAddr, SocketAddr};
use rel4::ipc::{Caller, SharedMemory};
use rel4::{Error, Resource, Result};

const ROOT: u64 = 0;

/// How the service's thread reaches the engine.
pub trait EngineHandle: 'static {
    /// Runs `job`, and has the engine polled afterwards. Jobs run in order.
    async fn with<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Engine) -> R + Send + 'static,
    ) -> R;

    async fn data_path(&self, owner: Owner) -> Result<DataPath>;
}

struct Service<H> {
    handle: Rc<H>,
    /// The connections that have called `attach`, and their windows.
    attached: RefCell<BTreeMap<Caller, Weak<Window>>>,
    /// Connections that have gone, whose closed sockets may still keep their windows mapped.
    departed: RefCell<Vec<(Caller, Weak<Window>)>>,
}

/// It returns only if it cannot listen.
pub async fn serve(handle: Rc<impl EngineHandle>) -> crate::Result<()> {
    let service = Service {
        handle,
        attached: RefCell::default(),
        departed: RefCell::default(),
    };
    match ControlServer::serve(SERVICE, service).await? {}
}

impl<H> Service<H> {
    /// The stack is charged for its mapping of each window. A child that sent the same memory again and
    /// again would pay for it only once, so its own quota is no limit.
    fn admit(&self, caller: Caller) -> Result<()> {
        let (mut attached, mut departed) = (self.attached.borrow_mut(), self.departed.borrow_mut());
        if attached.contains_key(&caller) {
            return Err(Error::InvalidInput("a connection attaches only once"));
        }
        departed.retain(|(_, window)| window.strong_count() != 0);
        let all = attached.keys().chain(departed.iter().map(|(of, _)| of));
        let own = all.filter(|of| of.process == caller.process);
        if caller.process != ROOT && own.count() >= MAX_WINDOWS {
            return Err(Error::OutOf(Resource::Channels));
        }
        attached.insert(caller, Weak::new());
        Ok(())
    }
}

impl<H: EngineHandle> Control for Service<H> {
    async fn attach(&self, caller: Caller, window: SharedMemory) -> Result<DataPath> {
        self.admit(caller)?;
        let window = Window::accept(&window).await?;
        (self.attached.borrow_mut()).insert(caller, Arc::downgrade(&window));
        let attach = move |engine: &mut Engine| engine.attach(caller, window);
        self.handle.with(attach).await;
        self.handle.data_path(caller.connection).await
    }

    async fn open(&self, caller: Caller, open: Open) -> Result<Opened, OpenError> {
        let open = move |engine: &mut Engine| engine.open(caller.connection, open);
        self.handle.with(open).await
    }

    async fn detach(&self, caller: Caller, id: Id) -> Result<Token, OpenError> {
        let detach = move |engine: &mut Engine| engine.detach(caller.connection, id);
        self.handle.with(detach).await
    }

    async fn share(&self, caller: Caller, id: Id) -> Result<Token, OpenError> {
        let share = move |engine: &mut Engine| engine.share(caller.connection, id);
        self.handle.with(share).await.ok_or(OpenError::Unknown)
    }

    async fn connect_to(
        &self,
        caller: Caller,
        id: Id,
        peer: SocketAddr,
    ) -> Result<IpAddr, OpenError> {
        let connect = move |engine: &mut Engine| engine.connect_to(caller.connection, id, peer);
        self.handle
            .with(connect)
            .await
            .ok_or(OpenError::Unaddressable)
    }

    async fn addresses(&self) -> Vec<IpAddr> {
        self.handle.with(Engine::addresses).await
    }

    async fn dns_servers(&self) -> Vec<IpAddr> {
        self.handle.with(Engine::dns_servers).await
    }

    async fn status(&self) -> Status {
        self.handle.with(Engine::status).await
    }

    async fn impair(&self, impairment: Impairment) -> Result<()> {
        let impair = move |engine: &mut Engine| engine.impair(impairment);
        self.handle.with(impair).await
    }

    async fn tap(&self, frame: Option<Vec<u8>>) -> Result<Option<Vec<u8>>> {
        self.handle.with(move |engine| engine.tap(frame)).await
    }

    fn disconnected(&self, caller: Caller) {
        if let Some(window) = self.attached.borrow_mut().remove(&caller) {
            self.departed.borrow_mut().push((caller, window));
            let (handle, owner) = (self.handle.clone(), caller.connection);
            rel4::spawn(async move { handle.with(move |engine| engine.depart(owner)).await });
        }
    }
}

//! TCP ports. The stack has one listener for a port, and Linux may have several sockets on it.
//!
//! So the server listens on all addresses, and gives each connection to a socket that is bound to its
//! address. With none, it resets the connection.

use super::options::{ONLY_IPV6, Options, REUSE_ADDRESS, REUSE_PORT};
use super::stack::{self, network};
use crate::abi::*;
use crate::base::clock::Background;
use crate::base::wait::WaitQueue;
use crate::file::READABLE;
use crate::process::table;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::net::{IpAddr, Ipv6Addr, SocketAddr};
use rel4::sync::{Mutex, Notify};
use rel4_net::{TcpListener, TcpStream};

struct Port {
    number: u16,
    bindings: RefCell<Vec<Weak<Binding>>>,
    /// Its task has the stack's listener.
    accepting: Background,
    is_accepting: Cell<bool>,
    has_room: Notify,
}

/// A socket's hold on an address.
pub struct Binding {
    pub address: SocketAddr,
    port: Rc<Port>,
    hears_ipv4: bool,
    reuses_address: bool,
    /// Its user, if others of that user may share its port.
    reuses_port: Option<u32>,
    /// How many connections may wait, while it listens.
    backlog: Cell<Option<usize>>,
    connections: RefCell<VecDeque<TcpStream>>,
    queue: WaitQueue,
}

rel4::thread_local! {
    static PORTS: RefCell<BTreeMap<u16, Weak<Port>>> = RefCell::default();
    static LAST_EPHEMERAL: Cell<u16> = Cell::new(0);
    /// Held while a listener is opened.
    static OPENING: Rc<Mutex<()>> = Rc::new(Mutex::new(()));
}

/// Below those that the stack picks for its own connections.
const EPHEMERAL: core::ops::Range<u16> = 32_768..49_152;

fn free_port() -> Result<u16> {
    let candidates =
        (LAST_EPHEMERAL.get().max(EPHEMERAL.start) + 1..EPHEMERAL.end).chain(EPHEMERAL);
    let free = PORTS.with_borrow(|ports| {
        candidates
            .into_iter()
            .find(|port| !ports.contains_key(port))
    });
    free.inspect(|&port| LAST_EPHEMERAL.set(port))
        .ok_or(EADDRINUSE)
}

impl Port {
    fn bindings(&self) -> Vec<Rc<Binding>> {
        self.bindings
            .borrow()
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// Gives a connection to the socket with the closest address, and of those the fewest waiting.
    fn deliver(&self, stream: TcpStream) {
        let hears = |own: &Rc<Binding>| own.is_listening() && own.covers(stream.local_addr().ip());
        let order = |own: &Rc<Binding>| {
            (
                own.address.ip().is_unspecified(),
                own.connections.borrow().len(),
            )
        };
        match self.bindings().into_iter().filter(hears).min_by_key(order) {
            Some(binding) => {
                binding.connections.borrow_mut().push_back(stream);
                binding.queue.notify(READABLE);
            }
            None => stream.abort(),
        }
    }

    async fn accept(self: Rc<Self>, listener: TcpListener) {
        let has_room = |own: &Rc<Binding>| {
            own.backlog
                .get()
                .is_some_and(|most| own.connections.borrow().len() <= most)
        };
        loop {
            while !self.bindings().iter().any(has_room) {
                self.has_room.notified().await;
            }
            let Ok((stream, _)) = listener.accept_addr().await else {
                return;
            };
            self.deliver(stream);
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        PORTS.with_borrow_mut(|ports| ports.remove(&self.number));
    }
}

impl Binding {
    /// `queue` is notified of its connections.
    pub async fn new(
        mut address: SocketAddr,
        options: &Options,
        queue: &WaitQueue,
    ) -> Result<Rc<Self>> {
        stack::check_local(address).await?;
        if address.port() == 0 {
            address.set_port(free_port()?);
        }
        let port = PORTS.with_borrow(|ports| ports.get(&address.port()).and_then(Weak::upgrade));
        let port = port.unwrap_or_else(|| {
            Rc::new(Port {
                number: address.port(),
                bindings: RefCell::default(),
                accepting: Background::default(),
                is_accepting: Cell::new(false),
                has_room: Notify::new(),
            })
        });
        PORTS.with_borrow_mut(|ports| ports.insert(port.number, Rc::downgrade(&port)));
        let binding = Rc::new(Self {
            address,
            port,
            hears_ipv4: options.number(ONLY_IPV6) == 0,
            reuses_address: options.number(REUSE_ADDRESS) != 0,
            reuses_port: (options.number(REUSE_PORT) != 0)
                .then_some(table::current()?.credentials().user.effective),
            backlog: Cell::new(None),
            connections: RefCell::default(),
            queue: queue.clone(),
        });
        binding.check_alone()?;
        binding
            .port
            .bindings
            .borrow_mut()
            .push(Rc::downgrade(&binding));
        Ok(binding)
    }

    fn covers(&self, ip: IpAddr) -> bool {
        let own = self.address.ip();
        let is_heard = own.is_ipv4() == ip.is_ipv4() || (own.is_ipv6() && self.hears_ipv4);
        own == ip || (own.is_unspecified() && is_heard)
    }

    fn check_alone(&self) -> Result<()> {
        let clashes = |other: &Rc<Self>| {
            let overlaps = self.covers(other.address.ip()) || other.covers(self.address.ip());
            let is_reused = self.reuses_address && other.reuses_address && !other.is_listening();
            let is_shared = self.reuses_port.is_some() && self.reuses_port == other.reuses_port;
            overlaps && !(core::ptr::eq(self, &**other) || is_reused || is_shared)
        };
        ensure(!self.port.bindings().iter().any(clashes), EADDRINUSE)
    }

    pub fn is_listening(&self) -> bool {
        self.backlog.get().is_some()
    }

    pub async fn listen(&self, backlog: usize) -> Result<()> {
        let (port, opening) = (&self.port, OPENING.with(Rc::clone));
        let _opening = opening.lock().await;
        self.check_alone()?;
        if !port.is_accepting.get() {
            // The task of an earlier listener may not have ended yet.
            rel4::task::yield_now().await;
            let listener =
                TcpListener::bind_addr(&network().await?, (Ipv6Addr::UNSPECIFIED, port.number))
                    .await?;
            port.accepting.start(port.clone().accept(listener));
            port.is_accepting.set(true);
        }
        self.backlog.set(Some(backlog.min(rel4_net::MAX_BACKLOG)));
        port.has_room.notify_one();
        Ok(())
    }

    pub fn stop_listening(&self) {
        self.backlog.set(None);
        self.connections
            .take()
            .into_iter()
            .for_each(TcpStream::abort);
        if !self
            .port
            .bindings()
            .iter()
            .any(|other| other.is_listening())
        {
            self.port.accepting.stop();
            self.port.is_accepting.set(false);
        }
    }

    pub fn has_connection(&self) -> bool {
        !self.connections.borrow().is_empty()
    }

    pub fn take_connection(&self) -> Option<TcpStream> {
        self.port.has_room.notify_one();
        self.connections.borrow_mut().pop_front()
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        self.port
            .bindings
            .borrow_mut()
            .retain(|other| other.strong_count() != 0);
        self.stop_listening();
    }
}

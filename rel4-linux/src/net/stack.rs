//! The connection to the network stack, and how its sockets wake those who wait for them.

use crate::abi::*;
use crate::base::clock::Background;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use alloc::rc::Rc;
use core::cell::{Cell, OnceCell};
use core::future::poll_fn;
use core::net::SocketAddr;
use core::task::{Context, Poll, Waker};
use rel4_net::Network;

rel4::thread_local! {
    pub static HAS_STACK: Cell<bool> = Cell::new(false);
    static NETWORK: OnceCell<Network> = OnceCell::new();
}

/// Connects at the first call.
pub async fn network() -> Result<Network> {
    ensure(HAS_STACK.get(), EAFNOSUPPORT)?;
    if let Some(network) = NETWORK.with(|own| own.get().cloned()) {
        return Ok(network);
    }
    let network = Network::connect().await?;
    Ok(NETWORK.with(|own| own.get_or_init(|| network).clone()))
}

pub fn is_connected() -> bool {
    NETWORK.with(|own| own.get().is_some())
}

/// Checks that a socket can be bound to this address.
pub async fn check_local(address: SocketAddr) -> Result<()> {
    let ip = address.ip();
    let is_own = ip.is_unspecified()
        || ip.is_loopback()
        || network().await?.addresses().await?.contains(&ip);
    ensure(is_own, EADDRNOTAVAIL)
}

/// Returns once the stack has dealt with what it has been sent.
pub async fn catch_up() -> Result<()> {
    // The stack does its work after each call, so the second is answered after that.
    for _ in 0..2 {
        network().await?.addresses().await?;
    }
    Ok(())
}

/// A wait queue, and a task that notifies it whenever the stack wakes that task.
pub struct Notifier {
    pub queue: WaitQueue,
    waker: Rc<OnceCell<Waker>>,
    _task: Background,
}

impl Default for Notifier {
    fn default() -> Self {
        let (queue, waker, task) = (
            WaitQueue::default(),
            Rc::new(OnceCell::new()),
            Background::default(),
        );
        let (own_queue, own_waker) = (queue.clone(), waker.clone());
        task.start(poll_fn(move |task| {
            own_waker.get_or_init(|| task.waker().clone());
            own_queue.notify(ALL_EVENTS);
            Poll::Pending
        }));
        Self {
            queue,
            waker,
            _task: task,
        }
    }
}

impl Notifier {
    /// For polling a socket. Before the task has first run there is no waker, but that run notifies.
    pub fn context(&self) -> Context<'_> {
        Context::from_waker(self.waker.get().unwrap_or(Waker::noop()))
    }
}

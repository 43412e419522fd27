//! The thread's way to the broker. Each request is a blocking call, and the thread's page only says
//! when there is something to ask for.
#![allow(unsafe_code)]

use crate::config::Config;
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::space::Space;
use rel4_sys::message::{MessageInfo, REGISTER_WORDS};
use rel4_sys::protocol::broker::{self, Event, Id, LABEL, Page, Refusal, Words};
use rel4_sys::protocol::resource::Resource;
use rel4_sys::protocol::start::BROKER_SLOT;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};
use serde::de::DeserializeOwned;

/// C has no requests about children.
pub type Request<'a> = broker::Request<'a, ()>;

#[derive(Clone, Copy)]
pub struct Broker {
    kernel: Kernel,
    endpoint: usize,
    pub thread: Id,
    pub page: &'static Page,
}

impl Broker {
    /// `doorbell` is the frame that the thread exports, if its backend has one.
    pub fn register(
        space: &mut Space,
        config: &Config,
        notification: usize,
        doorbell: Option<usize>,
    ) -> Result<Self> {
        let (kernel, endpoint, core) = (space.kernel, config.broker, config.core);
        let page = space.reserve(1)?;
        let request = Request::Register {
            page,
            notification,
            doorbell,
            core,
        };
        // SAFETY: the broker maps a page at an address that was reserved for it.
        let thread = unsafe { call(kernel, endpoint, &request) }?;
        // SAFETY: the page stays until the thread is unregistered, as its ring ends.
        let page = unsafe { Page::at(page) };
        Ok(Self {
            kernel,
            endpoint,
            thread,
            page,
        })
    }

    /// # Safety
    /// The memory that the request unmaps, if any, is not used again. The addresses at which it maps
    /// any have been set aside for that.
    pub unsafe fn call<R: DeserializeOwned>(self, request: &Request) -> Result<R> {
        // SAFETY: the caller's promise is the same.
        unsafe { call(self.kernel, self.endpoint, request) }
    }

    /// Makes a request that maps and unmaps nothing.
    pub fn ask<R: DeserializeOwned>(self, request: &Request) -> Result<R> {
        use broker::Request::{Connect, Handle, Listen, NextEvent, Unlisten};
        assert!(matches!(
            request,
            Connect { .. }
                | Listen { .. }
                | Unlisten { .. }
                | NextEvent { .. }
                | Handle(broker::HandleRequest::Discard { .. })
        ));
        // SAFETY: none of these changes the address space.
        unsafe { self.call(request) }
    }

    pub fn has_events(self) -> bool {
        self.page.events.get() != 0
    }

    pub fn next_event(self) -> Option<Event> {
        let request = Request::NextEvent {
            thread: self.thread,
        };
        self.has_events().then(|| self.ask(&request).ok()?)?
    }
}

/// # Safety
/// As for [`Broker::call`].
unsafe fn call<R: DeserializeOwned>(
    kernel: Kernel,
    endpoint: usize,
    request: &Request,
) -> Result<R> {
    // SAFETY: the caller's promise is the same.
    let (_, answer): (_, Words) =
        unsafe { kernel.call(endpoint, LABEL, &[], &broker::encode(request)) };
    let answer: core::result::Result<R, Refusal> =
        broker::decode(&answer).ok_or(Error::ConfigBroker)?;
    answer.map_err(|refusal| match refusal {
        Refusal::OutOf(Resource::Memory) => Error::NotEnoughMemory,
        Refusal::OutOf(_) => Error::Quota,
        Refusal::Denied => Error::Denied,
        Refusal::NameInUse => Error::NameInUse,
        Refusal::VersionMismatch => Error::VersionMismatch,
        Refusal::Disconnected => Error::Disconnected,
        Refusal::Invalid => Error::InvalidArgument,
    })
}

/// Ends a child process. The request is so short that it needs no IPC buffer.
pub fn exit(status: u8) -> ! {
    let words = broker::encode(&Request::Exit { status });
    let registers = Registers {
        first: BROKER_SLOT,
        info: MessageInfo::new(LABEL, 0, REGISTER_WORDS),
        words: core::array::from_fn(|index| words[index]),
    };
    // SAFETY: the broker never answers it, and nothing runs after any other answer.
    unsafe { trap::syscall(Syscall::Call, registers) };
    panic!("only a child of an SDK program can exit")
}

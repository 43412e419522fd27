//! An operation with a frame of its own for its buffer.

use super::agent::{Agent, Via};
use super::message::{Arrival, Message};
use super::ring::{Answer, Request};
use alloc::rc::Rc;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4::cap::{Capability, Frame, ObjectType, Rights, Untyped};
use rel4::memory::{self, Owned, PAGE_SIZE, Slot, Unmapped};
use rel4::{Env, Result};
use rel4_sys::extension::operation::{Buffer, Status, TOKENS};
use rel4_sys::label::Label;
use rel4_sys::message::MessageInfo;

/// What the owner is signalled with when an operation ends.
pub const END_BADGE: usize = 1 << 5;

/// The buffer ends with its frame, where a write past its end would reach another object.
const OFFSET: usize = PAGE_SIZE - size_of::<Buffer>();

/// An operation. Its status is `Pending` from when an end was taken until the next.
pub struct Operation {
    /// Its only capability.
    pub slot: Slot,
    /// What it is made from.
    pub memory: Owned<Untyped>,
    /// The frame of its buffer. Revoking this capability leaves the buffer mapped.
    pub frame: Owned<Frame>,
    /// The token that it is bound with.
    pub token: usize,
    page: Unmapped,
}

impl Operation {
    /// One without an owner.
    pub async fn unbound() -> Result<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let kind = ObjectType::Operation;
        let (memory, slot) = (
            memory::allocate_untyped(kind.size_bits(0)).await?,
            Slot::new()?,
        );
        memory.untyped_retype_blocking(kind, 0, Env::get().cspace(), slot.cptr(), 1)?;
        let (frame, page) = (
            memory::allocate::<Frame>().await?,
            memory::map(PAGE_SIZE).await?.unmap().await?,
        );
        frame.page_map_blocking(Env::get().vspace(), page.address(), Rights::READ_WRITE)?;
        Ok(Self {
            slot,
            memory,
            frame,
            // An odd step visits every token.
            token: MADE.fetch_add(37, Relaxed) % TOKENS,
            page,
        })
    }

    /// One that the agent owns.
    pub async fn new(owner: &Rc<Agent>) -> Result<Self> {
        let operation = Self::unbound().await?;
        owner.invoke(Via::Trap, &operation.bind())?;
        Ok(operation)
    }

    /// Its buffer.
    pub fn buffer(&self) -> &Buffer {
        // SAFETY: the page stays mapped while `self` lives. The buffer lies in it, is aligned, and
        // consists of atomics.
        unsafe { &*((self.page.address() + OFFSET) as *const _) }
    }

    /// The request that makes its caller the owner.
    pub fn bind(&self) -> Request {
        let (caps, words) = ([self.frame.cptr()], [self.token, END_BADGE, OFFSET]);
        Request::new(self.slot.cptr(), Label::OperationBind, &caps, &words)
    }

    /// The request that cancels it.
    pub fn cancel(&self) -> Request {
        Request::new(self.slot.cptr(), Label::OperationCancel, &[], &[])
    }

    /// Writes the message to the buffer, and returns the request that acts on `target` with it.
    pub fn request(&self, label: Label, target: usize, message: &Message) -> Request {
        let buffer = &self.buffer().message;
        buffer.tag.set(message.store(buffer, 0).0);
        Request::new(self.slot.cptr(), label, &[], &[target])
    }

    /// Has the agent start it by a trap, with an empty message.
    pub fn start(&self, agent: &Agent, label: Label, target: usize) -> Answer {
        agent.invoke(Via::Trap, &self.request(label, target, &Message::default()))
    }

    /// Takes its status, if it has ended.
    pub fn take_status(&self) -> Option<Status> {
        let status = self.buffer().status().expect("the status is valid");
        (status != Status::Pending).then(|| {
            self.buffer().set_status(Status::Pending);
            status
        })
    }

    /// Takes its status and its token.
    ///
    /// # Panics
    /// If there is only one of them.
    #[track_caller]
    pub fn take_end(&self, owner: &Agent) -> Option<Status> {
        let (has_token, status) = (owner.take_token(self.token), self.take_status());
        assert_eq!(has_token, status.is_some(), "the token for {status:?}");
        status
    }

    /// What is in its buffer.
    pub fn content(&self) -> Arrival {
        let Buffer { badge, message, .. } = self.buffer();
        Arrival::read(badge.get(), MessageInfo(message.tag.get()), &[], message)
    }

    /// Takes its end, which must be `Done`, and returns what it has received.
    #[track_caller]
    pub fn arrival(&self, owner: &Agent) -> Option<Arrival> {
        assert_eq!(self.take_end(owner)?, Status::Done);
        Some(self.content())
    }
}

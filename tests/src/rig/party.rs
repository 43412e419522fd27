//! One side of a message, played by a thread or by an operation.

use super::agent::{Agent, Via};
use super::message::{self, Arrival, Message};
use super::operation::{END_BADGE, Operation};
use super::{Place, Rig};
use alloc::rc::Rc;
use rel4::Result;
use rel4::memory::Slot;
use rel4_sys::extension::operation::Status;
use rel4_sys::label::Label;
use rel4_sys::syscall::Syscall;

/// What plays a party.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A thread, with seL4's syscalls.
    Thread,
    /// An operation, which its owner starts in this way.
    Operation(Via),
}

impl Kind {
    /// Every one, the thread first.
    pub const ALL: [Self; 4] = [
        Self::Thread,
        Self::Operation(Via::Trap),
        Self::Operation(Via::Ring),
        Self::Operation(Via::Sleep),
    ];
}

/// A thread, or an operation with an owner of its own. Each action settles.
pub struct Party {
    /// The thread, or the operation's owner.
    pub agent: Rc<Agent>,
    operation: Option<(Operation, Via)>,
}

impl Party {
    /// One that does nothing yet.
    pub async fn new(rig: &Rc<Rig>, kind: Kind, place: Place) -> Result<Self> {
        Self::played_by(Agent::new(rig, place).await?, kind).await
    }

    /// The same with a given agent.
    pub async fn played_by(agent: Rc<Agent>, kind: Kind) -> Result<Self> {
        let operation = match kind {
            Kind::Thread => None,
            Kind::Operation(via) => Some((Operation::new(&agent).await?, via)),
        };
        Ok(Self { agent, operation })
    }

    /// The operation, unless it is a thread.
    pub fn operation(&self) -> Option<&Operation> {
        self.operation.as_ref().map(|(operation, _)| operation)
    }

    /// The label of the request that stands for a syscall.
    pub fn label(syscall: Syscall) -> Label {
        match syscall {
            Syscall::Call => Label::OperationCall,
            Syscall::Send => Label::OperationSend,
            Syscall::Recv => Label::OperationRecv,
            Syscall::Reply => Label::OperationReply,
            Syscall::ReplyRecv => Label::OperationReplyRecv,
            _ => panic!("no request stands for {syscall:?}"),
        }
    }

    /// Makes the syscall, or the request that stands for it.
    #[track_caller]
    pub fn act(&self, syscall: Syscall, target: usize, message: &Message) {
        let Some((operation, via)) = &self.operation else {
            return self.agent.syscall(syscall, target, message);
        };
        let label = Self::label(syscall);
        let request = operation.request(label, target, message);
        assert_eq!(self.agent.invoke(*via, &request), Ok(()), "{label:?}");
    }

    /// `seL4_Call`.
    #[track_caller]
    pub fn call(&self, endpoint: usize, message: &Message) {
        self.act(Syscall::Call, endpoint, message);
    }

    /// `seL4_Send`.
    #[track_caller]
    pub fn send(&self, endpoint: usize, message: &Message) {
        self.act(Syscall::Send, endpoint, message);
    }

    /// `seL4_Recv` or `seL4_Wait`.
    #[track_caller]
    pub fn recv(&self, source: usize) {
        self.act(Syscall::Recv, source, &Message::default());
    }

    /// `seL4_Reply`, which has no end to take.
    #[track_caller]
    pub fn reply(&self, message: &Message) {
        self.act(Syscall::Reply, 0, message);
        assert_eq!(self.take_end().is_some(), self.operation.is_none());
    }

    /// `seL4_ReplyRecv`.
    #[track_caller]
    pub fn reply_recv(&self, source: usize, message: &Message) {
        self.act(Syscall::ReplyRecv, source, message);
    }

    /// Ends its wait: cancels the operation, or suspends the thread.
    pub fn stop(&self) -> Result<()> {
        match &self.operation {
            Some((operation, via)) => Ok(self.agent.invoke(*via, &operation.cancel())?),
            None => self.agent.thread.tcb.tcb_suspend_blocking(),
        }
    }

    /// Names the slot that receives a capability.
    pub fn receive_in(&self, slot: &Slot) {
        let buffer = self.operation().map(|own| &own.buffer().message);
        message::receive_in(buffer.unwrap_or(self.agent.thread.ipc_buffer()), slot);
    }

    /// Takes the end of its last action, if that has come. A thread's is always `Done`.
    ///
    /// # Panics
    /// If an owner that waits in Sleep was woken without an end, or not for one.
    #[track_caller]
    pub fn take_end(&self) -> Option<(Status, Arrival)> {
        let Some((operation, via)) = &self.operation else {
            return Some((Status::Done, self.agent.arrival()?));
        };
        let status = operation.take_end(&self.agent);
        if *via == Via::Sleep {
            let badge = status.map_or(0, |_| END_BADGE);
            assert_eq!(self.agent.woken_with(), badge, "the signal for {status:?}");
        }
        Some((status?, operation.content()))
    }

    /// Takes the end, and returns its status.
    #[track_caller]
    pub fn status(&self) -> Option<Status> {
        Some(self.take_end()?.0)
    }

    /// Takes the end, which must be `Done`, and returns what has arrived.
    #[track_caller]
    pub fn arrival(&self) -> Option<Arrival> {
        let (status, arrival) = self.take_end()?;
        assert_eq!(status, Status::Done);
        Some(arrival)
    }
}

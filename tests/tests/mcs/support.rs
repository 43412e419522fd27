//! Agents with the `mcs` ABI, as clients and as passive servers.

use alloc::rc::Rc;
use core::ops::Deref;
use rel4::cap::{Capability, Endpoint, Tcb};
use rel4::memory::{Owned, allocate};
use rel4::{KernelError, Result};
use rel4_sys::label::Abi;
use rel4_sys::mcs::McsSyscall;
use rel4_sys::syscall::Syscall;
use rel4_tests::bare::{HIGH, last_core};
use rel4_tests::rig::mcs::{Budget, Context, EMPTY, Object, share};
use rel4_tests::rig::ring::Answer;
use rel4_tests::rig::{Agent, Message, Place, Rig};

pub const ILLEGAL: Answer = Err(KernelError::IllegalOperation);

/// One that shares the test's time.
pub async fn agent(rig: &Rc<Rig>, priority: u8) -> Result<Rc<Agent>> {
    Agent::with_abi(rig, Place::at(priority), Abi::Mcs).await
}

pub fn tcb(agent: &Agent) -> Tcb {
    *agent.thread.tcb
}

/// Has a thread that never received the call answer it.
pub async fn reply_for(server: &Server, message: &Message) -> Result<()> {
    let other = agent(&server.rig, HIGH).await?;
    other.syscall(Syscall::Send, server.reply.cptr(), message);
    assert!(other.result().is_some());
    Ok(())
}

/// Lets an agent that has no time run on the test's.
pub fn give_time(agent: &Agent) -> Answer {
    share(tcb(agent), rel4::thread::tcb().cptr()).map(|()| agent.rig.settle())
}

/// An agent with a scheduling context of its own, on the last core.
pub struct Client {
    pub agent: Rc<Agent>,
    pub context: Context,
}

impl Client {
    pub async fn new(rig: &Rc<Rig>, budget: Budget) -> Result<Self> {
        rig.add_core(last_core()).await?;
        let (agent, context) = (
            agent(rig, HIGH).await?,
            Context::new(last_core(), budget).await?,
        );
        rig.settle();
        context.give_to(tcb(&agent))?;
        Ok(Self { agent, context })
    }
}

impl Deref for Client {
    type Target = Agent;

    fn deref(&self) -> &Agent {
        &self.agent
    }
}

/// An agent that starts on the first core, with an endpoint and a reply object.
pub struct Server {
    pub agent: Rc<Agent>,
    pub endpoint: Owned<Endpoint>,
    pub reply: Object,
}

impl Server {
    /// One that shares the test's time, and does not receive yet.
    pub async fn new(rig: &Rc<Rig>) -> Result<Self> {
        Ok(Self {
            agent: agent(rig, HIGH + 2).await?,
            endpoint: allocate().await?,
            reply: Object::reply().await?,
        })
    }

    /// One that waits for a call, and has no time.
    pub async fn passive(rig: &Rc<Rig>) -> Result<Self> {
        let server = Self::new(rig).await?;
        server.recv();
        share(tcb(&server), EMPTY)?;
        Ok(server)
    }

    fn on_endpoint(&self, syscall: McsSyscall, message: &Message) {
        self.mcs_syscall(
            syscall,
            [self.endpoint.cptr(), self.reply.cptr(), 0],
            message,
        );
    }

    pub fn recv(&self) {
        self.on_endpoint(McsSyscall::Recv, &Message::default());
    }

    pub fn reply_recv(&self, message: &Message) {
        self.on_endpoint(McsSyscall::ReplyRecv, message);
    }

    /// Has an agent call it, and asserts that the message arrives.
    #[track_caller]
    pub fn take_call(&self, caller: &Agent, message: &Message) {
        caller.syscall(Syscall::Call, self.endpoint.cptr(), message);
        assert_eq!(self.arrival(), message.arrival(0));
        assert_eq!(caller.arrival(), None);
    }
}

impl Deref for Server {
    type Target = Agent;

    fn deref(&self) -> &Agent {
        &self.agent
    }
}

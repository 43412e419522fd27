//! Where a lent context ends up when something in a chain of two calls is stopped or deleted.

use crate::support::{Client, ILLEGAL, Server, give_time, reply_for, tcb};
use alloc::rc::Rc;
use rel4::Result;
use rel4::cap::{Capability, Path};
use rel4_tests::rig::mcs::{Budget, Context};
use rel4_tests::rig::{Agent, Message, Rig};

/// The client has called `outer`, and that has called `inner`.
struct Chain {
    client: Client,
    outer: Server,
    inner: Server,
    rig: Rc<Rig>,
}

impl Chain {
    async fn new() -> Result<Self> {
        let rig = Rig::new();
        let client = Client::new(&rig, Budget::FULL).await?;
        let (outer, inner) = (Server::passive(&rig).await?, Server::passive(&rig).await?);
        outer.take_call(&client, &Message::new(1, 1));
        inner.take_call(&outer, &Message::new(2, 1));
        Ok(Self {
            client,
            outer,
            inner,
            rig,
        })
    }

    fn delete(&self, slot: Path) -> Result<()> {
        // SAFETY: the objects of a chain are the test's.
        unsafe { self.rig.delete(slot) }.map(|()| self.rig.check())
    }

    fn stop(&self, agent: &Agent, deletes: bool) -> Result<()> {
        match deletes {
            true => self.delete(tcb(agent).path()),
            false => tcb(agent).tcb_suspend_blocking(),
        }
    }

    #[track_caller]
    fn assert_holder(&self, agent: &Agent) {
        assert_eq!(self.client.context.take_from(tcb(agent)), Ok(()));
    }
}

fn answer() -> Message {
    Message::new(3, 6)
}

/// Asserts that an agent has been answered, but runs only once it is given time.
#[track_caller]
fn assert_answered_without_time(agent: &Agent) -> Result<()> {
    assert_eq!(agent.arrival(), None);
    give_time(agent)?;
    assert_eq!(agent.arrival(), answer().arrival(0));
    Ok(())
}

#[rel4::test]
async fn without_the_client_or_its_reply_object_the_outer_server_keeps_the_context() -> Result<()> {
    for way in 0..3 {
        let chain = Chain::new().await?;
        match way {
            0 | 1 => chain.stop(&chain.client, way == 1)?,
            _ => chain.delete(chain.outer.reply.slot.path())?,
        }
        chain.inner.reply_recv(&answer());
        assert_eq!(chain.outer.arrival(), answer().arrival(0));
        if way != 2 {
            chain.outer.reply_recv(&answer());
        }
        assert_eq!(chain.client.arrival(), None);
        chain.assert_holder(&chain.outer);
    }
    Ok(())
}

#[rel4::test]
async fn without_the_outer_server_the_inner_one_keeps_the_context() -> Result<()> {
    for deletes in [false, true] {
        let chain = Chain::new().await?;
        chain.stop(&chain.outer, deletes)?;
        chain.inner.reply_recv(&answer());
        reply_for(&chain.outer, &answer()).await?;
        assert_answered_without_time(&chain.client)?;
        chain.assert_holder(&chain.inner);
    }
    Ok(())
}

#[rel4::test]
async fn without_the_inner_server_anyones_reply_returns_the_context() -> Result<()> {
    for deletes in [false, true] {
        let chain = Chain::new().await?;
        chain.stop(&chain.inner, deletes)?;
        reply_for(&chain.inner, &answer()).await?;
        assert_eq!(chain.outer.arrival(), answer().arrival(0));
        chain.outer.reply_recv(&answer());
        assert_eq!(chain.client.arrival(), answer().arrival(0));
    }
    Ok(())
}

#[rel4::test]
async fn deleting_the_last_reply_object_returns_the_context_to_a_stopped_caller() -> Result<()> {
    let chain = Chain::new().await?;
    chain.delete(chain.inner.reply.slot.path())?;
    assert_eq!(chain.outer.arrival(), None);
    chain.outer.skip_syscall()?;
    chain.outer.reply_recv(&answer());
    assert_eq!(chain.client.arrival(), answer().arrival(0));
    Ok(())
}

#[rel4::test]
async fn without_the_context_replies_still_arrive() -> Result<()> {
    for deletes in [false, true] {
        let chain = Chain::new().await?;
        match deletes {
            true => chain.delete(chain.client.context.object.slot.path())?,
            false => chain.client.context.unbind()?,
        }
        chain.inner.reply_recv(&answer());
        give_time(&chain.inner)?;
        assert_answered_without_time(&chain.outer)?;
        chain.outer.reply_recv(&answer());
        assert_answered_without_time(&chain.client)?;
    }
    Ok(())
}

#[rel4::test]
async fn a_reply_out_of_order_carries_no_context() -> Result<()> {
    let chain = Chain::new().await?;
    reply_for(&chain.outer, &answer()).await?;
    assert_answered_without_time(&chain.client)?;
    chain.inner.reply_recv(&answer());
    assert_eq!(chain.outer.arrival(), answer().arrival(0));
    chain.assert_holder(&chain.outer);
    Ok(())
}

#[rel4::test]
async fn receiving_with_a_reply_object_in_use_stops_its_caller() -> Result<()> {
    let chain = Chain::new().await?;
    chain.inner.recv();
    chain.rig.check();
    reply_for(&chain.inner, &answer()).await?;
    give_time(&chain.outer)?;
    assert_eq!(chain.outer.arrival(), None);
    chain.assert_holder(&chain.inner);
    Ok(())
}

#[rel4::test]
async fn a_caller_that_has_got_another_context_leaves_the_lent_one_behind() -> Result<()> {
    let (chain, other) = (Chain::new().await?, Context::new(0, Budget::FULL).await?);
    other.bind(tcb(&chain.outer))?;
    chain.inner.reply_recv(&answer());
    assert_eq!(chain.outer.arrival(), answer().arrival(0));
    assert_eq!(chain.client.context.take_from(tcb(&chain.outer)), ILLEGAL);
    chain.rig.check();
    chain.assert_holder(&chain.inner);
    Ok(())
}

#[rel4::test]
async fn deleting_the_reply_object_of_a_receiver_stops_it() -> Result<()> {
    let rig = Rig::new();
    let (server, client) = (
        Server::new(&rig).await?,
        Client::new(&rig, Budget::FULL).await?,
    );
    server.recv();
    // SAFETY: the object is the test's.
    unsafe { rig.delete(server.reply.slot.path()) }?;
    client.syscall(
        rel4_sys::syscall::Syscall::Send,
        server.endpoint.cptr(),
        &answer(),
    );
    assert_eq!((server.arrival(), client.arrival()), (None, None));
    server.skip_syscall()
}

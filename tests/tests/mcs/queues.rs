//! Endpoints and notifications serve the highest priority first, and equal ones in their order.

use crate::support::agent;
use crate::timeline::{Clock, now};
use alloc::vec::Vec;
use rel4::cap::{Capability, Endpoint, Notification};
use rel4::memory::allocate;
use rel4::{Result, thread};
use rel4_sys::label::Label;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap;
use rel4_tests::bare::HIGH;
use rel4_tests::rig::{Agent, Kind, Many, Message, Party, Place, Rig};

/// In the order of their arrival.
const PRIORITIES: [u8; 8] = [20, 120, 20, 11, 100, 120, 64, 20];
/// Their positions in the order of service.
const ORDER: [usize; 8] = [1, 5, 4, 6, 0, 2, 7, 3];

#[derive(Clone, Copy, Debug)]
enum Queue {
    Senders,
    Receivers,
    Waiters,
}

impl Queue {
    const ALL: [Self; 3] = [Self::Senders, Self::Receivers, Self::Waiters];

    /// Fills the queue with parties whose kinds come in turn, and returns the order in which they are served
    /// after `change`.
    async fn order(
        self,
        kinds: &[Kind],
        change: impl Fn(&[Party]) -> Result<()>,
    ) -> Result<Vec<usize>> {
        let rig = Rig::new();
        let (endpoint, notification) = (
            allocate::<Endpoint>().await?,
            allocate::<Notification>().await?,
        );
        let (other, mut parties) = (agent(&rig, HIGH).await?, Vec::new());
        for (priority, &kind) in PRIORITIES.into_iter().zip(kinds.iter().cycle()) {
            let party = Party::played_by(agent(&rig, priority).await?, kind).await?;
            match self {
                Self::Senders => party.send(endpoint.cptr(), &Message::default()),
                Self::Receivers => party.recv(endpoint.cptr()),
                Self::Waiters => party.recv(notification.cptr()),
            }
            parties.push(party);
        }
        change(&parties)?;
        let mut order = Vec::new();
        for _ in &parties {
            rig.check();
            let (syscall, cptr) = match self {
                Self::Senders => (Syscall::NBRecv, endpoint.cptr()),
                Self::Receivers => (Syscall::NBSend, endpoint.cptr()),
                Self::Waiters => (Syscall::NBSend, notification.cptr()),
            };
            other.syscall(syscall, cptr, &Message::default());
            assert!(other.result().is_some());
            order.extend((0..parties.len()).filter(|&index| parties[index].arrival().is_some()));
        }
        Ok(order)
    }
}

#[rel4::test]
async fn threads_and_operations_wait_in_order_of_priority() -> Result<()> {
    for queue in Queue::ALL {
        for kinds in [&Kind::ALL[..1], &Kind::ALL[1..], &Kind::ALL[..2]] {
            assert_eq!(
                queue.order(kinds, |_| Ok(())).await?,
                ORDER,
                "{queue:?}, {kinds:?}"
            );
        }
    }
    Ok(())
}

#[rel4::test]
async fn a_new_priority_moves_a_thread_behind_its_equals() -> Result<()> {
    let change = |parties: &[Party]| {
        for (index, priority) in [(3, 120), (1, 20), (7, 121)] {
            (parties[index].agent.thread.tcb).tcb_set_priority_blocking(thread::tcb(), priority)?;
        }
        Ok(())
    };
    for queue in Queue::ALL {
        // Those that change are threads.
        let order = queue.order(&[Kind::ALL[1], Kind::Thread], change).await?;
        assert_eq!(order, [7, 5, 3, 4, 6, 0, 2, 1], "{queue:?}");
    }
    Ok(())
}

#[rel4::test]
async fn the_first_and_the_last_of_a_priority_can_leave() -> Result<()> {
    let change = |parties: &[Party]| {
        [0, 5, 4]
            .into_iter()
            .try_for_each(|index| parties[index].stop())
    };
    for queue in Queue::ALL {
        assert_eq!(
            queue.order(&[Kind::Thread], change).await?,
            [1, 6, 2, 7, 3],
            "{queue:?}"
        );
    }
    Ok(())
}

#[rel4::test]
async fn a_place_among_thousands_is_found_quickly() -> Result<()> {
    let rig = Rig::new();
    let (many, endpoint) = (
        Many::new(Agent::new(&rig, Place::HOME).await?).await?,
        allocate::<Endpoint>().await?,
    );
    many.start(Label::OperationSend, |_| endpoint.cptr());
    let _clock = Clock::start(&[]).await?;
    let mut senders = Vec::new();
    for priority in [HIGH + 1, HIGH, HIGH - 1, HIGH + 2] {
        let sender = agent(&rig, priority).await?;
        rig.settle();
        let start = now();
        sender.syscall(Syscall::Send, endpoint.cptr(), &Message::default());
        // A walk past 4096 others would take longer.
        assert!(
            now() - start < 12,
            "{} at priority {priority}",
            now() - start
        );
        senders.push(sender);
    }
    for first in [3, 0] {
        // SAFETY: the message is empty.
        unsafe { trap::wait(endpoint.cptr(), false) };
        rig.settle();
        assert!(senders[first].result().is_some());
    }
    assert_eq!(many.take_tokens(), []);
    Ok(())
}

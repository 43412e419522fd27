//! Ending thousands of operations at once, which takes the kernel several pieces of work.

use crate::bare::HIGH;
use rel4::Result;
use rel4::cap::{Capability, Endpoint, Notification, Rights};
use rel4::memory::{Slot, allocate};
use rel4::sel4::Message;
use rel4::time::{self, Duration};
use rel4_sys::extension::SleepFlags;
use rel4_sys::extension::operation::{Status, TOKENS};
use rel4_sys::label::Label::{self, OperationCall, OperationRecv};
use rel4_sys::syscall::Syscall;
use rel4_tests::rig::{Agent, Many, Operation, Place, Request, Rig, Via};

async fn many() -> Result<Many> {
    Many::new(Agent::new(&Rig::new(), Place::HOME).await?).await
}

fn expect_all(many: &Many, status: Status) {
    assert!(many.take_tokens().into_iter().eq(0..TOKENS));
    assert_eq!(many.template.take_status(), Some(status));
}

#[rel4::test]
async fn deleting_what_they_wait_on_interrupts_each() -> Result<()> {
    let many = many().await?;
    let (endpoint, notification) = (
        allocate::<Endpoint>().await?,
        allocate::<Notification>().await?,
    );
    for (label, cptr, path) in [
        (OperationCall, endpoint.cptr(), endpoint.path()),
        (OperationRecv, notification.cptr(), notification.path()),
    ] {
        many.start(label, |_| cptr);
        // SAFETY: the object is the test's.
        unsafe { many.owner.rig.delete(path) }?;
        expect_all(&many, Status::Interrupted);
    }
    Ok(())
}

#[rel4::test]
async fn cancelling_a_badge_interrupts_those_that_have_it() -> Result<()> {
    let (many, endpoint) = (many().await?, allocate::<Endpoint>().await?);
    let cancelled = Slot::mint(*endpoint, Rights::all(), 1).await?;
    many.start(OperationCall, |token| {
        [cancelled.cptr(), endpoint.cptr()][token % 2]
    });
    cancelled.path().cnode_cancel_badged_sends_blocking()?;
    assert!(many.take_tokens().into_iter().eq((0..TOKENS).step_by(2)));
    // SAFETY: only the operations are made from it.
    unsafe { many.owner.rig.revoke(many.memory.path()) }?;
    assert!(many.take_tokens().into_iter().eq((1..TOKENS).step_by(2)));
    Ok(())
}

#[rel4::test]
async fn revoking_their_frame_cancels_each() -> Result<()> {
    let (many, endpoint) = (many().await?, allocate::<Endpoint>().await?);
    many.start(OperationRecv, |_| endpoint.cptr());
    // SAFETY: only the operations have copies.
    unsafe { many.owner.rig.revoke(many.template.frame.path()) }?;
    expect_all(&many, Status::Cancelled);
    Ok(())
}

/// Has the owner end its own calls, and asserts that none is left. `end` gets a notification to signal
/// first: that wakes a higher priority, so the kernel is preempted long before it is through.
async fn cancels_each(end: impl Fn(&Agent, usize)) -> Result<()> {
    let (many, endpoint) = (many().await?, allocate::<Endpoint>().await?);
    let badged = Slot::mint(*endpoint, Rights::all(), 1).await?;
    let higher = Agent::new(&many.owner.rig, Place::at(HIGH + 1)).await?;
    higher.sleep(SleepFlags::WAIT);
    many.start(OperationCall, |_| badged.cptr());
    end(&many.owner, higher.bound.cptr());
    assert_eq!(endpoint.try_recv(&mut Message::new()), 0, "a call is left");
    assert_eq!(many.template.take_status(), Some(Status::Cancelled));
    Ok(())
}

/// The core is never idle meanwhile, so the owner's own Sleep call has to do all the work.
fn run_requests(owner: &Agent, peer: usize) {
    owner.begin_sleep(peer, SleepFlags::RUN, 0);
    owner.rig.settle();
    assert!(!owner.is_asleep());
}

#[rel4::test]
async fn an_owner_that_removes_its_buffer_by_a_request_in_it_cancels_each() -> Result<()> {
    cancels_each(|owner, peer| {
        owner.ring.submit(&owner.remove_buffer());
        run_requests(owner, peer);
    })
    .await
}

#[rel4::test]
async fn an_owner_that_corrupts_its_buffer_cancels_each() -> Result<()> {
    cancels_each(|owner, peer| {
        owner.ring.corrupt();
        run_requests(owner, peer);
    })
    .await
}

#[rel4::test]
async fn an_idle_core_cancels_those_that_an_owner_left_when_it_deleted_itself() -> Result<()> {
    let (many, endpoint) = (many().await?, allocate::<Endpoint>().await?);
    let (owner, last) = (&many.owner, Operation::new(&many.owner).await?);
    let client = Agent::new(&owner.rig, Place::HOME).await?;
    let received = Operation::new(&client).await?;
    received.start(&client, OperationCall, endpoint.cptr())?;
    owner.syscall(Syscall::Recv, endpoint.cptr(), &Default::default());
    assert!(owner.arrival().is_some());
    many.start(OperationCall, |_| endpoint.cptr());
    last.start(owner, OperationCall, endpoint.cptr())?;
    // The thread that settles is ready, and preempts a deletion whose caller is gone.
    let delete = Request::on_slot(Label::CNodeDelete, owner.thread.tcb.cptr());
    owner.begin_invocation(Via::Trap, &delete);
    owner.rig.settle();
    // Not without end, since any later deletion would finish the work too.
    for _ in (0..TOKENS).take_while(|_| received.buffer().is_pending()) {
        time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(
        [&many.template, &last, &received].map(Operation::take_status),
        [Status::Cancelled, Status::Cancelled, Status::Unanswered].map(Some)
    );
    Ok(())
}

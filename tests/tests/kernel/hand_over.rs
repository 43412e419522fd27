//! Round trips between two threads on one core, and what the kernel does for them.

use crate::bare::{Bare, HIGH, Own, last_core};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use rel4::Result;
use rel4::cap::{Capability, Endpoint, Notification, Rights};
use rel4::memory::{Slot, allocate};
use rel4_sys::extension::{Counter, NO_DEADLINE, SleepFlags};
use rel4_sys::message::MessageInfo;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

pub const ROUNDS: usize = 1000;

/// What [`ROUNDS`] round trips added to their core's counters.
#[derive(Debug)]
pub struct Cost {
    pub schedules: usize,
    pub tlb_changes: usize,
}

#[derive(Default)]
struct Meter {
    right_answers: AtomicUsize,
    schedules: AtomicUsize,
    tlb_changes: AtomicUsize,
}

impl Meter {
    fn measure(&self, own: &Own, round_trip: impl Fn(usize) -> bool) {
        let read = || [Counter::Schedules, Counter::TlbChanges].map(|counter| own.counter(counter));
        // The first use of a new stack or IPC buffer may take a flush.
        round_trip(0);
        read();
        let before = read();
        let right = (0..ROUNDS).filter(|&round| round_trip(round)).count();
        let after = read();
        self.right_answers.store(right, SeqCst);
        self.schedules.store(after[0] - before[0], SeqCst);
        self.tlb_changes.store(after[1] - before[1], SeqCst);
    }

    fn cost(&self) -> Cost {
        assert_eq!(self.right_answers.load(SeqCst), ROUNDS);
        Cost {
            schedules: self.schedules.load(SeqCst),
            tlb_changes: self.tlb_changes.load(SeqCst),
        }
    }
}

fn exchange(syscall: Syscall, endpoint: usize, word: usize) -> usize {
    let registers = Registers {
        first: endpoint,
        info: MessageInfo::new(0, 0, 1),
        words: [word, 0, 0, 0],
    };
    // SAFETY: a message of one word on an endpoint touches only registers.
    unsafe { trap::syscall(syscall, registers) }.words[0]
}

/// By `seL4_Call` and `seL4_ReplyRecv`.
pub async fn calls() -> Result<Cost> {
    let (owner, meter) = (allocate::<Endpoint>().await?, Meter::default());
    let endpoint = owner.cptr();
    let _server = Bare::start(last_core(), HIGH, |_| {
        let mut word = exchange(Syscall::Recv, endpoint, 0);
        loop {
            word = exchange(Syscall::ReplyRecv, endpoint, word + 1);
        }
    })
    .await?;
    let call = |round| exchange(Syscall::Call, endpoint, round) == round + 1;
    let client = Bare::start(last_core(), HIGH, |own| meter.measure(own, call)).await?;
    client.join();
    Ok(meter.cost())
}

/// By the Sleep call, which signals the peer and waits.
pub async fn sleeps() -> Result<Cost> {
    const BADGE: usize = 1 << 40;
    let meter = Meter::default();
    let (ping, pong) = (
        allocate::<Notification>().await?,
        allocate::<Notification>().await?,
    );
    let to_server = Slot::mint(*ping, Rights::WRITE, 2).await?;
    let to_client = Slot::mint(*pong, Rights::WRITE, BADGE).await?;
    let sleep = |peer| trap::sleep(peer, SleepFlags::WAIT, NO_DEADLINE);
    let server = Bare::new(last_core(), HIGH, |_| {
        sleep(0);
        loop {
            sleep(to_client.cptr());
        }
    })
    .await?;
    let call = |_| sleep(to_server.cptr()) == BADGE;
    let client = Bare::new(last_core(), HIGH, |own| meter.measure(own, call)).await?;
    for (thread, notification) in [(&server, *ping), (&client, *pong)] {
        thread.tcb.tcb_bind_notification(notification).await?;
        thread.tcb.tcb_resume().await?;
    }
    client.join();
    Ok(meter.cost())
}

//! Round trips between two threads on one core, and what the kernel does for them.

use crate::bare::{Bare, HIGH, Own, last_core};
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use rel4::Result;
use rel4::cap::{Capability, Endpoint, Notification, Rights};
use rel4::memory::{Slot, allocate};
use rel4::sel4::{Message, Server};
use rel4::thread::{Backend, Builder};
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
        // A server may end after this one, which takes a flush too.
        round_trip(0);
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

/// What a client does in each round.
#[derive(Clone, Copy)]
enum Client {
    Calls,
    /// It makes an unknown syscall, whose handler moves the pc past it.
    Faults,
}

/// Who answers it.
#[derive(Clone, Copy)]
enum Answerer {
    Thread,
    /// Operations, of a thread that sleeps.
    Server,
}

/// The cost of each kind of round trip that has a fast path.
pub async fn costs() -> Result<Vec<Cost>> {
    let mut costs = vec![sleeps().await?];
    for answerer in [Answerer::Thread, Answerer::Server] {
        for client in [Client::Calls, Client::Faults] {
            costs.push(messages(client, answerer).await?);
        }
    }
    Ok(costs)
}

async fn messages(kind: Client, answerer: Answerer) -> Result<Cost> {
    /// The size of `ecall`.
    const STEP: usize = 4;
    let (calls, meter) = (allocate::<Endpoint>().await?, Meter::default());
    let round_trip = |round| match kind {
        Client::Calls => exchange(Syscall::Call, calls.cptr(), round) == round + STEP,
        Client::Faults => {
            #[cfg(target_arch = "riscv64")]
            // SAFETY: there is no syscall 1, and the handler changes only the pc.
            unsafe {
                core::arch::asm!("ecall", in("a7") 1);
            }
            true
        }
    };
    let client = Bare::new(last_core(), HIGH, |own| meter.measure(own, round_trip)).await?;
    let endpoint = match kind {
        Client::Calls => *calls,
        Client::Faults => *client.faults,
    };
    let on_thread = |_: &Own| {
        let mut word = exchange(Syscall::Recv, endpoint.cptr(), 0);
        loop {
            word = exchange(Syscall::ReplyRecv, endpoint.cptr(), word + STEP);
        }
    };
    let on_server = move || async move {
        let (mut server, mut message) = (Server::new(endpoint).await?, Message::new());
        for _ in 0..ROUNDS + 2 {
            let request = server.recv(&mut message).await?;
            request.reply(&Message::from_words(&[message.words()[0] + STEP])?);
        }
        Ok::<_, rel4::Error>(())
    };
    let builder = Builder::new().core(last_core()).backend(Backend::Notify);
    let (_thread, server) = match answerer {
        Answerer::Thread => (Some(Bare::start(last_core(), HIGH, on_thread).await?), None),
        Answerer::Server => (None, Some(builder.spawn(on_server).await?)),
    };
    client.tcb.tcb_resume().await?;
    client.join();
    if let Some(server) = server {
        server.await?;
    }
    Ok(meter.cost())
}

/// By the Sleep call, which signals the peer and waits.
async fn sleeps() -> Result<Cost> {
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

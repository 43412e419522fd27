//! Runs a random sequence of invocations by trap, resets the arena, and runs it through the ring.
#![allow(unsafe_code)]

use super::actor::{Actor, Port};
use super::invocations::{self, kind_of};
use super::sandbox::{DEPTH, Pool, ROOT, SLOTS, Sandbox, arena, slot};
use super::{Counts, Trial, any_core, check_kernel};
use crate::rig::mcs;
use crate::rig::ring::{CAPACITY, Request};
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use fastrand::Rng;
use rel4::thread::DEFAULT_PRIORITY;
use rel4::{Env, KernelError, Result};
use rel4_sys::extension::foreign::CONTEXT_START;
use rel4_sys::extension::ring::{Consumer, Producer};
use rel4_sys::extension::syscall_buffer::{Layout, answer, request};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::label::{Abi, Label};
use rel4_sys::message::{CONTEXT_WORDS, MessageInfo};
use rel4_sys::object::CapKind;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap;
use spin::Mutex;

/// The states are compared, and the kernel is checked, after this many invocations.
const STRETCH: usize = 200;
const STRETCHES: usize = 3;
/// An interrupt source that no device has.
const UNUSED_IRQ: usize = 50;

/// A reply's label and words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Outcome(usize, [Option<usize>; answer::MAX_WORDS]);

impl Outcome {
    fn new(info: MessageInfo, word: impl Fn(usize) -> usize) -> Self {
        let word = |index| (index < info.length()).then(|| word(index));
        Self(info.label(), core::array::from_fn(word))
    }

    /// Leaves out the word that tells how long a thread has run.
    fn without_time(mut self, request: &Request) -> Self {
        if let Some(Label::SchedContextConsumed | Label::SchedContextYieldTo) =
            Label::from_raw(request.label)
        {
            self.1[0] = self.1[0].map(|word| if self.0 == 0 { 0 } else { word });
        }
        self
    }

    fn empty(label: usize) -> Self {
        Self(label, [None; _])
    }
}

/// What one way of invoking has led to. It has its room from the start, since an actor fills it.
struct Record {
    invocations: Vec<Request>,
    outcomes: Vec<Outcome>,
    kinds: [Option<CapKind>; SLOTS],
}

impl Record {
    fn new(invocations: &[Request]) -> Self {
        let mut record = Self {
            invocations: Vec::with_capacity(STRETCH),
            outcomes: Vec::with_capacity(STRETCH),
            kinds: [None; _],
        };
        record.invocations.extend(invocations);
        record
    }

    /// The WriteContext that follows a ReadContext. Only then has the IPC buffer the same words both ways.
    fn write_back(&self, port: Port) -> Option<Request> {
        let last = self.invocations.last();
        let mut request = *last.filter(|last| last.label == Label::TcbReadContext as usize)?;
        request.label = Label::TcbWriteContext as usize;
        // A trap stores all the words of its request there.
        for (index, word) in request.words.iter_mut().enumerate().skip(CONTEXT_START) {
            *word = port.word(&Default::default(), index);
        }
        Some(request)
    }

    /// Adds an invocation, or two.
    fn make_up(&mut self, port: Port, rng: &mut Rng) {
        let random = || comparable(port, invocations::random(port, rng));
        let next = self.write_back(port).unwrap_or_else(random);
        // These depend on whether the thread has run into its fault yet.
        let thread = match Label::from_raw(next.label) {
            Some(Label::TcbSetAbi | Label::TcbSetSchedParams) => Some(next.cptr),
            Some(Label::SchedContextBind) => Some(next.caps[0]),
            _ => None,
        };
        let suspend = thread.map(|thread| Request::new(thread, Label::TcbSuspend, &[], &[]));
        let room = STRETCH - self.invocations.len();
        self.invocations
            .extend(suspend.into_iter().chain([next]).take(room));
    }

    /// Carries out the invocations that it has, and then makes up more.
    fn run_by_trap(&mut self, port: Port, rng: &mut Rng) {
        for position in 0..STRETCH {
            if position == self.invocations.len() {
                self.make_up(port, rng);
            }
            let invocation = &self.invocations[position];
            // The ring refuses an endpoint, on which a trap would block, and a reply object.
            if let Some(CapKind::Endpoint | CapKind::Reply) = kind_of(port, invocation.cptr) {
                let (label, ..) = KernelError::IllegalOperation.encode();
                self.outcomes.push(Outcome::empty(label));
                continue;
            }
            let reply = port.invoke(Syscall::Call, invocation);
            self.outcomes.push(match reply.first {
                0 => Outcome::new(reply.info, |index| port.word(&reply, index)),
                // A signal has no reply, and leaves the registers as they were.
                _ => Outcome::empty(0),
            });
        }
    }

    /// In batches of any size, on this core or another.
    fn run_by_ring(&mut self, abi: Abi, (requests, answers): &Rings, rng: &mut Rng) {
        while self.outcomes.len() < STRETCH {
            let (first, size) = (self.outcomes.len(), rng.usize(1..=CAPACITY));
            let batch = self.invocations.iter().enumerate().skip(first).take(size);
            let size = batch.len();
            for (token, invocation) in batch {
                let words = requests
                    .push()
                    .iter()
                    .zip(invocation.in_abi(abi).entry(token));
                words.for_each(|(word, value)| word.set(value));
            }
            _ = requests.publish();
            if rng.bool() {
                trap::sleep(0, SleepFlags::OFFLOAD, NO_DEADLINE);
                _ = (0..rng.u32(..20_000)).any(|_| answers.refresh() == Ok(size));
            }
            trap::sleep(0, SleepFlags::RUN, NO_DEADLINE);
            _ = answers.refresh();
            for token in first..first + size {
                // An answer that is missing or out of order matches no trap's.
                let entry = answers.pop();
                let entry = entry.filter(|entry| entry[answer::TOKEN].get() == token);
                self.outcomes
                    .push(entry.map_or(Outcome::empty(usize::MAX), |entry| {
                        let info = MessageInfo(entry[answer::INFO].get());
                        Outcome::new(info, |index| entry[answer::WORDS + index].get())
                    }));
            }
        }
    }
}

type Rings = (
    Producer<'static, { request::SIZE }>,
    Consumer<'static, { answer::SIZE }>,
);

/// Leaves out the requests whose results may differ.
fn comparable(port: Port, mut invocation: Request) -> Request {
    let [_, second, ..] = &mut invocation.words;
    match Label::from_raw(invocation.label) {
        // An answer in the ring has no room for more.
        Some(Label::TcbReadRegisters) if *second <= CONTEXT_WORDS => {
            *second = answer::MAX_WORDS.min(*second);
        }
        // A deletion that destroys its own path fails if it is preempted, and so starts again.
        Some(Label::CNodeRevoke | Label::CNodeDelete) => {
            *second = DEPTH.min(*second);
            if kind_of(port, invocation.cptr) == Some(CapKind::CNode) {
                invocation.cptr = ROOT;
            }
        }
        // `Record::write_back` makes those that are comparable.
        Some(Label::TcbWriteContext) => invocation.label = Label::TcbReadContext as usize,
        _ => {}
    }
    invocation
}

struct Bench {
    actor: Actor,
    sandbox: Sandbox,
    pool: Pool,
    counts: Counts,
}

impl Bench {
    async fn reset(&self) -> Result<()> {
        let (env, sandbox) = (Env::get(), &self.sandbox);
        sandbox.reset(self.pool.cap).await?;
        sandbox.put(slot::PRIVILEGED, env.asid_control()?).await?;
        sandbox.put(slot::PRIVILEGED + 1, env.domain_set()?).await?;
        if mcs::is_present() {
            mcs::copy_sched_control(env.cores() - 1, sandbox.slot(slot::PRIVILEGED + 3)).await?;
        }
        let handler = sandbox.slot(slot::PRIVILEGED + 2);
        env.irq_control()?
            .irq_control_get(UNUSED_IRQ, handler)
            .await
    }

    /// Has the actor run one stretch.
    fn run(
        &mut self,
        seed: u64,
        invocations: &[Request],
        way: impl Fn(&mut Record, Port, &mut Rng) + Send + Sync + 'static,
    ) -> Result<Record> {
        let record = Arc::new(Mutex::new(Record::new(invocations)));
        let shared = record.clone();
        self.actor.start(seed, 1, move |port, rng| {
            let mut record = shared.lock();
            way(&mut record, port, rng);
            record.kinds = core::array::from_fn(|index| kind_of(port, arena(index)));
        })?;
        self.sandbox.done.wait_blocking();
        self.counts.merge(check_kernel());
        Ok(core::mem::replace(&mut record.lock(), Record::new(&[])))
    }
}

/// Compares `sequences` of them in an ABI. It needs the kernel's extensions, and no other thread may take or
/// free a guest file meanwhile.
///
/// Returns also the labels that have succeeded at least once.
pub async fn compare(trial: Trial, abi: Abi, sequences: u64) -> Result<(Counts, BTreeSet<usize>)> {
    let (mut rng, sandbox) = (trial.rng, Sandbox::new().await?);
    sandbox.remove_fault_endpoint().await?;
    let mut bench = Bench {
        actor: Actor::with_abi(abi, &sandbox, any_core(&mut rng), DEFAULT_PRIORITY).await?,
        sandbox,
        pool: Pool::new().await?,
        counts: Counts::default(),
    };
    let buffer = bench.actor.port.syscall_buffer() as *mut u8;
    // SAFETY: the actor has the buffer mapped there, and only it uses the rings.
    let (requests, answers) = unsafe { Layout::new(CAPACITY).rings(buffer) };
    let rings = Arc::new(Mutex::new((requests.producer(), answers.consumer())));
    let mut succeeded = BTreeSet::new();
    for sequence in 0..sequences {
        bench.reset().await?;
        let mut by_trap = Vec::new();
        for stretch in 0..STRETCHES {
            let opening = invocations::opening(abi);
            let given = if stretch == 0 { &opening[..] } else { &[] };
            by_trap.push(bench.run(rng.u64(..), given, Record::run_by_trap)?);
        }
        bench.reset().await?;
        for expected in by_trap {
            let rings = rings.clone();
            let by_ring = bench.run(
                rng.u64(..),
                &expected.invocations,
                move |record, port, rng| {
                    record.run_by_ring(port.abi, &rings.lock(), rng);
                },
            )?;
            let outcomes = expected.outcomes.iter().zip(&by_ring.outcomes);
            for (invocation, (trap, ring)) in expected.invocations.iter().zip(outcomes) {
                assert_eq!(
                    trap.without_time(invocation),
                    ring.without_time(invocation),
                    "trap and ring differ in sequence {sequence}, on {invocation:x?}"
                );
                succeeded.extend((trap.0 == 0).then_some(invocation.label));
                bench.counts.add("invocations compared", 1);
                bench.counts.add("of them refused", (trap.0 != 0).into());
            }
            assert_eq!(
                expected.kinds, by_ring.kinds,
                "the arenas differ in sequence {sequence}"
            );
        }
    }
    Ok((bench.counts, succeeded))
}

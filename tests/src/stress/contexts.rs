//! Threads on every core that call each other, and bind, share, reconfigure and delete each other's
//! scheduling contexts and reply objects at random. It needs MCS and the root task.
//!
//! Each slot of the arena keeps to one kind, so nearly every step gets past the checks of its arguments.
//! No message has words, and so no reply to a fault can send a thread astray.

use super::actor::{Actor, Port};
use super::invocations::any_budget;
use super::sandbox::{BUFFERS, DEPTH, FAULTS, NOTHING, ROOT, Sandbox, arena, slot};
use super::{Counts, Trial, any_core, check_kernel};
use crate::rig::{Request, mcs};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use fastrand::Rng;
use rel4::cap::{Capability, Frame, Untyped};
use rel4::memory::{self, Owned};
use rel4::time::{self, Duration};
use rel4::{Env, Result, thread};
use rel4_sys::extension::SleepFlags;
use rel4_sys::extension::operation::Buffer;
use rel4_sys::fault::FaultLabel;
use rel4_sys::label::Abi;
use rel4_sys::label::Label::{self, *};
use rel4_sys::mcs::McsSyscall;
use rel4_sys::message::MessageInfo;
use rel4_sys::object::ObjectType;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap;

/// What is counted beside the steps.
pub const EVENTS: [&str; 5] = [
    "contexts bound",
    "contexts nested",
    "answered calls",
    "timeout faults",
    "received calls",
];

const THREADS: Range<usize> = 8..14;
const CONTEXTS: Range<usize> = 16..22;
const REPLIES: Range<usize> = 24..28;
const ENDPOINTS: Range<usize> = 28..30;
const NOTIFICATIONS: Range<usize> = 30..33;
const OPERATIONS: Range<usize> = 34..36;
/// One SchedControl for each core starts here.
const CONTROLS: usize = 40;
const OBJECTS: [(ObjectType, Range<usize>); 5] = [
    (ObjectType::SchedContext, CONTEXTS),
    (ObjectType::Reply, REPLIES),
    (ObjectType::Endpoint, ENDPOINTS),
    (ObjectType::Notification, NOTIFICATIONS),
    (ObjectType::Operation, OPERATIONS),
];

/// The highest of the actors. It is below every neighbour's.
const PRIORITY: u8 = 90;
const ROUNDS: usize = 30;
/// The labels of a call and of its reply.
const QUESTION: usize = 40;
const ANSWER: usize = 41;

type Events = [AtomicU64; EVENTS.len()];

fn any(rng: &mut Rng, slots: Range<usize>) -> usize {
    arena(rng.usize(slots))
}

fn retype(abi: Abi, kind: ObjectType, index: usize, rng: &mut Rng) -> Request {
    let words = [abi.object_number(kind), rng.usize(8..12), 0, 0, index, 1];
    Request::new(arena(slot::UNTYPED), UntypedRetype, &[ROOT], &words)
}

/// One actor.
struct Player {
    events: Arc<Events>,
    buffers_used: Arc<AtomicUsize>,
    cores: usize,
    /// The address of its own thread, or of an empty slot.
    own: usize,
}

impl Player {
    fn count(&self, event: usize, has_happened: bool) {
        self.events[event].fetch_add(has_happened.into(), Relaxed);
    }

    fn step(&self, port: Port, rng: &mut Rng) {
        match rng.u8(..20) {
            0..8 => self.invoke(port, rng),
            8..10 => {
                let end = trap::ticks() + rng.u64(..1500);
                while trap::ticks() < end {}
            }
            10..13 => self.serve(port, rng),
            _ => self.communicate(port, rng),
        }
    }

    fn invoke(&self, port: Port, rng: &mut Rng) {
        let (thread, context) = (any(rng, THREADS), any(rng, CONTEXTS));
        let (endpoint, notification) = (any(rng, ENDPOINTS), any(rng, NOTIFICATIONS));
        let (control, budget) = (
            any(rng, CONTROLS..CONTROLS + self.cores),
            any_budget(rng).words(),
        );
        let (kind, slots) = OBJECTS[rng.usize(..OBJECTS.len())].clone();
        let (index, operation) = (rng.usize(slots), any(rng, OPERATIONS));
        let priority = usize::from(PRIORITY) - rng.usize(..3);
        let new = Request::new;
        let on_slot = |label, index| new(ROOT, label, &[], &[index, DEPTH]);
        let configure = new(control, SchedControlConfigureFlags, &[context], &budget);
        let share = |source| new(thread, TcbShareSchedContext, &[source], &[]);
        let on_context = |label, cap| new(context, label, &[cap], &[]);
        let requests: &[Request] = match rng.u8(..28) {
            0..5 => &[
                on_context(SchedContextUnbind, NOTHING),
                configure,
                share(NOTHING),
                on_context(SchedContextBind, thread),
            ],
            5..8 => &[configure],
            8 => &[share([NOTHING, context, any(rng, THREADS)][rng.usize(..3)])],
            9 => &[share(context)],
            10 => &[on_context(
                SchedContextBind,
                [thread, notification][rng.usize(..2)],
            )],
            11 => &[on_context(
                SchedContextUnbindObject,
                [thread, notification][rng.usize(..2)],
            )],
            12 => &[on_context(
                [SchedContextUnbind, SchedContextConsumed][rng.usize(..2)],
                NOTHING,
            )],
            13 | 14 => &[on_context(SchedContextYieldTo, NOTHING)],
            15 | 16 => &[new(thread, TcbSetTimeoutEndpoint, &[endpoint], &[])],
            17 => &[new(thread, TcbSetPriority, &[thread], &[priority])],
            18 => {
                let handler = [FAULTS, endpoint][rng.usize(..2)];
                let words = [PRIORITY.into(), priority];
                &[new(
                    thread,
                    TcbSetSchedParams,
                    &[thread, context, handler],
                    &words,
                )]
            }
            19 => &[TcbSuspend, TcbResume].map(|label| new(thread, label, &[], &[])),
            20 => &[new(thread, TcbSetAffinity, &[], &[rng.usize(..self.cores)])],
            21 => &[TcbUnbindNotification, TcbBindNotification]
                .map(|label| new(thread, label, &[notification], &[])),
            22 => &[on_slot(CNodeRevoke, index)],
            23 | 24 => &[
                on_slot(CNodeDelete, index),
                retype(port.abi, kind, index, rng),
            ],
            25 => {
                let index = rng.usize(CONTEXTS);
                &[
                    on_slot(CNodeDelete, index),
                    retype(port.abi, ObjectType::SchedContext, index, rng),
                    new(
                        arena(index),
                        SchedContextConfigureWithin,
                        &[thread],
                        &budget,
                    ),
                    share(arena(index)),
                ]
            }
            _ => {
                // Each start has a new buffer, with an empty message, until the frame is used up.
                let offset = self.buffers_used.fetch_add(1, Relaxed) * size_of::<Buffer>();
                let label = [OperationCall, OperationRecv, OperationReplyRecv][rng.usize(..3)];
                &[
                    new(operation, OperationCancel, &[], &[]),
                    new(operation, OperationBind, &[BUFFERS], &[0, 1, offset]),
                    new(operation, label, &[], &[endpoint]),
                ]
            }
        };
        if rng.u8(..4) == 0 {
            requests.iter().for_each(|request| port.publish(request));
            let flags = SleepFlags::from_bits_truncate(rng.usize(1..8));
            trap::sleep(notification, flags, trap::ticks() + rng.u64(..2000));
            return;
        }
        for request in requests {
            let has_succeeded = port.invoke(Syscall::Call, request).info.label() == 0;
            let is = |label: Label| has_succeeded && request.label == label as usize;
            self.count(0, is(SchedContextBind));
            self.count(1, is(SchedContextConfigureWithin));
        }
    }

    /// Receives a few calls, and gives its time away with the first syscall.
    fn serve(&self, port: Port, rng: &mut Rng) {
        if port.abi != Abi::Mcs {
            for _ in 0..3 {
                port.trap(
                    Syscall::ReplyRecv as isize,
                    any(rng, ENDPOINTS),
                    MessageInfo::new(ANSWER, 0, 0),
                    &[],
                    &[],
                );
            }
            return;
        }
        let (endpoint, reply) = (any(rng, ENDPOINTS), any(rng, REPLIES));
        let port = port.with_further([reply, any(rng, ENDPOINTS)]);
        let (mut syscall, mut label) = (McsSyscall::NBSendRecv, 0);
        let unshare = Request::new(self.own, TcbShareSchedContext, &[NOTHING], &[]);
        for _ in 0..rng.usize(1..5) {
            // If it is offloaded, this makes the thread passive while it waits.
            if self.own != NOTHING && rng.u8(..3) == 0 {
                port.publish(&unshare);
                trap::sleep(0, SleepFlags::OFFLOAD, 0);
            }
            let arrived = port
                .trap(
                    syscall as isize,
                    endpoint,
                    MessageInfo::new(label, 0, 0),
                    &[],
                    &[],
                )
                .info
                .label();
            self.count(3, arrived == Abi::Mcs.fault_number(FaultLabel::Timeout));
            self.count(4, arrived == QUESTION);
            if rng.u8(..3) == 0 {
                self.communicate(port, rng);
            }
            (syscall, label) = (
                McsSyscall::ReplyRecv,
                if arrived == QUESTION { ANSWER } else { 0 },
            );
        }
    }

    fn communicate(&self, port: Port, rng: &mut Rng) {
        use McsSyscall::*;
        let (endpoint, reply, notification) = (
            any(rng, ENDPOINTS),
            any(rng, REPLIES),
            any(rng, NOTIFICATIONS),
        );
        let any_target = [endpoint, reply, notification][rng.usize(..3)];
        let (number, first, a6) = match rng.u8(..12) {
            0..5 => (Call as isize, endpoint, 0),
            5 => (port.number(Syscall::Yield), 0, 0),
            6 => (port.number(Syscall::Recv), notification, 0),
            7 | 8 => (port.number(Syscall::NBSend), any_target, 0),
            _ if port.abi != Abi::Mcs => (Syscall::NBRecv as isize, endpoint, 0),
            9 => (
                NBSendWait as isize,
                [endpoint, notification][rng.usize(..2)],
                any_target,
            ),
            _ => (
                McsSyscall::ALL[rng.usize(..McsSyscall::ALL.len())] as isize,
                any_target,
                reply,
            ),
        };
        let info = MessageInfo::new(if number == Call as isize { QUESTION } else { 0 }, 0, 0);
        let arrived = port
            .with_further([a6, endpoint])
            .trap(number, first, info, &[], &[]);
        self.count(2, arrived.info.label() == ANSWER);
    }
}

struct Episode {
    actors: Vec<Actor>,
    sandbox: Sandbox,
    events: Arc<Events>,
    buffers_used: Arc<AtomicUsize>,
    _memory: Owned<Untyped>,
    _buffers: Owned<Frame>,
}

impl Episode {
    async fn new(events: &Arc<Events>, rng: &mut Rng) -> Result<Self> {
        let (sandbox, memory) = (Sandbox::new().await?, memory::allocate_untyped(21).await?);
        let buffers = memory::allocate_large_frame().await?;
        sandbox.put_buffers(*buffers).await?;
        sandbox.put(slot::UNTYPED, *memory).await?;
        for core in 0..Env::get().cores() {
            mcs::copy_sched_control(core, sandbox.slot(CONTROLS + core)).await?;
        }
        let mut episode = Self {
            actors: Vec::new(),
            sandbox,
            events: events.clone(),
            buffers_used: Arc::default(),
            _memory: memory,
            _buffers: buffers,
        };
        // No slot names this one, so it always has time. It makes the objects that are missing.
        let mut maker =
            Actor::with_abi(Abi::Mcs, &episode.sandbox, any_core(rng), PRIORITY + 1).await?;
        let player = episode.player(NOTHING);
        maker.start(rng.u64(..), u64::MAX, move |port, rng| {
            for (kind, slots) in OBJECTS {
                slots.for_each(|index| {
                    _ = port.invoke(Syscall::Call, &retype(port.abi, kind, index, rng))
                });
            }
            (0..3).for_each(|_| player.invoke(port, rng));
            trap::sleep(0, SleepFlags::WAIT, trap::ticks() + 5000);
        })?;
        for index in THREADS {
            let actor = episode.actor(index, rng).await?;
            episode.actors.push(actor);
        }
        episode.actors.push(maker);
        Ok(episode)
    }

    fn player(&self, own: usize) -> Player {
        Player {
            events: self.events.clone(),
            buffers_used: self.buffers_used.clone(),
            cores: Env::get().cores(),
            own,
        }
    }

    async fn actor(&self, index: usize, rng: &mut Rng) -> Result<Actor> {
        let abi = if index == THREADS.start {
            Abi::Smp
        } else {
            Abi::Mcs
        };
        let mut actor = Actor::with_abi(abi, &self.sandbox, any_core(rng), PRIORITY).await?;
        self.sandbox.put(index, *actor.tcb).await?;
        let player = self.player(arena(index));
        actor.start(rng.u64(..), u64::MAX, move |port, rng| {
            player.step(port, rng)
        })?;
        Ok(actor)
    }

    /// Lets the actors run, and restarts some of those that are stuck.
    async fn run(&self, rng: &mut Rng) -> Result<()> {
        let before = Vec::from_iter(self.actors.iter().map(Actor::progress));
        time::sleep(Duration::from_micros(rng.u64(200..800))).await;
        for (actor, before) in self.actors.iter().zip(before) {
            if actor.progress() == before && rng.u8(..4) != 0 {
                if rng.u8(..3) == 0 {
                    mcs::share(*actor.tcb, thread::tcb().cptr())?;
                }
                actor.skip_step()?;
            }
        }
        Ok(())
    }
}

/// Has the kernel check its invariants throughout a number of episodes, each with new objects.
pub async fn at_random(trial: Trial, episodes: u64) -> Result<Counts> {
    let (mut rng, mut counts, events) = (trial.rng, Counts::default(), Arc::<Events>::default());
    for _ in 0..episodes {
        let mut episode = Episode::new(&events, &mut rng).await?;
        for round in 1..=ROUNDS {
            for _ in 0..3 {
                episode.run(&mut rng).await?;
            }
            counts.merge(check_kernel());
            if round % 10 == 0 {
                // This deletes a thread in whatever state it is.
                let index = rng.usize(..THREADS.len());
                counts.add(
                    "steps with contexts",
                    episode.actors.remove(index).progress(),
                );
                let actor = episode.actor(THREADS.start + index, &mut rng).await?;
                episode.actors.insert(index, actor);
            }
        }
        counts.add(
            "steps with contexts",
            episode.actors.iter().map(Actor::progress).sum(),
        );
    }
    for (name, count) in EVENTS.into_iter().zip(events.iter()) {
        counts.add(name, count.load(Relaxed));
    }
    Ok(counts)
}

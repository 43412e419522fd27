//! A client keeps calls in flight through operations, and sleeps without a deadline whenever it can.
//! Their ends race with that sleep, with cancels, and with the deletion of what they use.
//!
//! A lost signal is never made up for: the client's completions stay full, so no later end signals.
#![allow(unsafe_code)]

use super::ends::Ends;
use super::{Counts, Trial, check_kernel, spin_for};
use crate::bare::Bare;
use crate::rig::ring::{CAPACITY, Ring};
use crate::rig::{Operation, Request};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use fastrand::Rng;
use rel4::cap::{Capability, Endpoint, Notification, ObjectType, Rights, Untyped};
use rel4::memory::{self, Owned, Slot, allocate};
use rel4::thread::DEFAULT_PRIORITY;
use rel4::time::{self, Duration};
use rel4::{Env, Result};
use rel4_sys::extension::SleepFlags;
use rel4_sys::extension::operation::Status;
use rel4_sys::label::Label;
use rel4_sys::message::MessageInfo;
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};
use spin::Mutex;

const CALLS: usize = 4;

/// What the threads share.
struct Shared {
    calls: Vec<Operation>,
    /// Receives from `replaced`.
    receive: Operation,
    /// A badged capability to the endpoint that a plain thread serves.
    lasting: Slot,
    /// An endpoint that is deleted and made again.
    replaced: Slot,
    replaced_memory: Owned<Untyped>,
    ends: Ends,
    sleeps: AtomicU64,
    /// Ends without a start, tokens without a status, and wrong replies.
    mistakes: AtomicU64,
    stop: AtomicBool,
}

/// A bare thread with a syscall buffer and a bound notification.
struct Owner {
    thread: Bare<'static>,
    _bound: Owned<Notification>,
}

impl Owner {
    async fn start(core: usize, body: impl Fn(&Ring) + Sync + 'static) -> Result<Self> {
        let (ring, bound) = (
            Arc::new(Mutex::new(None)),
            allocate::<Notification>().await?,
        );
        let own = ring.clone();
        let run = move |_: &_| own.lock().iter().for_each(&body);
        let thread = Bare::new(core, DEFAULT_PRIORITY, run).await?;
        let made = Ring::new(*thread.tcb).await?;
        *ring.lock() = Some(made);
        thread.tcb.tcb_bind_notification(*bound).await?;
        thread.tcb.tcb_resume().await?;
        Ok(Self {
            thread,
            _bound: bound,
        })
    }
}

/// The client's own state.
struct Client<'a> {
    shared: &'a Shared,
    ring: &'a Ring,
    rng: Rng,
    /// For each operation that was started, the word that it sent.
    in_flight: [Option<usize>; CALLS],
    /// For each entry of the syscall buffer that holds a start, its operation.
    starts: [Option<usize>; CAPACITY],
    submitted: usize,
}

impl Client<'_> {
    fn submit(&mut self, request: &Request, starts: Option<usize>) {
        self.starts[self.submitted % CAPACITY] = starts;
        self.submitted += 1;
        self.ring.submit(request);
    }

    /// It binds each time, since the frame may have been revoked.
    fn start(&mut self, index: usize) {
        let (
            Shared {
                calls,
                lasting,
                replaced,
                ..
            },
            word,
        ) = (self.shared, self.submitted);
        let (call, target) = (&calls[index], [lasting, replaced][self.rng.usize(..2)]);
        let message = &call.buffer().message;
        message
            .tag
            .set(MessageInfo::new(0, 0, self.rng.usize(1..8)).0);
        message.words[0].set(word);
        self.in_flight[index] = Some(word);
        self.submit(&call.bind(), None);
        let start = Request::new(
            call.slot.cptr(),
            Label::OperationCall,
            &[],
            &[target.cptr()],
        );
        self.submit(&start, Some(index));
    }

    fn end(&mut self, token: usize) -> Option<()> {
        let index = self
            .shared
            .calls
            .iter()
            .position(|call| call.token == token)?;
        let (call, word) = (&self.shared.calls[index], self.in_flight[index].take()?);
        let status = call.take_status()?;
        self.shared.ends.add(status);
        let expected = word + usize::from(status == Status::Done);
        (call.buffer().message.words[0].get() == expected).then_some(())
    }

    fn take_ends_and_answers(&mut self) {
        let (shared, ring) = (self.shared, self.ring);
        ring.completions().take(|token| {
            (shared.mistakes).fetch_add(self.end(token).is_none().into(), Relaxed);
        });
        while let Some(answer) = ring.answer() {
            let position = self.submitted - ring.outstanding() - 1;
            // The frame was revoked between the bind and the start.
            if let (Err(_), Some(index)) = (answer, self.starts[position % CAPACITY]) {
                self.in_flight[index] = None;
            }
        }
    }

    fn run(&mut self) {
        loop {
            self.take_ends_and_answers();
            let (stops, has_room) = (
                self.shared.stop.load(Relaxed),
                self.ring.outstanding() < CAPACITY / 2,
            );
            if stops && self.in_flight == [None; CALLS] {
                return;
            }
            // With one call in flight, no other end is under way when it goes to sleep.
            let most = [1, CALLS][self.submitted >> 9 & 1];
            for index in (0..most).filter(|_| has_room && !stops) {
                if self.in_flight[index].is_none() {
                    self.start(index);
                } else if self.rng.u8(..8) == 0 {
                    self.submit(&self.shared.calls[index].cancel(), None);
                }
            }
            let offloads = has_room && self.rng.bool();
            let flags = if offloads {
                SleepFlags::OFFLOAD
            } else {
                SleepFlags::RUN
            };
            let may_wait = has_room && self.rng.u8(..4) != 0;
            spin_for(self.rng.usize(..40).saturating_sub(20));
            self.shared.sleeps.fetch_add(may_wait.into(), Relaxed);
            self.ring.sleep(flags, may_wait);
        }
    }
}

/// Answers each call with its first word plus one.
fn serve_by_operation(
    Shared {
        receive, replaced, ..
    }: &Shared,
    ring: &Ring,
) {
    let (cptr, word) = (receive.slot.cptr(), &receive.buffer().message.words[0]);
    let next = Request::new(cptr, Label::OperationReplyRecv, &[], &[replaced.cptr()]);
    ring.submit(&receive.bind());
    ring.submit(&next);
    loop {
        ring.sleep(SleepFlags::RUN, true);
        while ring.answer().is_some() {}
        ring.completions().take(|_| {
            receive.take_status();
            word.set(word.get().wrapping_add(1));
            ring.submit(&next);
        });
    }
}

/// The same, by a plain thread.
fn serve_by_trap(endpoint: usize) {
    let mut message = Registers::default();
    loop {
        message.first = endpoint;
        message.words[0] += 1;
        // SAFETY: a bare thread's IPC buffer is never borrowed.
        message = unsafe { trap::syscall(Syscall::ReplyRecv, message) };
    }
}

impl Shared {
    fn make_endpoint(&self) -> Result<()> {
        let (root, slot) = (Env::get().cspace(), self.replaced.cptr());
        (self.replaced_memory).untyped_retype_blocking(ObjectType::Endpoint, 0, root, slot, 1)
    }

    /// Ends some of the calls in one of the ways that another thread can.
    fn interfere(&self, rng: &mut Rng) -> Result<()> {
        let call = &self.calls[rng.usize(..CALLS)];
        match rng.u8(..4) {
            0 => self.lasting.path().cnode_cancel_badged_sends_blocking(),
            // SAFETY: only the operation has a copy, and the mapping stays.
            1 => unsafe { call.frame.path().cnode_revoke_blocking() },
            2 => {
                // SAFETY: only the endpoint is made from it, and only operations use that.
                unsafe { self.replaced_memory.path().cnode_revoke_blocking() }?;
                self.make_endpoint()
            }
            _ => {
                // SAFETY: a cancel writes only the operation's buffer and its owner's completions.
                unsafe {
                    crate::bare::call(call.slot.cptr(), Label::OperationCancel as usize, &[])
                };
                Ok(())
            }
        }
    }
}

/// Goes on until this many calls were answered, and some were cancelled and some interrupted. It needs
/// the kernel's extensions.
pub async fn races(mut trial: Trial, answered: u64) -> Result<Counts> {
    let (endpoint, mut calls) = (allocate::<Endpoint>().await?, Vec::new());
    for _ in 0..CALLS {
        calls.push(Operation::unbound().await?);
    }
    let shared = Arc::new(Shared {
        calls,
        receive: Operation::unbound().await?,
        lasting: Slot::mint(*endpoint, Rights::all(), 1).await?,
        replaced: Slot::new()?,
        replaced_memory: memory::allocate_untyped(ObjectType::Endpoint.size_bits(0)).await?,
        ends: Ends::default(),
        sleeps: AtomicU64::new(0),
        mistakes: AtomicU64::new(0),
        stop: AtomicBool::new(false),
    });
    shared.make_endpoint()?;
    let ([clients, servers], [others, intruders]) = (trial.two_places(), trial.two_places());
    let (cptr, seed, mut rng) = (endpoint.cptr(), trial.rng.u64(..), trial.rng);

    // It is above the others, which need no tick and may never leave it a turn.
    let intruder = intruders.thread("intruder").priority(DEFAULT_PRIORITY + 1);
    let main = async move || {
        let (for_server, for_client) = (shared.clone(), shared.clone());
        let _thread =
            Bare::start(servers.core, DEFAULT_PRIORITY, move |_| serve_by_trap(cptr)).await?;
        let _server = Owner::start(others.core, move |ring| {
            serve_by_operation(&for_server, ring)
        })
        .await?;
        let client = Owner::start(clients.core, move |ring| {
            let (shared, rng) = (&*for_client, Rng::with_seed(seed));
            Client {
                shared,
                ring,
                rng,
                in_flight: [None; _],
                starts: [None; _],
                submitted: 0,
            }
            .run();
        })
        .await?;
        let goals = [
            (Status::Done, answered),
            (Status::Cancelled, 1),
            (Status::Interrupted, 1),
        ];
        let mut counts = Counts::default();
        while goals
            .iter()
            .any(|&(status, least)| shared.ends.of(status) < least)
        {
            time::sleep(Duration::from_micros(rng.u64(50..400))).await;
            shared.interfere(&mut rng)?;
            assert_eq!(shared.mistakes.load(Relaxed), 0, "an end was wrong");
            if rng.u8(..) == 0 {
                counts.merge(check_kernel());
            }
        }
        shared.stop.store(true, Relaxed);
        client.thread.join();
        assert_eq!(shared.mistakes.load(Relaxed), 0, "an end was wrong");
        counts.merge(check_kernel());
        counts.merge(shared.ends.counts());
        counts.add("owner's sleeps", shared.sleeps.load(Relaxed));
        Ok(counts)
    };
    intruder.spawn(main).await?.await
}

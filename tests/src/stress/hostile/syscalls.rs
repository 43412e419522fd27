//! Random syscalls from several threads on one arena, which holds those threads too.
#![allow(unsafe_code)]

use super::operations::Buffers;
use super::{ACTOR_PRIORITY, janitor, supervise};
use crate::rig::mcs;
use crate::rig::ring::{CAPACITY, Request};
use crate::stress::actor::{Actor, PAGE_WORDS, Port};
use crate::stress::invocations::{self, FIRST_UNUSED, find};
use crate::stress::sandbox::{DEPTH, FAULTS, ROOT, SLOTS, Sandbox, arena};
use crate::stress::tally::Tally;
use crate::stress::{any_core, awkward_word, check_kernel};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};
use fastrand::Rng;
use rel4::cap::AsidPool;
use rel4::{Env, Result};
use rel4_sys::extension::SleepFlags;
use rel4_sys::extension::syscall_buffer::request;
use rel4_sys::label::{Abi, Label};
use rel4_sys::mcs::McsSyscall;
use rel4_sys::message::MessageInfo;
use rel4_sys::object::{CapKind, CopyFlags};
use rel4_sys::syscall::Syscall::{self, *};
use rel4_sys::{PAGE_SIZE, trap};

const CALLERS: usize = 3;
const STEPS: u64 = 400;

/// Adds the ends of its operations to the tally.
pub async fn episode(rng: &mut Rng, pool: AsidPool, tally: &Tally) -> Result<u64> {
    let sandbox = Sandbox::new().await?;
    sandbox.reset(pool).await?;
    let buffers = Arc::new(Buffers::new(&sandbox).await?);
    let _janitor = janitor(&sandbox, rng).await?;
    let mut actors = Vec::new();
    for _ in 0..=CALLERS {
        let abi = if mcs::is_present() && rng.bool() {
            Abi::Mcs
        } else {
            Abi::Smp
        };
        actors.push(Actor::with_abi(abi, &sandbox, any_core(rng), ACTOR_PRIORITY).await?);
    }
    let ports: [Port; CALLERS] = core::array::from_fn(|index| actors[index].port);
    // An actor that can reach its own thread or buffer soon wrecks it, so not every one can. And a
    // scribble could turn any request into one that sends a thread astray in this process's code.
    let scribbles = rng.bool();
    for (actor, index) in actors.iter().zip((FIRST_UNUSED..).step_by(2)) {
        if !scribbles && rng.bool() {
            sandbox.put(index, *actor.tcb).await?;
        }
        if rng.bool() {
            let frame = actor.frames[rng.usize(..actor.frames.len())].path();
            // SAFETY: only actors use the frame, and a fault stops only them.
            unsafe { sandbox.slot(index + 1).cnode_move(frame) }.await?;
        }
    }
    let has_ring = Env::get().has_extensions();
    for (index, actor) in actors[..CALLERS].iter_mut().enumerate() {
        let (must_open, buffers) = (AtomicBool::new(index == 0), buffers.clone());
        actor.start(rng.u64(..), STEPS, move |port, rng| {
            if must_open.swap(false, Ordering::Relaxed) {
                for invocation in invocations::opening(port.abi) {
                    port.invoke(Call, &invocation);
                }
            }
            let harmless = |rng: &mut Rng| harmless(port, rng, !scribbles);
            match rng.u8(..26) {
                0..2 if has_ring => submit(port, &[harmless(rng)], rng),
                2..7 if has_ring => submit(port, &[(); 4].map(|()| harmless(rng)), rng),
                0..16 => invoke(port, &[harmless(rng)], rng),
                16..20 => communicate(port, rng),
                20..23 if has_ring => submit(port, &buffers.requests(port, rng), rng),
                _ => invoke(port, &buffers.requests(port, rng), rng),
            }
        })?;
    }
    let steps = if scribbles { 200 * STEPS } else { 0 };
    actors[CALLERS].start(rng.u64(..), steps, move |_, rng| {
        scribble(ports[rng.usize(..CALLERS)], rng);
    })?;
    supervise(&actors[..CALLERS], rng).await?;
    check_kernel();
    tally.merge(&buffers.ends.counts());
    Ok(actors[..CALLERS].iter().map(Actor::progress).sum())
}

/// Any invocation but one that could make another actor run this process's code from a wrong state.
fn harmless(port: Port, rng: &mut Rng, reaches_actors: bool) -> Request {
    let mut invocation = invocations::random(port, rng);
    match Label::from_raw(invocation.label) {
        Some(Label::TcbWriteRegisters) => invocation.words[2] %= PAGE_SIZE,
        // Its pc is whatever the IPC buffer holds by the time that it runs.
        Some(Label::TcbWriteContext) if reaches_actors => {
            invocation.label = Label::TcbReadContext as usize;
        }
        // With another ABI its syscalls would mean something else, and a handler can set its registers.
        Some(Label::TcbSetAbi | Label::TcbSetTimeoutEndpoint) if reaches_actors => {
            invocation.label = Label::TcbShareSchedContext as usize;
        }
        Some(Label::TcbSetSchedParams) if reaches_actors => invocation.caps[2] = FAULTS,
        Some(Label::TcbCopyRegisters) => {
            invocation.words[0] &= !(CopyFlags::FRAME | CopyFlags::INTEGER).bits();
        }
        _ => {}
    }
    if rng.u8(..100) == 0 {
        // Never an address in the fixed half, whose notifications must keep their meaning.
        invocation.cptr = awkward_word(rng) & !SLOTS;
    }
    invocation
}

fn invoke(port: Port, requests: &[Request], rng: &mut Rng) {
    let number = [Call, Call, Send, NBSend][rng.usize(..4)];
    for request in requests {
        port.invoke(number, request);
    }
}

/// Publishes a few requests, without a thought for room or answers.
fn submit(port: Port, requests: &[Request], rng: &mut Rng) {
    requests.iter().for_each(|request| port.publish(request));
    let flags = SleepFlags::from_bits_retain(rng.usize(..16));
    let deadline = trap::ticks() + rng.u64(..500);
    trap::sleep(arena(rng.usize(..SLOTS)), flags, deadline);
}

/// Any syscall but those that print, halt the machine, or check the whole kernel.
fn communicate(port: Port, rng: &mut Rng) {
    const QUIET: &[Syscall] = &[
        Call,
        ReplyRecv,
        Send,
        NBSend,
        NBSend,
        Recv,
        Reply,
        Reply,
        Yield,
        NBRecv,
        NBRecv,
        DebugCapIdentify,
        DebugSnapshot,
        DebugNameThread,
        DebugSendIpi,
        Sleep,
        ReadCounters,
        RunWorker,
    ];
    let only_mcs = McsSyscall::ALL[rng.usize(..McsSyscall::ALL.len())] as isize;
    let number = match awkward_word(rng).cast_signed() {
        number if rng.u8(..8) == 0 && port.abi.syscall(number).is_none() => number,
        _ if port.abi == Abi::Mcs && rng.bool() => only_mcs,
        _ => port
            .abi
            .syscall_number(QUIET[rng.usize(..QUIET.len())])
            .unwrap_or(only_mcs),
    };
    let kinds = [CapKind::Endpoint, CapKind::Notification, CapKind::Reply];
    let kind = match number == RunWorker as isize {
        true => CapKind::Tcb,
        false => kinds[rng.usize(..5) / 2],
    };
    let cptr = arena(find(port, rng, kind));
    let caps: [usize; 3] = core::array::from_fn(|_| arena(rng.usize(..SLOTS)));
    let words: [usize; 8] = core::array::from_fn(|_| awkward_word(rng));
    port.receive_in(ROOT, find(port, rng, CapKind::Null), DEPTH);
    // With a label that is no invocation, in case the slot has changed.
    let info = MessageInfo(rng.usize(..) | 1 << 40);
    let further =
        [CapKind::Reply, kinds[rng.usize(..kinds.len())]].map(|kind| arena(find(port, rng, kind)));
    port.with_further(further)
        .trap(number, cptr, info, &caps, &words);
}

fn scribble(port: Port, rng: &mut Rng) {
    let buffer = port.buffer();
    let published = buffer[0].load(Ordering::Relaxed);
    let (index, value) = match rng.u16(..) {
        // A wrong index removes the buffer, which ends the fun.
        0 => (0, awkward_word(rng)),
        1..8 => (0, published.wrapping_add(rng.usize(..8))),
        8..4000 => (rng.usize(1..32), awkward_word(rng)),
        4000..8000 => (rng.usize(1..buffer.len()), rng.usize(..)),
        // One of the newest requests, which the kernel may be reading.
        _ => {
            let position = published.wrapping_sub(rng.usize(1..4)) % CAPACITY;
            let word = rng.usize(..request::SIZE);
            let value = match word {
                request::INFO => rng.usize(..42 << 12),
                request::CPTR | request::CAPS..request::WORDS => arena(rng.usize(..=SLOTS)),
                // It may be an operation's target, which is never in the fixed half.
                request::WORDS => awkward_word(rng) & !SLOTS,
                _ => awkward_word(rng),
            };
            (PAGE_WORDS + position * request::SIZE + word, value)
        }
    };
    buffer[index].store(value, Ordering::Relaxed);
}

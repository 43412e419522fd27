//! Carrying out the requests in a syscall buffer.

use super::answer::write_answer;
use super::frames::{self, info_of};
use crate::abi;
use crate::arch::console;
use crate::cspace;
use crate::invoke::{self, Failure, Invocation, Outcome, Reply};
use crate::ipc::fastpath::require;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::lookup::{End, ExtraCaps};
use crate::object::reference::Ref;
use crate::object::thread::{Rings, Thread};
use crate::scheduler::preemption::{self, Preempted, Step, Work};
use crate::smp::Smp;
use crate::{trace, vspace};
use core::ops::ControlFlow;
use rel4_sys::error::KernelError;
use rel4_sys::extension::Counter;
use rel4_sys::extension::ring::Word;
use rel4_sys::extension::syscall_buffer::request;
use rel4_sys::label::Label;
use rel4_sys::message::{MAX_CAPS, MessageInfo};

/// Enough for the invocations of frames, which come in the longest runs.
const SHORT_WORDS: usize = 3;

/// What became of a batch.
pub struct Batch {
    pub answered: usize,
    /// How many of those only started an operation. They do not wake the owner.
    started: usize,
    /// False if requests that were published at its start are left, or operations of a removed buffer.
    pub finished: bool,
    /// Whether the owner was offline when the answers were published.
    pub must_wake_owner: bool,
}

impl Batch {
    const fn new() -> Self {
        Self {
            answered: 0,
            started: 0,
            finished: true,
            must_wake_owner: false,
        }
    }

    #[inline]
    pub fn has_awaited_answers(&self) -> bool {
        self.answered > self.started
    }
}

/// Which requests a batch takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Requests {
    /// All that are published.
    Published,
    /// Only those that the worker has found already. Later ones may make a run of their own.
    Found,
}

/// Puts the worker online, and answers the requests, unless preempted.
#[inline(never)]
pub fn run(k: &Kernel, owner: Ref<Thread>, requests: Requests) -> Batch {
    let mut batch = Batch::new();
    if let Some(rings) = &*owner.buffer.rings.borrow_mut() {
        rings.requests.go_online();
        if requests == Requests::Found || rings.requests.refresh().is_ok() {
            batch.finished = answer_requests(k, owner, rings, &mut batch).is_ok();
        } else {
            cspace::remove_buffer(k, owner);
            batch.finished = cspace::end_deferred_waits(k).is_ok();
        }
        vspace::finish_shootdown(k);
        // A request may have removed the buffer, but then was the last: its memory is not reused.
        publish(k, owner, rings, &mut batch);
    }
    if !owner.buffer.exists() {
        owner.buffer.drop_rings();
    }
    batch
}

/// Does what [`run`] would, if the batch is one ReplyRecv of an operation, as a server makes for each
/// call. Otherwise it changes nothing.
#[inline(always)]
pub fn run_one_reply(k: &Kernel, owner: Ref<Thread>, rings: &Rings) -> Option<Batch> {
    require(rings.requests.refresh() == Ok(1))?;
    let entry = rings.requests.peek()?;
    let info = MessageInfo(entry[request::INFO].get());
    require(info == MessageInfo::new(invoke::REPLY_RECV, 0, 1))?;
    let slot = owner.find(entry[request::CPTR].get())?;
    let words = [entry[request::WORDS].get()];
    require(matches!(slot.cap(), Cap::Operation(_)))?;
    let invocation = Invocation {
        caller: owner,
        slot,
        label: info.label(),
        words: &words,
        caps: &[],
        is_trap: false,
    };
    let mut batch = Batch::new();
    let began = trace::now();
    let outcome = invoke::perform(k, &invocation);
    trace::request(k, began, owner, || info.label());
    batch.finished = answer(rings, entry[request::TOKEN].get(), outcome, &mut batch).is_ok();
    publish(k, owner, rings, &mut batch);
    Some(batch)
}

#[inline(always)]
fn publish(k: &Kernel, owner: Ref<Thread>, rings: &Rings, batch: &mut Batch) {
    batch.answered = rings.answers.unpublished();
    if batch.answered != 0 {
        if batch.has_awaited_answers() {
            batch.must_wake_owner = rings.answers.publish();
        } else {
            rings.answers.publish_quietly();
        }
        k.count(Counter::RingBatches, 1);
        k.count(Counter::RingRequests, batch.answered);
        if owner.core() != k.index() {
            k.count(Counter::RemoteRequests, batch.answered);
        }
    }
}

/// Writes the answer to the first request and takes that out, unless it must run again.
#[inline(always)]
fn answer(rings: &Rings, token: usize, outcome: Outcome, batch: &mut Batch) -> Step {
    match outcome {
        Err(Failure::Preempted) => return Err(Preempted),
        Ok(Reply::Empty) => write_answer(rings, token, 0, []),
        Ok(Reply::Started) => {
            batch.started += 1;
            write_answer(rings, token, 0, []);
        }
        Ok(Reply::Word(word)) => write_answer(rings, token, 0, [word]),
        Ok(reply) => write_answer(rings, token, 0, reply.words()),
        Err(Failure::Error(error)) => {
            let (label, words, length) = error.encode();
            write_answer(rings, token, label, words.into_iter().take(length));
        }
    }
    rings.requests.pop();
    Ok(())
}

#[inline(always)]
fn answer_requests(k: &Kernel, owner: Ref<Thread>, rings: &Rings, batch: &mut Batch) -> Step {
    while let Some(mut entry) = rings.requests.peek() {
        if frames::starts_run(owner, entry) && !trace::IS_ON {
            answer_run(k, owner, rings)?;
            match rings.requests.peek() {
                Some(next) => entry = next,
                None => break,
            }
        }
        let token = entry[request::TOKEN].get();
        let began = trace::now();
        let outcome = perform_request(k, owner, entry);
        trace::request(k, began, owner, || info_of(owner, entry).label());
        answer(rings, token, outcome, batch)?;
        if !owner.buffer.exists() {
            break;
        }
        if rings.requests.peek().is_some() {
            if owner.is_worker_held() {
                return Err(Preempted);
            }
            preemption::point(k, Work::OBJECT)?;
        }
    }
    Ok(())
}

#[inline(never)]
fn answer_run(k: &Kernel, owner: Ref<Thread>, rings: &Rings) -> Step {
    let give_way = || match rings.requests.peek() {
        Some(_) if preemption::point(k, Work::OBJECT).is_err() => ControlFlow::Break(Preempted),
        _ => ControlFlow::Continue(()),
    };
    (frames::answer_run(k, owner, rings, give_way).break_value()).map_or(Ok(()), Err)
}

/// Reads each word of the request once, and hands it to the decoder that a trap uses.
#[inline(always)]
fn perform_request(k: &Kernel, caller: Ref<Thread>, entry: &[Word; request::SIZE]) -> Outcome {
    let info = info_of(caller, entry);
    let word = |index| Word::get(&entry[request::WORDS..][index]);
    let (short, long): ([usize; SHORT_WORDS], [usize; request::MAX_WORDS]);
    let words = if info.length() <= SHORT_WORDS {
        short = core::array::from_fn(word);
        &short[..info.length()]
    } else {
        long = core::array::from_fn(word);
        long.get(..info.length())
            .ok_or(KernelError::IllegalOperation)?
    };
    let label = info.label();
    if !matches!(label, invoke::PAGE_MAP | invoke::PAGE_UNMAP) {
        vspace::finish_shootdown(k);
        if label == const { abi::number(Label::ConsoleWrite) } {
            return print_request(k, words);
        }
    }

    let slot = caller.lookup(entry[request::CPTR].get());
    let slot = slot.map_err(|failure| End::Destination.failed(failure))?;
    let cptrs = entry[request::CAPS..][..MAX_CAPS].iter().take(info.caps());
    let caps = ExtraCaps::find(caller, cptrs.map(Word::get));
    let caps = caps.map_err(|(_, failure)| End::Destination.failed(failure))?;
    if matches!(slot.cap(), Cap::Endpoint { .. } | Cap::Reply { .. }) {
        return Err(KernelError::IllegalOperation.into());
    }
    let invocation = Invocation {
        caller,
        slot,
        label,
        words,
        caps: caps.slots(),
        is_trap: false,
    };
    invoke::perform(k, &invocation)
}

#[inline(never)]
fn print_request(k: &Kernel, words: &[usize]) -> Outcome {
    let (&count, bytes) = words.split_first().ok_or(KernelError::TruncatedMessage)?;
    invoke::require_range(count, 0, request::MAX_CONSOLE_BYTES)?;
    if count > size_of_val(bytes) {
        return Err(KernelError::TruncatedMessage.into());
    }
    console::put_packed(bytes.iter().copied(), count);
    preemption::charge(k, Work::printing(count));
    Ok(Reply::Empty)
}

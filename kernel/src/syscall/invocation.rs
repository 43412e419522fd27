//! An invocation by trap: from the caller's registers to the decoder, and back.

use crate::invoke::{self, Failure, Invocation, Reply};
use crate::ipc::store_message;
use crate::kernel::Kernel;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::Thread;
use crate::vspace;
use rel4_sys::message::{CONTEXT_WORDS, MessageInfo, REGISTER_WORDS};

/// The most words that any invocation reads: those of WriteRegisters.
const MAX_INVOCATION_WORDS: usize = 2 + CONTEXT_WORDS;

/// Enough for every invocation that is made often.
const SHORT_INVOCATION_WORDS: usize = 6;

#[inline]
pub fn perform(k: &Kernel, caller: Ref<Thread>, slot: Ref<Slot>, caps: &[Ref<Slot>], call: bool) {
    let info = caller.for_decoder(caller.context.info());
    let (short, long): (
        [usize; SHORT_INVOCATION_WORDS],
        [usize; MAX_INVOCATION_WORDS],
    );
    let length = match caller.send_buffer.get() {
        Some(_) => info.length().min(MAX_INVOCATION_WORDS),
        None => info.length().min(REGISTER_WORDS),
    };
    let words = if length <= SHORT_INVOCATION_WORDS {
        short = caller.first_words();
        &short[..length]
    } else {
        long = caller.first_words();
        &long[..length]
    };
    let invocation = Invocation {
        caller,
        slot,
        label: info.label(),
        words,
        caps,
        is_trap: true,
    };
    let outcome = invoke::perform(k, &invocation);
    vspace::finish_shootdown(k);
    // As in seL4, a thread that stops itself gets no reply, and makes the call again if resumed.
    let reply = match outcome {
        _ if caller.is_inactive() => return caller.context.rewind(),
        Err(Failure::Preempted) => return caller.context.rewind(),
        _ if !call => return,
        Ok(Reply::Empty | Reply::Started) => MessageInfo::default(),
        Ok(Reply::Word(word)) => MessageInfo::new(0, 0, store_message(caller, [word])),
        Ok(reply) => MessageInfo::new(0, 0, store_message(caller, reply.words())),
        Err(Failure::Error(error)) => {
            let (label, words, length) = error.encode();
            MessageInfo::new(
                label,
                0,
                store_message(caller, words.into_iter().take(length)),
            )
        }
    };
    caller.context.receive(0, reply);
}

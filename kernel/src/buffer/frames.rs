//! A run of page maps and unmaps, the requests that come in the greatest numbers.

use super::answer::write_answer;
use crate::invoke::{self, Invocation, PAGE_MAP, PAGE_UNMAP};
use crate::ipc::fastpath::require;
use crate::object::reference::Ref;
use crate::object::thread::{Rings, Thread};
use crate::vspace::Tables;
use core::ops::ControlFlow;
use rel4_sys::extension::ring::Word;
use rel4_sys::extension::syscall_buffer::request;
use rel4_sys::message::MessageInfo;

const MAP: MessageInfo = MessageInfo::new(PAGE_MAP, 1, 3);
const UNMAP: MessageInfo = MessageInfo::new(PAGE_UNMAP, 0, 0);

/// The description of a request, as the decoder takes it.
#[inline(always)]
pub fn info_of(owner: Ref<Thread>, entry: &[Word; request::SIZE]) -> MessageInfo {
    owner.for_decoder(MessageInfo(entry[request::INFO].get()))
}

/// Whether the request looks like one that [`answer_run`] takes.
#[inline(always)]
pub fn starts_run(owner: Ref<Thread>, entry: &[Word; request::SIZE]) -> bool {
    matches!(info_of(owner, entry), MAP | UNMAP)
}

/// Answers requests until one is of another kind or would fail, and leaves that one in the ring.
/// `after_each` may end the run earlier.
#[inline(always)]
pub fn answer_run<B>(
    tables: &impl Tables,
    owner: Ref<Thread>,
    rings: &Rings,
    after_each: impl Fn() -> ControlFlow<B>,
) -> ControlFlow<B> {
    while let Some(entry) = rings.requests.peek() {
        let token = entry[request::TOKEN].get();
        if map_or_unmap(tables, owner, entry).is_none() {
            break;
        }
        rings.requests.pop();
        write_answer(rings, token, 0, []);
        after_each()?;
    }
    ControlFlow::Continue(())
}

/// Hands a map or an unmap to the decoder that a trap uses. Unless that succeeds, nothing has changed.
#[inline(always)]
fn map_or_unmap<T: Tables>(
    tables: &T,
    caller: Ref<Thread>,
    entry: &[Word; request::SIZE],
) -> Option<()> {
    let info = info_of(caller, entry);
    let slot = caller.find_in_root(entry[request::CPTR].get())?;
    let _locked = match T::IS_SHARED {
        true => Some(slot.try_lock_frame()?),
        false => None,
    };
    let invocation = |label, words, caps| Invocation {
        caller,
        slot,
        label,
        words,
        caps,
        is_trap: false,
    };
    if info == UNMAP {
        let outcome = invoke::invoke_frame(tables, &invocation(PAGE_UNMAP, &[], &[]));
        return require(outcome.is_ok());
    }
    require(info == MAP)?;
    let words: [usize; MAP.length()] =
        core::array::from_fn(|index| entry[request::WORDS + index].get());
    let caps = [caller.find_in_root(entry[request::CAPS].get())?];
    // Only its lock would allow reading it.
    require(!caps[0].holds_frame())?;
    require(invoke::invoke_frame(tables, &invocation(PAGE_MAP, &words, &caps)).is_ok())
}

//! The thread's syscall buffer. Its requests always run on the thread's own core, inside a Sleep call.
#![allow(unsafe_code)]

use crate::entry::{Entries, Entry};
use crate::error::{Error, Result, check_label};
use crate::kernel::Kernel;
use crate::space::Space;
use core::array;
use rel4_sys::extension::operation::{COMPLETIONS_OFFSET, Completions};
use rel4_sys::extension::ring::{Consumer, Producer};
use rel4_sys::extension::syscall_buffer::{
    Layout, MAX_CAPACITY, MAX_FRAMES, MIN_CAPACITY, answer, frames, request,
};
use rel4_sys::label::Label;
use rel4_sys::message::MessageInfo;
use rel4_sys::protocol::broker::SIGNAL_BADGES;
use uintr_rt::Vector;

/// The badge of the kernel's signals. Any will do, since each wake-up looks at every source.
pub(crate) const BADGE: usize = Vector::new(1).bit();

const _: () = assert!(BADGE & !SIGNAL_BADGES == 0);

pub struct Syscalls {
    requests: Producer<'static, { request::SIZE }>,
    answers: Consumer<'static, { answer::SIZE }>,
    capacity: usize,
    /// The tokens of the operations that have ended.
    pub ended: &'static Completions,
}

impl Syscalls {
    /// Checks that the thread can have a buffer, by offering it one with no frames.
    pub fn check_thread(kernel: Kernel, tcb: usize) -> Result {
        let mut words = [0; 2 + frames(MIN_CAPACITY)];
        words[0] = MIN_CAPACITY;
        // SAFETY: it names the same slot for each frame, so the call fails and changes nothing.
        match unsafe { kernel.invoke(tcb, Label::TcbSetSyscallBuffer, &[], &words) } {
            Err(Error::IllegalOperation) => Err(Error::NoExtensions),
            Err(Error::DeleteFirst) => Err(Error::HasRing),
            _ => Ok(()),
        }
    }

    pub fn new(space: &mut Space, tcb: usize, entries: usize) -> Result<Self> {
        let capacity = entries
            .next_power_of_two()
            .clamp(MIN_CAPACITY, MAX_CAPACITY);
        let pages = space.pages(frames(capacity))?;
        let words: [_; 2 + MAX_FRAMES] = array::from_fn(|index| match index {
            0 => capacity,
            1 => BADGE,
            _ => pages.first_frame + index - 2,
        });
        let words = &words[..2 + frames(capacity)];
        // SAFETY: the kernel writes only to these pages, which are used only as atomics.
        unsafe { (space.kernel).invoke(tcb, Label::TcbSetSyscallBuffer, &[], words) }?;
        // SAFETY: the pages have the layout's size, and stay mapped as long as the ring. The set lies
        // in the first, past the rings' controls, and consists of atomics.
        let ((requests, answers), ended) = unsafe {
            let ended = &*pages.start.add(COMPLETIONS_OFFSET).cast();
            (Layout::new(capacity).rings(pages.start), ended)
        };
        let (requests, answers) = (requests.producer(), answers.consumer());
        Ok(Self {
            requests,
            answers,
            capacity,
            ended,
        })
    }

    fn unanswered(&self) -> usize {
        self.requests.pushed().wrapping_sub(self.answers.popped())
    }

    pub fn has_requests(&self) -> bool {
        self.unanswered() != 0
    }

    pub fn is_full(&self) -> bool {
        self.unanswered() == self.capacity
    }

    /// Queues an invocation for `entry`. The buffer is not full.
    pub fn push(
        &self,
        entry: &Entry,
        cptr: usize,
        info: MessageInfo,
        caps: &[usize],
        words: &[usize],
    ) {
        let request = self.requests.push();
        request[request::TOKEN].set(entry.index);
        request[request::CPTR].set(cptr);
        request[request::INFO].set(info.0);
        let caps = request[request::CAPS..].iter().zip(&caps[..info.caps()]);
        caps.for_each(|(place, &cptr)| place.set(cptr));
        let words = request[request::WORDS..]
            .iter()
            .zip(&words[..info.length()]);
        words.for_each(|(place, &word)| place.set(word));
    }

    /// Shows the requests to the kernel, for the next Sleep call to run.
    pub fn publish(&self) {
        // If that call is preempted, the worker may answer in a turn of its own. It then signals
        // the thread once for each value of the flag.
        self.answers.step_down();
        self.requests.publish_quietly();
    }

    /// Copies each answer's words to its entry, and gives `each` that and the result.
    pub fn take_answers(&self, entries: &Entries, mut each: impl FnMut(&'static Entry, Result)) {
        // The kernel keeps the rules.
        _ = self.answers.refresh();
        while let Some(answer) = self.answers.pop() {
            let Some(entry) = entries.started(answer[answer::TOKEN].get()) else {
                continue;
            };
            let info = MessageInfo(answer[answer::INFO].get());
            let words = &answer[answer::WORDS..][..info.length()];
            let mut completion = entry.completion.borrow_mut();
            (completion.words.iter_mut().zip(words)).for_each(|(place, word)| *place = word.get());
            completion.length = size_of_val(words);
            drop(completion);
            each(entry, check_label(info.label()));
        }
    }
}

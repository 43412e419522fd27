//! A syscall buffer for a thread that the SDK knows nothing of.

use alloc::vec::Vec;
use rel4::cap::{Capability, Endpoint, Frame, ObjectType, Rights, Tcb, Untyped};
use rel4::memory::{self, Owned, PAGE_SIZE, Slot, Unmapped};
use rel4::{Env, KernelError, Result, sel4};
use rel4_sys::extension::operation::{COMPLETIONS_OFFSET, Completions};
use rel4_sys::extension::ring::{Consumer, Producer};
use rel4_sys::extension::syscall_buffer::{self, Layout, MIN_CAPACITY, answer, request};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::label::{Abi, Label};
use rel4_sys::message::{MAX_CAPS, MessageInfo};
use rel4_sys::trap;

/// The entries of a buffer.
pub const CAPACITY: usize = MIN_CAPACITY;
/// Its frames.
pub const BUFFER_PAGES: usize = syscall_buffer::frames(CAPACITY);
/// What the worker signals the owner with.
pub const ANSWER_BADGE: usize = 1;

/// An invocation.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The invoked capability.
    pub cptr: usize,
    /// The label, which need not be a valid one.
    pub label: usize,
    /// The extra capabilities.
    pub caps: [usize; MAX_CAPS],
    /// How many of them count.
    pub cap_count: usize,
    /// The message.
    pub words: [usize; request::MAX_WORDS],
    /// How many of its words count.
    pub length: usize,
}

impl Request {
    /// What does not count is 0.
    pub fn new(cptr: usize, label: Label, caps: &[usize], words: &[usize]) -> Self {
        Self {
            cptr,
            label: label as usize,
            caps: core::array::from_fn(|index| caps.get(index).copied().unwrap_or(0)),
            cap_count: caps.len(),
            words: core::array::from_fn(|index| words.get(index).copied().unwrap_or(0)),
            length: words.len(),
        }
    }

    /// An invocation of the process's CNode on one of its slots.
    pub fn on_slot(label: Label, slot: usize) -> Self {
        let root = Env::get().cspace().cptr();
        Self::new(root, label, &[], &[slot, usize::BITS as usize])
    }

    /// The same with the number that its label has in an ABI. One that has none there stays.
    pub fn in_abi(self, abi: Abi) -> Self {
        let number = Label::from_raw(self.label).and_then(|label| abi.number(label));
        let label = number.unwrap_or(self.label);
        Self { label, ..self }
    }

    /// Its message info.
    pub fn info(&self) -> MessageInfo {
        MessageInfo::new(self.label, self.cap_count, self.length)
    }

    /// Its form in a syscall buffer.
    pub fn entry(&self, token: usize) -> [usize; request::SIZE] {
        let mut entry = [0; _];
        entry[request::TOKEN] = token;
        entry[request::CPTR] = self.cptr;
        entry[request::INFO] = self.info().0;
        entry[request::CAPS..][..MAX_CAPS].copy_from_slice(&self.caps);
        entry[request::WORDS..].copy_from_slice(&self.words);
        entry
    }
}

/// Whether an invocation has succeeded.
pub type Answer = Result<(), KernelError>;

pub(super) fn decode(info: MessageInfo, word: impl Fn(usize) -> usize) -> Answer {
    match info.label() {
        0 => Ok(()),
        label => Err(KernelError::decode(label, core::array::from_fn(word)).expect("an error")),
    }
}

/// The owner's side of a buffer.
pub struct Ring {
    requests: Producer<'static, { request::SIZE }>,
    answers: Consumer<'static, { answer::SIZE }>,
    /// The frames, in order.
    pub frames: Vec<Slot>,
    /// What they are made from.
    pub memory: Owned<Untyped>,
    addresses: Unmapped,
}

impl Ring {
    /// Gives the thread a buffer.
    pub async fn new(owner: Tcb) -> Result<Self> {
        let bytes = BUFFER_PAGES * PAGE_SIZE;
        let addresses = memory::map(bytes).await?.unmap().await?;
        let memory = memory::allocate_untyped(bytes.ilog2() as usize).await?;
        let frames = map_new_frames(*memory, addresses.address(), BUFFER_PAGES).await?;
        set_syscall_buffer(owner, &frames)?;
        let base = addresses.address() as *mut u8;
        // SAFETY: the frames are mapped there while `self` has them, and only it uses the rings.
        let (requests, answers) = unsafe { Layout::new(CAPACITY).rings(base) };
        Ok(Self {
            requests: requests.producer(),
            answers: answers.consumer(),
            frames,
            memory,
            addresses,
        })
    }

    /// The tokens of the owner's operations that have ended.
    pub fn completions(&self) -> &Completions {
        // SAFETY: the first frame is mapped there, and any content is valid for atomics.
        unsafe { &*((self.addresses.address() + COMPLETIONS_OFFSET) as *const _) }
    }

    /// Publishes a request, with its position as its token.
    pub fn submit(&self, request: &Request) {
        let entry = request.entry(self.requests.pushed());
        let words = self.requests.push().iter().zip(entry);
        words.for_each(|(word, value)| word.set(value));
        _ = self.requests.publish();
    }

    /// Publishes an index that is too far ahead, for which the kernel removes the buffer.
    pub fn corrupt(&self) {
        (0..=CAPACITY).for_each(|_| _ = self.requests.push());
        _ = self.requests.publish();
    }

    /// The owner's Sleep call. If it `waits`, the worker is asked to signal any answer.
    pub fn sleep(&self, mut flags: SleepFlags, waits: bool) {
        flags.set(SleepFlags::WAIT, waits && self.answers.go_offline());
        trap::sleep(0, flags, NO_DEADLINE);
        self.answers.go_online();
    }

    /// How many requests have an answer that was not read yet, or none.
    pub fn outstanding(&self) -> usize {
        self.requests.pushed() - self.answers.popped()
    }

    /// The next answer.
    ///
    /// # Panics
    /// If it is not that of the next request.
    pub fn answer(&self) -> Option<Answer> {
        self.answers.refresh().expect("the index is valid");
        let (position, entry) = (self.answers.popped(), self.answers.pop()?);
        assert_eq!(entry[answer::TOKEN].get(), position, "the order of answers");
        let word = |index: usize| entry[answer::WORDS + index].get();
        Some(decode(MessageInfo(entry[answer::INFO].get()), word))
    }
}

/// Makes frames at consecutive physical addresses, and maps them in a row where page tables exist.
pub(crate) async fn map_new_frames(from: Untyped, start: usize, count: usize) -> Result<Vec<Slot>> {
    let (env, mut frames) = (Env::get(), Vec::new());
    for address in (start..).step_by(PAGE_SIZE).take(count) {
        let slot = Slot::new()?;
        from.untyped_retype_blocking(ObjectType::Page, 0, env.cspace(), slot.cptr(), 1)?;
        let frame: Frame = slot.get().expect("the frame was just made");
        (frame.page_map(env.vspace(), address, Rights::READ_WRITE)).await?;
        frames.push(slot);
    }
    Ok(frames)
}

/// The SDK makes this invocation only for its own threads.
pub(crate) fn set_syscall_buffer(thread: Tcb, frames: &[Slot]) -> Result<()> {
    let words = [CAPACITY, ANSWER_BADGE]
        .into_iter()
        .chain(frames.iter().map(Slot::cptr));
    let mut message = sel4::Message::new();
    message.label = Label::TcbSetSyscallBuffer as usize;
    message.set_words(&Vec::from_iter(words))?;
    // SAFETY: an invocation is a call, and the thread and frames are not the SDK's.
    unsafe { Endpoint::from_cptr(thread.cptr()) }.call_blocking(&mut message);
    assert_eq!(message.label, 0, "the kernel refused the syscall buffer");
    Ok(())
}

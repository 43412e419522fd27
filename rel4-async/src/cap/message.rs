//! A message of plain seL4 IPC.

use super::{Capability, Path};
use crate::Result;
use crate::base::error::check_size;
use crate::base::slots::{Filling, Handle, Pinned};
use crate::reactor::{self, Reactor};
use crate::syscall::{self, direct};
use core::mem::MaybeUninit;
use rel4_sys::extension::operation::Buffer;
use rel4_sys::fault::Fault;
use rel4_sys::message::{MAX_CAPS, MAX_WORDS, MessageInfo};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::Registers;

/// Marks the info word that goes into a receive. No kernel delivers more unwrapped capabilities than
/// capabilities, and a signal leaves the register as it was. So the mark tells a signal from a message.
const NOT_RECEIVED: usize = 0b111;

/// A label, up to 120 words, and at most one capability. Calls overwrite it with what they receive.
#[derive(Clone)]
pub struct Message {
    /// 52 bits for the protocol's own use.
    pub label: usize,
    length: usize,
    words: [usize; MAX_WORDS],
    outgoing: Option<Handle>,
    incoming: Option<Path>,
    received_capability: bool,
}

impl Default for Message {
    fn default() -> Self {
        Self::new()
    }
}

impl core::fmt::Debug for Message {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Message")
            .field("label", &self.label)
            .field("words", &self.words())
            .finish()
    }
}

impl Message {
    /// An empty message with label 0.
    pub const fn new() -> Self {
        Self {
            label: 0,
            length: 0,
            words: [0; _],
            outgoing: None,
            incoming: None,
            received_capability: false,
        }
    }

    /// A message of these words, with label 0.
    #[inline]
    pub fn from_words(words: &[usize]) -> Result<Self> {
        let mut message = Self::new();
        message.set_words(words)?;
        Ok(message)
    }

    #[inline(always)]
    fn length(&self) -> usize {
        // SAFETY: `set_words` and `MessageInfo::length` keep it within the array.
        unsafe { core::hint::assert_unchecked(self.length <= MAX_WORDS) };
        self.length
    }

    /// The words.
    #[inline]
    pub fn words(&self) -> &[usize] {
        &self.words[..self.length()]
    }

    /// The words, to change them in place.
    #[inline]
    pub fn words_mut(&mut self) -> &mut [usize] {
        let length = self.length();
        &mut self.words[..length]
    }

    /// Replaces the words.
    #[inline]
    pub fn set_words(&mut self, words: &[usize]) -> Result<()> {
        check_size(size_of_val(words), size_of_val(&self.words))?;
        self.length = words.len();
        self.words_mut().copy_from_slice(words);
        Ok(())
    }

    /// Sends a copy of `cap` along, until the message is overwritten. The endpoint needs Grant. A
    /// capability that is stale by then stays behind.
    pub fn attach_capability(&mut self, cap: impl Capability) {
        self.outgoing = Some(cap.handle());
    }

    /// `seL4_SetCapReceivePath`: a capability that arrives in this message goes to `slot`, if that
    /// is empty and not stale.
    pub fn receive_capability_in(&mut self, slot: Path) {
        self.incoming = Some(slot);
    }

    /// Whether the last message received put a capability in that slot.
    pub fn received_capability(&self) -> bool {
        self.received_capability
    }

    /// The fault that this message reports, if it came from a fault endpoint.
    pub fn fault(&self) -> Option<Fault> {
        Fault::decode(
            self.label,
            core::array::from_fn(|index| self.words().get(index).copied().unwrap_or(0)),
        )
    }

    /// `Stale` if the attached capability is.
    pub(crate) fn check(&self) -> Result<()> {
        self.outgoing.map(|cap| cap.key().pin()).transpose()?;
        Ok(())
    }

    /// Makes a syscall that sends this message.
    ///
    /// # Safety
    /// If the syscall sends to `cptr`, that names an endpoint, a reply capability or nothing. Any other
    /// capability would take the message as an invocation.
    #[inline(always)]
    pub(crate) unsafe fn send(&self, number: Syscall, cptr: usize) -> Registers {
        // SAFETY: the caller's promise is the same.
        unsafe { self.trap(number, cptr, &None, 0) }.0
    }

    /// Returns the reply, and whether any capability was to go either way.
    ///
    /// # Safety
    /// As for [`send`](Self::send).
    #[inline(always)]
    unsafe fn trap(
        &self,
        number: Syscall,
        cptr: usize,
        incoming: &Option<Path>,
        mark: usize,
    ) -> (Registers, bool) {
        syscall::before_blocking();
        let has_transfer = self.outgoing.is_some() | incoming.is_some();
        let (mut transfer, mut caps) = (MaybeUninit::uninit(), 0);
        if has_transfer {
            caps = transfer.write(Named::new(self.outgoing, *incoming)).caps();
        }
        let info = MessageInfo::new(self.label, caps, self.length()).with_unwrapped(mark);
        // SAFETY: the caller has ruled out an invocation.
        let reply = unsafe { direct::exchange(number, cptr, info, &[], self.words()) };
        if has_transfer {
            // SAFETY: it was written above. An `Option` would cost each call a test and a store.
            unsafe { transfer.assume_init_drop() };
        }
        (reply, has_transfer)
    }

    /// Makes a syscall that sends this message and receives into it. Returns the badge.
    ///
    /// # Safety
    /// As for [`send`](Self::send).
    #[inline(always)]
    pub(super) unsafe fn exchange(&mut self, number: Syscall, cptr: usize) -> usize {
        // SAFETY: the caller's promise is the same.
        unsafe { self.exchange_marked(number, cptr, 0) }.first
    }

    /// The same with `mark` as the mask of unwrapped capabilities, which a kernel ignores in what is sent.
    ///
    /// # Safety
    /// As for [`send`](Self::send).
    #[inline(always)]
    unsafe fn exchange_marked(&mut self, number: Syscall, cptr: usize, mark: usize) -> Registers {
        // SAFETY: the caller's promise is the same.
        let (reply, had_transfer) = unsafe { self.trap(number, cptr, &self.incoming, mark) };
        if had_transfer && self.incoming.is_some() {
            self.received_capability = fills_slot(reply.info);
        }
        (self.label, self.length, self.outgoing) = (reply.info.label(), reply.info.length(), None);
        direct::received(&reply, &mut self.words);
        reply
    }

    /// `Recv` or `NBRecv` into this message. Returns the badge.
    #[inline(always)]
    pub(super) fn receive(&mut self, number: Syscall, cptr: usize) -> usize {
        assert!(matches!(number, Syscall::Recv | Syscall::NBRecv));
        self.clear();
        // SAFETY: these two send nothing.
        unsafe { self.send_and_receive(number, cptr) }
    }

    /// Like [`exchange`](Self::exchange), for a syscall that a signal to the bound notification ends too.
    ///
    /// # Safety
    /// As for [`send`](Self::send).
    #[inline(always)]
    pub(super) unsafe fn send_and_receive(&mut self, number: Syscall, cptr: usize) -> usize {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match reactor::try_current() {
                Some(reactor) => self.receive_beside(reactor, number, cptr),
                // After a signal, the capability that went out must not pass for one that came in.
                None if self.incoming.is_some() => {
                    self.exchange_marked(number, cptr, NOT_RECEIVED).first
                }
                None => self.exchange(number, cptr),
            }
        }
    }

    /// The bound notification is the runtime's, so its signals must still wake the tasks.
    ///
    /// # Safety
    /// As for [`send`](Self::send).
    #[cold]
    unsafe fn receive_beside(&mut self, reactor: &Reactor, number: Syscall, cptr: usize) -> usize {
        loop {
            // SAFETY: the caller's promise is the same.
            let Registers { first, info, .. } =
                unsafe { self.exchange_marked(number, cptr, NOT_RECEIVED) };
            if first == 0 || info.unwrapped() != NOT_RECEIVED || info.caps() == MAX_CAPS {
                return first;
            }
            reactor.receiver.record(first);
            self.clear();
            if number != Syscall::NBRecv {
                return first;
            }
        }
    }

    /// Undoes [`receive_capability_in`](Self::receive_capability_in).
    pub(crate) fn forget_receive_slot(&mut self) {
        self.incoming = None;
    }

    /// Empties the message, but keeps its slot for a capability.
    #[inline]
    pub(crate) fn clear(&mut self) {
        (self.label, self.length, self.outgoing) = (0, 0, None);
    }
}

/// The same message in the buffer of an operation.
impl Message {
    #[inline(always)]
    pub(crate) fn has_attachment(&self) -> bool {
        self.outgoing.is_some()
    }

    /// Pins the capability that goes out and the slot for one that comes in, if there is either.
    #[inline(always)]
    pub(crate) fn pin_capabilities(&self, transfer: &mut Option<Transfer>) -> Result<()> {
        if self.outgoing.is_some() || self.incoming.is_some() {
            self.check()?;
            *transfer = Some(Transfer::new(self.outgoing, self.incoming));
        }
        Ok(())
    }

    pub(crate) fn pin_attachment(&self) -> Transfer {
        Transfer::new(self.outgoing, None)
    }

    /// Writes the message, with the capabilities of `transfer`.
    #[inline(always)]
    pub(crate) fn store(&self, buffer: &Buffer, transfer: Option<&Transfer>) {
        self.store_words(buffer);
        let shared = &buffer.message;
        let Some(transfer) = transfer else {
            return shared.receive_cnode.set(0);
        };
        let info = MessageInfo::new(self.label, transfer.caps(), self.length());
        shared.tag.set(info.0);
        shared.caps_or_badges[0].set(transfer.outgoing_cptr());
        let [cnode, index, depth] = transfer.receive_path();
        shared.receive_cnode.set(cnode);
        shared.receive_index.set(index);
        shared.receive_depth.set(depth);
    }

    /// Writes the label and the words, and leaves the buffer's slot for a capability as it is.
    #[inline(always)]
    pub(crate) fn store_words(&self, buffer: &Buffer) {
        let shared = &buffer.message;
        (shared.tag).set(MessageInfo::new(self.label, 0, self.length()).0);
        for (place, &word) in shared.words.iter().zip(self.words()) {
            place.set(word);
        }
    }

    /// Reads what has arrived.
    #[inline(always)]
    pub(crate) fn load(&mut self, buffer: &Buffer) {
        let info = MessageInfo(buffer.message.tag.get());
        (self.label, self.length, self.outgoing) = (info.label(), info.length(), None);
        self.received_capability = info.caps() != 0 && fills_slot(info);
        for (word, place) in self.words_mut().iter_mut().zip(&buffer.message.words) {
            *word = place.get();
        }
    }

    /// Like [`load`](Self::load), where the slot for a capability was not this message's. Returns
    /// whether one came.
    #[inline(always)]
    pub(crate) fn load_request(&mut self, buffer: &Buffer) -> bool {
        self.load(buffer);
        self.forget_receive_slot();
        self.received_capability
    }
}

/// Whether a message that has arrived put a capability in the receiver's slot.
#[inline]
fn fills_slot(info: MessageInfo) -> bool {
    info.caps() > info.unwrapped().count_ones() as usize
}

/// The capabilities of one message, pinned.
pub(crate) struct Transfer {
    outgoing: Option<(usize, Pinned)>,
    incoming: Option<(Path, Pinned, Filling)>,
}

impl Transfer {
    /// It leaves out a capability that is stale, and a slot that cannot be filled.
    #[inline(never)]
    pub(crate) fn new(outgoing: Option<Handle>, incoming: Option<Path>) -> Self {
        let fill = |to: Path| Some((to, to.root.key().pin().ok()?, to.fill().begin().ok()?));
        Self {
            incoming: incoming.and_then(fill),
            outgoing: outgoing.and_then(|cap| Some((cap.cptr(), cap.key().pin().ok()?))),
        }
    }

    /// How many are sent.
    fn caps(&self) -> usize {
        self.outgoing.is_some().into()
    }

    fn outgoing_cptr(&self) -> usize {
        self.outgoing.as_ref().map_or(0, |&(cptr, _)| cptr)
    }

    fn receive_path(&self) -> [usize; 3] {
        (self.incoming.as_ref()).map_or([0; 3], |(to, ..)| [to.root.cptr(), to.index, to.depth])
    }
}

/// A [`Transfer`] that is named in the thread's IPC buffer.
struct Named(Transfer);

impl Named {
    #[inline(never)]
    fn new(outgoing: Option<Handle>, incoming: Option<Path>) -> Self {
        let transfer = Transfer::new(outgoing, incoming);
        set_receive_path(transfer.receive_path());
        // SAFETY: it is used only for this store.
        unsafe { direct::ipc_buffer() }.caps_or_badges[0] = transfer.outgoing_cptr();
        Self(transfer)
    }

    fn caps(&self) -> usize {
        self.0.caps()
    }
}

impl Drop for Named {
    fn drop(&mut self) {
        set_receive_path([0; 3]);
    }
}

fn set_receive_path(path: [usize; 3]) {
    // SAFETY: it is used only for these stores.
    let buffer = unsafe { direct::ipc_buffer() };
    [
        buffer.receive_cnode,
        buffer.receive_index,
        buffer.receive_depth,
    ] = path;
}

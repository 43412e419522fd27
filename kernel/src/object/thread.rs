//! The thread control block.

use super::cap::{Cap, CapRights};
use super::context::{Context, FloatContext, GuestContext, SharedBuffer};
use super::deadlines::Alarm;
use super::queue::{Links, Notification, WaitQueue};
use super::reference::{Link, Ref};
use super::slot::{Slot, Slots};
use core::cell::Cell;
use core::num::NonZeroU8;
use rel4_sys::fault::Fault;
use rel4_sys::message::REGISTER_WORDS;
use rel4_sys::object::Rights;
use rel4_sys::ring::{Consumer, Producer};
use rel4_sys::syscall_buffer::{MAX_FRAMES, answer, request};

/// What a thread is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(u8)]
pub enum State {
    /// Stopped until someone resumes it.
    #[default]
    Inactive,
    /// In exactly one of its core's `current`, `woken` and `ready`.
    Runnable,
    /// In the endpoint's queue.
    Sending {
        call: bool,
        rights: CapRights,
        endpoint: Ref<WaitQueue>,
        badge: usize,
    },
    /// In the endpoint's queue. `grant` is whether its reply may carry capabilities.
    Receiving {
        grant: bool,
        endpoint: Ref<WaitQueue>,
    },
    /// In the notification's queue.
    Waiting(Ref<Notification>),
    /// Its call or fault was received.
    AwaitingReply,
    /// In the Sleep syscall.
    Sleeping,
    /// In a `wfi` that trapped.
    Dozing,
}

/// Where the worker of a syscall buffer is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Worker {
    /// Offline, or in the middle of a batch.
    #[default]
    Unqueued,
    /// In the worker queue of this core.
    Queued(u8),
    /// Wanted, but its owner is suspended.
    Held,
}

/// The kernel's ends of a syscall buffer.
pub struct Rings {
    pub requests: Consumer<'static, { request::SIZE }>,
    pub answers: Producer<'static, { answer::SIZE }>,
}

/// A thread's syscall buffer, which exists while its first frame slot is full.
#[derive(Default)]
pub struct SyscallBuffer {
    /// Taken out for the length of a batch, whose requests may remove the buffer.
    pub rings: Cell<Option<Rings>>,
    pub badge: Cell<usize>,
    pub worker: Cell<Worker>,
    /// Whether the Sleep call in progress, perhaps preempted since, has answered a request.
    pub answered: Cell<bool>,
    pub frames: [Slot; MAX_FRAMES],
}

impl SyscallBuffer {
    #[inline]
    pub fn exists(&self) -> bool {
        !self.frames[0].is_empty()
    }
}

/// The number of a guest interrupt file on its core.
pub type GuestFile = NonZeroU8;

/// Which of a thread's slots a slot is.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    CSpace,
    VSpace,
    IpcFrame,
    Reply,
    SyscallFrame,
}

const SLOT_RADIX: u8 = 2;
/// The longest name that a thread keeps.
pub const NAME_BYTES: usize = 32;

/// A thread.
#[derive(Default)]
#[repr(C, align(2048))]
pub struct Thread {
    pub context: Context,
    pub state: Cell<State>,
    pub priority: Cell<u8>,
    pub max_priority: Cell<u8>,
    pub core: Cell<u8>,
    /// Ticks used of the current time slice.
    pub ticks: Cell<u8>,
    pub fpu_disabled: Cell<bool>,
    /// The core whose floating-point registers this thread last loaded.
    pub fpu_core: Cell<Option<u8>>,
    /// A thread that has a file runs in VS-mode.
    pub file: Cell<Option<GuestFile>>,
    pub links: [Links; 2],
    pub bound: Link<Notification>,
    /// The slot that holds the reply capability to this thread.
    pub answered_from: Link<Slot>,
    /// The IPC buffer, if its frame may be read.
    pub send_buffer: Link<SharedBuffer>,
    /// The IPC buffer, if its frame may be written.
    pub receive_buffer: Link<SharedBuffer>,
    /// The fault that the thread is reporting.
    pub fault: Cell<Option<Fault>>,
    pub fault_handler: Cell<usize>,
    /// How deep the graveyard was when this thread's unfinished deletion began.
    pub grave_floor: Cell<Option<usize>>,
    pub alarm: Alarm,
    slots: [Slot; 1 << SLOT_RADIX],
    pub buffer: SyscallBuffer,
    pub float: FloatContext,
    pub guest: Cell<GuestContext>,
    pub name: Cell<[u8; NAME_BYTES]>,
}

#[cfg(target_os = "none")]
const _: () = assert!(size_of::<Thread>() == 1 << rel4_sys::object::ObjectType::Tcb.size_bits(0));

impl Thread {
    /// A stopped thread on this core.
    pub fn new(core: u8) -> Self {
        let thread = Self::default();
        thread.core.set(core);
        for slot in thread.slots.iter().chain(&thread.buffer.frames) {
            slot.in_thread.set(true);
        }
        thread
    }

    #[inline]
    pub fn cspace(&self) -> &Slot {
        &self.slots[Role::CSpace as usize]
    }

    #[inline]
    pub fn vspace(&self) -> &Slot {
        &self.slots[Role::VSpace as usize]
    }

    #[inline]
    pub fn is_runnable(&self) -> bool {
        matches!(self.state.get(), State::Runnable)
    }

    #[inline]
    pub fn is_inactive(&self) -> bool {
        matches!(self.state.get(), State::Inactive)
    }

    /// The register at this position of a `seL4_UserContext`.
    pub fn user_word(&self, position: usize) -> usize {
        let blocked = !self.is_runnable() && !self.is_inactive();
        self.context.user_word(position, blocked)
    }

    /// The words of the message that the thread is sending, as far as they can be read.
    pub fn message(&self) -> impl Iterator<Item = usize> {
        let buffer = self.send_buffer.get().into_iter();
        let rest = buffer.flat_map(|buffer| &buffer.get().words[REGISTER_WORDS..]);
        let first = self.context.words().iter().map(Cell::get);
        first
            .chain(rest.map(|word| word.get()))
            .take(self.context.info().length())
    }

    /// The first `N` words of the thread's registers and IPC buffer, whatever its message's length.
    #[inline(always)]
    pub fn first_words<const N: usize>(&self) -> [usize; N] {
        let buffer = self.send_buffer.get();
        core::array::from_fn(|index| match self.context.words().get(index) {
            Some(register) => register.get(),
            None => buffer.map_or(0, |buffer| buffer.words[index].get()),
        })
    }

    /// Stores the words of a message for the thread, and returns how many there was room for.
    pub fn store_message(&self, words: impl IntoIterator<Item = usize>) -> usize {
        let mut length = 0;
        for word in words {
            match (self.context.words().get(length), self.receive_buffer.get()) {
                (Some(register), _) => register.set(word),
                (None, Some(buffer)) => buffer.words[length].set(word),
                (None, None) => break,
            }
            length += 1;
        }
        length
    }
}

impl Ref<Thread> {
    /// The slot with this role, which is not that of the many syscall frames.
    #[inline]
    pub fn slot(self, role: Role) -> Ref<Slot> {
        Ref::to(&self.get().slots[role as usize])
    }

    /// Starts using an IPC buffer, as far as the rights of its frame's slot allow.
    pub fn use_ipc_buffer(self, buffer: Ref<SharedBuffer>) {
        if let Cap::Frame { rights, .. } = self.slot(Role::IpcFrame).cap() {
            self.send_buffer
                .set(rights.allow(Rights::READ).then_some(buffer));
            self.receive_buffer
                .set(rights.allow(Rights::READ_WRITE).then_some(buffer));
        }
    }

    /// The slots other than the syscall frames, and their radix.
    pub fn slots(self) -> (Slots, u8) {
        (Slots::new(&self.get().slots), SLOT_RADIX)
    }
}

impl Ref<Slot> {
    /// The thread that this slot is a field of.
    #[allow(unsafe_code)]
    #[inline]
    pub fn holder(self) -> Option<(Ref<Thread>, Role)> {
        if !self.in_thread.get() {
            return None;
        }
        // SAFETY: only `Thread::new` sets the flag, and a thread is aligned to its size.
        let thread: Ref<Thread> = unsafe { Ref::at(self.address() & !(align_of::<Thread>() - 1)) };
        let role = [Role::CSpace, Role::VSpace, Role::IpcFrame, Role::Reply]
            .into_iter()
            .find(|&role| thread.slot(role) == self);
        Some((thread, role.unwrap_or(Role::SyscallFrame)))
    }
}

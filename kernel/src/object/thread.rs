//! The thread control block.

use super::cap::{Cap, CapRights};
use super::operation::Operation;
use super::queue::{AS_OWNED, Links, Member, Notification, Queue, WaitQueue};
use super::reference::{Link, Ref};
use super::slot::{Holder, Slot, Slots};
use super::thread_mcs::ThreadMcs;
use super::uintc::Receiver;
use super::waiter::Waiter;
use crate::abi::{self, IS_MCS};
use crate::arch::File;
use crate::arch::context::{Context, FloatContext, GuestContext};
use crate::arch::paging::Translation;
use core::cell::{Cell, RefCell};
use core::fmt;
use core::mem::offset_of;
use core::num::NonZero;
use rel4_sys::extension::operation::{Completions, SharedIpcBuffer};
use rel4_sys::extension::ring::{Consumer, Producer};
use rel4_sys::extension::syscall_buffer::{MAX_FRAMES, answer, request};
use rel4_sys::fault::Fault;
use rel4_sys::label::Abi;
use rel4_sys::message::MessageInfo;
use rel4_sys::object::Rights;

/// What a thread or an operation is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(u8)]
pub enum State {
    /// Stopped until someone resumes it.
    #[default]
    Inactive,
    /// In exactly one of its core's `current`, `woken` and `ready`, unless it is throttled.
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
    /// With a guest file, and in an instruction that waits for an interrupt.
    AwaitingInterrupt,
}

/// The hardware through which a thread takes interrupts without the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(u8)]
pub enum Attachment {
    #[default]
    None,
    /// A guest interrupt file. The thread runs in VS-mode.
    File(File),
    /// A receiver of the UINTC.
    Receiver(Ref<Receiver>),
}

/// Where the worker of a syscall buffer is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Worker {
    /// Offline, or in the middle of a batch.
    #[default]
    Unqueued,
    /// In the worker queue of this core, or waiting there for its owner's next refill.
    Queued(u8),
    /// Wanted, but its owner is suspended or has no time.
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
    /// Borrowed for the length of a batch, whose requests may remove the buffer.
    pub rings: RefCell<Option<Rings>>,
    pub badge: Cell<usize>,
    pub worker: Cell<Worker>,
    /// When a worker that is out of time can go on.
    pub next_refill: Deadline,
    /// While another thread runs the worker, the address of the notification that tells it of answers.
    pub user: Cell<Option<usize>>,
    /// Whether the Sleep call in progress, perhaps preempted since, has answered a request.
    pub answered: Cell<bool>,
    pub completions: Link<Completions>,
    /// Those that the thread owns. Once the buffer is gone, the deferred deletions end them.
    pub operations: Queue<Operation, AS_OWNED>,
    /// Belongs to the deferred deletions. The last of their list points at itself.
    pub next_removed: Link<Thread>,
    pub frames: [Slot; MAX_FRAMES],
}

impl SyscallBuffer {
    #[inline]
    pub fn exists(&self) -> bool {
        !self.frames[0].is_empty()
    }

    /// Works on the rings, if the buffer exists and is not in the middle of a batch.
    #[inline]
    pub fn with_rings<T>(&self, work: impl FnOnce(&Rings) -> T) -> Option<T> {
        self.rings.try_borrow_mut().ok()?.as_ref().map(work)
    }

    /// Lets go of the rings. In the middle of a batch it does nothing, and the batch calls it again.
    pub fn drop_rings(&self) {
        if let Ok(Some(rings)) = self.rings.try_borrow_mut().map(|mut rings| rings.take()) {
            rings.requests.step_down();
        }
    }

    /// Marks the worker offline. False if it has answers to publish or requests came in meanwhile,
    /// and it is still online.
    #[inline]
    pub fn go_offline(&self) -> bool {
        self.with_rings(|rings| rings.answers.unpublished() == 0 && rings.requests.go_offline())
            .unwrap_or(true)
    }
}

/// A thread's place in its core's heap of deadlines.
#[derive(Default)]
pub struct Deadline {
    pub time: Cell<Option<NonZero<u64>>>,
    pub children: Cell<[Option<Ref<Thread>>; 2]>,
}

/// A thread's address space, as a core last checked it.
#[derive(Default)]
pub struct CheckedSpace {
    /// The epoch of that core's TLB at the time. No core has epoch 0.
    pub epoch: Cell<u64>,
    pub translation: Cell<Option<Translation>>,
}

impl CheckedSpace {
    /// Makes the next core that runs the thread check again.
    pub fn forget(&self) {
        self.epoch.set(0);
    }
}

/// Which of a thread's slots a slot is.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    CSpace,
    VSpace,
    IpcFrame,
    Reply,
    FaultHandler,
    SharedContext,
    SyscallFrame,
}

impl Role {
    /// The slots that are used only under MCS. Deleting what they hold takes bounded time.
    pub const OF_MCS: [Self; 2] = [Self::FaultHandler, Self::SharedContext];
    /// Only a thread with the ABI of MCS has this, and such a thread holds no reply itself.
    pub const TIMEOUT_HANDLER: Self = Self::Reply;
}

/// Above every count of deferred deletions.
pub const NO_DELETION: u32 = u32::MAX;

const SLOT_RADIX: u8 = 2;
/// The longest name that a thread keeps.
pub const NAME_BYTES: usize = 32;

/// A thread.
#[derive(Default)]
#[repr(C, align(2048))]
// Pointers are wider on the host.
#[cfg_attr(not(target_os = "none"), repr(align(4096)))]
pub struct Thread {
    pub context: Context,
    pub state: Cell<State>,
    pub priority: Cell<u8>,
    pub max_priority: Cell<u8>,
    core: Cell<u8>,
    /// Ticks used of the current time slice.
    pub ticks: Cell<u8>,
    pub fpu_disabled: Cell<bool>,
    /// Whether every `ecall` is a fault, whatever its number.
    pub is_foreign: Cell<bool>,
    /// The core whose floating-point registers this thread last loaded.
    pub fpu_core: Cell<Option<u8>>,
    /// How many deletions were deferred when this thread's unfinished deletion began, or [`NO_DELETION`].
    pub deletion_floor: Cell<u32>,
    /// Belongs to the waiter, which has no room for it.
    pub(super) other_end: Link<Waiter>,
    pub space: CheckedSpace,
    links: [Links<Self>; 2],
    pub(super) waiter: Waiter,
    pub bound: Link<Notification>,
    /// The IPC buffer, if its frame may be read.
    pub send_buffer: Link<SharedIpcBuffer>,
    /// The IPC buffer, if its frame may be written.
    pub receive_buffer: Link<SharedIpcBuffer>,
    pub mcs: ThreadMcs,
    /// The fault that the thread is reporting.
    pub fault: Cell<Option<Fault>>,
    pub fault_handler: Cell<usize>,
    pub attachment: Cell<Attachment>,
    pub deadline: Deadline,
    slots: [Slot; 1 << SLOT_RADIX],
    pub buffer: SyscallBuffer,
    pub float: FloatContext,
    pub guest: Cell<GuestContext>,
    pub name: Cell<[u8; NAME_BYTES]>,
    mcs_slots: [Slot; Role::OF_MCS.len()],
}

#[cfg(target_os = "none")]
const _: () = assert!(size_of::<Thread>() == 1 << rel4_sys::object::ObjectType::Tcb.size_bits(0));

const _: () = assert!(size_of::<Thread>() == align_of::<Thread>());

impl Thread {
    /// Makes a default thread a stopped one on this core. It works in place, since a thread is costly to move.
    pub fn init(&self, core: u8) {
        self.core.set(core);
        self.deletion_floor.set(NO_DELETION);
        for slots in [&self.slots[..], &self.buffer.frames, &self.mcs_slots] {
            slots
                .iter()
                .for_each(|slot| slot.held_by.set(Holder::Thread));
        }
    }

    /// The number of the core that runs the thread.
    #[inline(always)]
    pub fn core(&self) -> usize {
        self.core.get().into()
    }

    /// For the scheduler, while it has the thread in no queue.
    pub fn set_core(&self, core: usize) {
        self.core.set(core as u8);
    }

    /// The slot with this role, which is not that of the many syscall frames.
    #[inline(always)]
    pub fn own_slot(&self, role: Role) -> &Slot {
        match (role as usize).checked_sub(self.slots.len()) {
            None => &self.slots[role as usize],
            Some(index) => &self.mcs_slots[index],
        }
    }

    #[inline(always)]
    pub fn uses_mcs_abi(&self) -> bool {
        IS_MCS && self.mcs.has_mcs_abi.get()
    }

    /// The ABI of its syscalls.
    #[inline(always)]
    pub fn abi(&self) -> Abi {
        if self.uses_mcs_abi() {
            Abi::Mcs
        } else {
            abi::ABI
        }
    }

    /// The description of the thread's invocation, with the label in the decoder's numbering.
    #[inline(always)]
    pub fn for_decoder(&self, info: MessageInfo) -> MessageInfo {
        if !self.uses_mcs_abi() {
            return info;
        }
        let label = Abi::Mcs
            .label(info.label())
            .map_or(0, |label| label as usize);
        MessageInfo::new(label, info.caps(), info.length())
    }

    #[inline]
    pub fn cspace(&self) -> &Slot {
        self.own_slot(Role::CSpace)
    }

    #[inline]
    pub fn vspace(&self) -> &Slot {
        self.own_slot(Role::VSpace)
    }

    #[inline]
    pub fn is_runnable(&self) -> bool {
        matches!(self.state.get(), State::Runnable)
    }

    #[inline]
    pub fn is_inactive(&self) -> bool {
        matches!(self.state.get(), State::Inactive)
    }

    /// Whether the requests in its syscall buffer must wait.
    #[inline]
    pub fn is_worker_held(&self) -> bool {
        self.is_inactive() && self.buffer.user.get().is_none()
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        !self.is_runnable() && !self.is_inactive()
    }

    /// Whether the thread takes interrupts without the kernel.
    #[inline]
    pub fn is_attached(&self) -> bool {
        !matches!(self.attachment.get(), Attachment::None)
    }

    #[inline]
    pub fn file(&self) -> Option<File> {
        match self.attachment.get() {
            Attachment::File(file) => Some(file),
            _ => None,
        }
    }

    #[inline]
    pub fn receiver(&self) -> Option<Ref<Receiver>> {
        match self.attachment.get() {
            Attachment::Receiver(receiver) => Some(receiver),
            _ => None,
        }
    }

    /// Whether the bound notification holds a signal.
    #[inline]
    pub fn has_signal(&self) -> bool {
        self.bound.get().is_some_and(|bound| bound.is_signalled())
    }

    /// The register at this position of a `seL4_UserContext`.
    pub fn user_word(&self, position: usize) -> usize {
        self.context.user_word(position, self.is_blocked())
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
}

impl<const ROLE: usize> Member<ROLE> for Thread {
    #[inline(always)]
    fn links(&self) -> &Links<Self> {
        &self.links[ROLE]
    }
}

impl Ref<Thread> {
    /// A pointer to the slot with this role.
    #[inline]
    pub fn slot(self, role: Role) -> Ref<Slot> {
        self.part(|thread| thread.own_slot(role))
    }

    /// Like [`slot`](Self::slot) for the reply, with no need to unpack the pointer.
    #[allow(unsafe_code)]
    #[inline(always)]
    pub fn reply_slot(self) -> Ref<Slot> {
        const OFFSET: usize = offset_of!(Thread, slots) + Role::Reply as usize * size_of::<Slot>();
        // SAFETY: that is the offset of an element of `slots`.
        unsafe { self.field::<_, OFFSET>() }
    }

    /// Starts using an IPC buffer, as far as the rights of its frame's slot allow.
    pub fn use_ipc_buffer(self, buffer: Ref<SharedIpcBuffer>) {
        if let Cap::Frame { rights, .. } = self.slot(Role::IpcFrame).cap() {
            self.send_buffer
                .set(rights.allow(Rights::READ).then_some(buffer));
            self.receive_buffer
                .set(rights.allow(Rights::READ_WRITE).then_some(buffer));
        }
    }

    /// The slots other than the syscall frames and those of MCS.
    pub fn slots(self) -> Slots {
        Slots::within(self, |thread| &thread.slots)
    }

    /// The slots for the frames of the syscall buffer.
    pub fn buffer_frames(self) -> impl Iterator<Item = Ref<Slot>> {
        (0..MAX_FRAMES).map(move |index| self.part(|thread| &thread.buffer.frames[index]))
    }

    /// The thread as the console names it.
    pub fn display(self) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let name = self.name.get();
            match name.split(|&byte| byte == 0).next() {
                Some(name @ [_, ..]) => write!(f, "thread \"{}\"", name.escape_ascii()),
                _ => write!(f, "thread {self:?}"),
            }
        })
    }
}

impl Ref<Slot> {
    /// The thread that this slot is a field of.
    #[allow(unsafe_code)]
    #[inline]
    pub fn holder(self) -> Option<(Ref<Thread>, Role)> {
        if self.held_by.get() != Holder::Thread {
            return None;
        }
        // SAFETY: only `Thread::init` sets this holder, and a thread is aligned to its size.
        let thread: Ref<Thread> = unsafe { Ref::at(self.address() & !(align_of::<Thread>() - 1)) };
        let role = [Role::CSpace, Role::VSpace, Role::IpcFrame, Role::Reply]
            .into_iter()
            .chain(Role::OF_MCS.into_iter().filter(|_| IS_MCS))
            .find(|&role| thread.slot(role) == self);
        Some((thread, role.unwrap_or(Role::SyscallFrame)))
    }
}

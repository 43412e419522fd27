//! Invocations of kernel objects. A trap and a ring both end up in [`perform`].
//!
//! Each handler checks everything before it changes anything, in the order that seL4 does, so that
//! a request with several mistakes gets the same error there and here.

mod asid;
mod buffer;
mod cnode;
mod configure;
mod foreign;
mod irq;
mod operation;
mod paging;
mod registers;
pub mod sched_context;
mod thread;
mod thread_mcs;
mod uintc;
mod uintr;
mod untyped;

pub use operation::REPLY_RECV;
pub use paging::{PAGE_MAP, PAGE_UNMAP, invoke_frame};

use crate::abi::{self, IS_MCS};
use crate::ipc;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::Thread;
use crate::scheduler::preemption::Preempted;
use crate::smp::Smp;
use crate::vspace::Conflict;
use rel4_sys::error::KernelError;
use rel4_sys::label::Label;
use rel4_sys::object::Rights;

/// A request to an object, copied out of wherever user space put it.
pub struct Invocation<'a> {
    pub caller: Ref<Thread>,
    pub slot: Ref<Slot>,
    pub label: usize,
    pub words: &'a [usize],
    pub caps: &'a [Ref<Slot>],
    /// Whether the caller waits for the reply, and has not put the request in its syscall buffer.
    pub is_trap: bool,
}

/// What a successful invocation says.
#[derive(Clone, Copy)]
pub enum Reply {
    Empty,
    /// Empty too, but nobody waits for it: an operation reports its end by itself.
    Started,
    Word(usize),
    /// The first words of a thread's `seL4_UserContext`.
    Registers {
        thread: Ref<Thread>,
        count: usize,
    },
}

/// Why an invocation has no [`Reply`].
pub enum Failure {
    Error(KernelError),
    /// It must run again.
    Preempted,
}

pub type Outcome = Result<Reply, Failure>;

const DONE: Outcome = Ok(Reply::Empty);
const ILLEGAL: Failure = Failure::Error(KernelError::IllegalOperation);

/// Decodes an invocation and carries it out. The caller finishes any shootdown that it starts.
#[inline(always)]
pub fn perform(k: &Kernel, call: &Invocation<'_>) -> Outcome {
    match call.slot.cap() {
        Cap::Frame { .. } => paging::invoke_frame(k, call),
        Cap::Operation(operation) => operation::invoke(k, call, operation),
        // Copies go in and out, so that only this arm keeps the call and its outcome in memory.
        _ => match perform_on_other(k, &Invocation { ..*call }) {
            Ok(Reply::Empty) => DONE,
            outcome => outcome,
        },
    }
}

#[inline(never)]
fn perform_on_other(k: &Kernel, call: &Invocation<'_>) -> Outcome {
    let is_offered =
        call.label < const { abi::number(Label::TcbSetSyscallBuffer) } || k.options().extensions;
    let label =
        abi::label(call.label).filter(|label| is_offered || (IS_MCS && !label.is_extension()));
    let cap = call.slot.cap();
    match (cap, label) {
        (
            Cap::Notification {
                rights,
                notification,
                badge,
            },
            _,
        ) if rights.allow(Rights::WRITE) => {
            ipc::signal(k, notification, badge);
            DONE
        }
        (Cap::Null | Cap::Endpoint { .. } | Cap::Notification { .. }, _) => Err(invalid_cap(0)),
        (Cap::Untyped { .. }, Some(Label::UntypedRetype)) => untyped::retype(k, call),
        (Cap::CNode { .. }, Some(label)) => cnode::invoke(k, call, label),
        (Cap::Thread(target), Some(label)) => thread::invoke(k, call, label, target),
        (Cap::Table { table, .. }, Some(Label::PageTableMap)) => paging::map_table(k, call, table),
        (Cap::Table { table, .. }, Some(Label::PageTableUnmap)) => {
            paging::unmap_table(k, call, table)
        }
        (Cap::AsidControl, Some(Label::AsidControlMakePool)) => asid::make_pool(k, call),
        (Cap::AsidPool { index, pool }, Some(Label::AsidPoolAssign)) => {
            asid::assign(call, index, pool)
        }
        (Cap::IrqControl, Some(label)) => irq::invoke_control(k, call, label),
        (Cap::IrqHandler(irq), Some(label)) => irq::invoke_handler(k, call, label, irq),
        (Cap::Domain, Some(Label::DomainSet)) => thread::set_domain(call),
        (Cap::UintrControl, Some(Label::UintrControlAttach)) => uintr::attach(k, call),
        (Cap::UintrControl, Some(Label::UintrControlAttachReceiver)) => uintc::attach(k, call),
        (Cap::SenderTable(table), Some(label)) => uintc::invoke_table(k, call, label, table),
        (Cap::SchedContext { context, .. }, Some(label)) if IS_MCS => {
            sched_context::invoke(k, call, label, context)
        }
        (Cap::SchedControl(core), Some(Label::SchedControlConfigureFlags)) if IS_MCS => {
            sched_context::configure(k, call, core)
        }
        _ => Err(ILLEGAL),
    }
}

impl Invocation<'_> {
    /// The first `N` words.
    #[inline]
    fn words<const N: usize>(&self) -> Result<[usize; N], KernelError> {
        self.words
            .first_chunk()
            .copied()
            .ok_or(KernelError::TruncatedMessage)
    }

    /// The slots of the first `N` extra capabilities.
    #[inline]
    fn caps<const N: usize>(&self) -> Result<[Ref<Slot>; N], KernelError> {
        self.caps
            .first_chunk()
            .copied()
            .ok_or(KernelError::TruncatedMessage)
    }

    /// The thread that the first extra capability names.
    fn thread_argument(&self) -> Result<Ref<Thread>, Failure> {
        match self.caps::<1>()?[0].cap() {
            Cap::Thread(thread) => Ok(thread),
            _ => Err(invalid_cap(1)),
        }
    }

    /// A priority that the thread of the first extra capability may grant.
    fn authorised(&self, priority: usize) -> Result<u8, Failure> {
        require_range(
            priority,
            0,
            self.thread_argument()?.max_priority.get().into(),
        )?;
        Ok(priority as u8)
    }
}

impl Reply {
    pub fn words(self) -> impl Iterator<Item = usize> {
        (0..).map_while(move |position| match self {
            Self::Word(word) if position == 0 => Some(word),
            Self::Registers { thread, count } if position < count => {
                Some(thread.user_word(position))
            }
            _ => None,
        })
    }
}

impl From<KernelError> for Failure {
    #[inline]
    fn from(error: KernelError) -> Self {
        Self::Error(error)
    }
}

impl From<Preempted> for Failure {
    #[inline]
    fn from(Preempted: Preempted) -> Self {
        Self::Preempted
    }
}

impl From<Conflict> for Failure {
    #[inline]
    fn from(Conflict: Conflict) -> Self {
        Self::Preempted
    }
}

#[inline]
fn require(condition: bool, failure: impl Into<Failure>) -> Result<(), Failure> {
    if condition {
        Ok(())
    } else {
        Err(failure.into())
    }
}

#[inline]
pub fn require_range(value: usize, min: usize, max: usize) -> Result<(), Failure> {
    require(
        (min..=max).contains(&value),
        KernelError::RangeError { min, max },
    )
}

#[inline]
fn invalid_cap(capability: usize) -> Failure {
    KernelError::InvalidCapability { capability }.into()
}

#[inline]
fn invalid_argument(argument: usize) -> Failure {
    KernelError::InvalidArgument { argument }.into()
}

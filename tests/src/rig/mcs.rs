//! The objects and invocations of MCS, as a thread with the `smp` ABI uses them.

use super::ring::{self, Answer, Request};
use core::mem::offset_of;
use rel4::cap::{Capability, Endpoint, Frame, ObjectType, Path, Rights, Tcb, Untyped};
use rel4::device::Mmio;
use rel4::memory::{self, Owned, Slot};
use rel4::{Env, KernelError, Result, sel4, thread};
use rel4_sys::boot_info::slot::BOOT_INFO;
use rel4_sys::extension::{ABI_MCS, ABI_SMP};
use rel4_sys::label::{Abi, Label};
use rel4_sys::mcs::{ContextFlags, McsBootInfo};
use rel4_sys::message::MessageInfo;

/// The address of a slot that is always empty.
pub const EMPTY: usize = 0;
/// The size of a [`Context`], unless the test chooses one.
pub const CONTEXT_BITS: usize = 8;

/// Whether the kernel has MCS. It works in any process.
pub fn is_present() -> bool {
    let no_such_abi = Request::new(thread::tcb().cptr(), Label::TcbSetAbi, &[], &[usize::MAX]);
    matches!(invoke(&no_such_abi), Err(KernelError::RangeError { .. }))
}

/// Makes an invocation with at most one extra capability, and returns the first word of the reply.
///
/// It is for the test's own thread and objects, and must leave the SDK's alone.
pub fn invoke(request: &Request) -> Result<usize, KernelError> {
    // SAFETY: an invocation is a call, and the handles do not outlive it.
    let [target, extra] =
        [request.cptr, request.caps[0]].map(|cptr| unsafe { Endpoint::from_cptr(cptr) });
    let mut message =
        sel4::Message::from_words(&request.words[..request.length]).expect("they fit");
    message.label = request.label;
    assert!(request.cap_count <= 1);
    if request.cap_count == 1 {
        message.attach_capability(extra);
    }
    target.call_blocking(&mut message);
    let word = |index: usize| message.words().get(index).copied().unwrap_or(0);
    ring::decode(MessageInfo::new(message.label, 0, 0), word).map(|()| word(0))
}

/// The same for a label that takes one capability and no words.
pub fn invoke_with(cptr: usize, label: Label, cap: usize) -> Answer {
    invoke(&Request::new(cptr, label, &[cap], &[])).map(drop)
}

/// `TCB_SetAbi`.
pub fn set_abi(thread: Tcb, abi: Abi) -> Answer {
    let word = if abi == Abi::Mcs { ABI_MCS } else { ABI_SMP };
    invoke(&Request::new(thread.cptr(), Label::TcbSetAbi, &[], &[word])).map(drop)
}

/// `TCB_ShareSchedContext`, with a context, a thread or [`EMPTY`].
pub fn share(thread: Tcb, source: usize) -> Answer {
    invoke_with(thread.cptr(), Label::TcbShareSchedContext, source)
}

/// The address of a core's SchedControl capability, in the root task.
pub async fn sched_control(core: usize) -> Result<usize> {
    // SAFETY: the frame is only read.
    let boot_info = Mmio::map(unsafe { Frame::from_cptr(BOOT_INFO) }).await?;
    Ok(boot_info.read(offset_of!(McsBootInfo, sched_control)) as usize + core)
}

/// Copies a core's SchedControl capability, in the root task.
pub async fn copy_sched_control(core: usize, slot: Path) -> Result<()> {
    // SAFETY: the slot keeps its capability for good, and is only read.
    let source = unsafe {
        Path::new(
            Env::get().cspace(),
            sched_control(core).await?,
            usize::BITS as u8,
        )
    };
    slot.cnode_copy(source, Rights::all()).await
}

/// What a scheduling context is configured with. Times are in microseconds.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The budget itself.
    pub amount: usize,
    /// The period.
    pub period: usize,
    /// The refills beyond the two that every context has.
    pub extra_refills: usize,
    /// The badge.
    pub badge: usize,
    /// The flags.
    pub flags: ContextFlags,
}

impl Budget {
    /// One that never keeps a thread waiting.
    pub const FULL: Self = Self::new(5000, 5000);

    /// With constant bandwidth, and a few extra refills.
    pub const fn new(amount: usize, period: usize) -> Self {
        Self {
            amount,
            period,
            extra_refills: 4,
            badge: 1 << 7,
            flags: ContextFlags::empty(),
        }
    }

    /// The same with these flags.
    pub const fn with(self, flags: ContextFlags) -> Self {
        Self { flags, ..self }
    }

    /// The message of either way to configure.
    pub const fn words(self) -> [usize; 5] {
        [
            self.amount,
            self.period,
            self.extra_refills,
            self.badge,
            self.flags.bits(),
        ]
    }
}

/// An object of a type that the SDK does not allocate.
pub struct Object {
    /// Its capability.
    pub slot: Slot,
    /// What it is made from.
    pub memory: Owned<Untyped>,
}

impl Object {
    /// `bits` is the size argument of the retype.
    pub async fn new(kind: ObjectType, bits: usize) -> Result<Self> {
        let memory = memory::allocate_untyped(kind.size_bits(bits)).await?;
        let slot = Slot::new()?;
        memory.untyped_retype_blocking(kind, bits, Env::get().cspace(), slot.cptr(), 1)?;
        Ok(Self { slot, memory })
    }

    /// A reply object.
    pub async fn reply() -> Result<Self> {
        Self::new(ObjectType::Reply, 0).await
    }

    /// The address of its capability.
    pub fn cptr(&self) -> usize {
        self.slot.cptr()
    }
}

/// A scheduling context.
pub struct Context {
    /// The object.
    pub object: Object,
    first_control: usize,
}

impl Context {
    /// One of `1 << bits` bytes.
    pub async fn unconfigured(bits: usize) -> Result<Self> {
        Ok(Self {
            object: Object::new(ObjectType::SchedContext, bits).await?,
            first_control: sched_control(0).await?,
        })
    }

    /// One with a budget on a core.
    pub async fn new(core: usize, budget: Budget) -> Result<Self> {
        let context = Self::unconfigured(CONTEXT_BITS).await?;
        context.configure(core, budget)?;
        Ok(context)
    }

    /// The address of its capability.
    pub fn cptr(&self) -> usize {
        self.object.cptr()
    }

    /// The request of [`configure`](Self::configure).
    pub fn configuration(&self, core: usize, budget: Budget) -> Request {
        let (control, label) = (self.first_control + core, Label::SchedControlConfigureFlags);
        Request::new(control, label, &[self.cptr()], &budget.words())
    }

    /// `SchedControl_ConfigureFlags`.
    pub fn configure(&self, core: usize, budget: Budget) -> Answer {
        invoke(&self.configuration(core, budget)).map(drop)
    }

    /// `SchedContext_ConfigureWithin`.
    pub fn configure_within(&self, thread: Tcb, budget: Budget) -> Answer {
        let label = Label::SchedContextConfigureWithin;
        invoke(&Request::new(
            self.cptr(),
            label,
            &[thread.cptr()],
            &budget.words(),
        ))
        .map(drop)
    }

    /// `SchedContext_Bind`.
    pub fn bind(&self, object: impl Capability) -> Answer {
        invoke_with(self.cptr(), Label::SchedContextBind, object.cptr())
    }

    /// Binds it to a thread, in place of the time that the thread has.
    pub fn give_to(&self, thread: Tcb) -> Answer {
        share(thread, EMPTY).and_then(|()| self.bind(thread))
    }

    /// `SchedContext_UnbindObject`, which fails unless the object has this context.
    pub fn take_from(&self, object: impl Capability) -> Answer {
        invoke_with(self.cptr(), Label::SchedContextUnbindObject, object.cptr())
    }

    /// `SchedContext_Unbind`.
    pub fn unbind(&self) -> Answer {
        invoke(&Request::new(
            self.cptr(),
            Label::SchedContextUnbind,
            &[],
            &[],
        ))
        .map(drop)
    }

    /// `SchedContext_Consumed`: the microseconds since they were last reported.
    pub fn consumed(&self) -> usize {
        let request = Request::new(self.cptr(), Label::SchedContextConsumed, &[], &[]);
        invoke(&request).expect("it is a scheduling context")
    }
}

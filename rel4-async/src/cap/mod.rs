//! Typed capabilities, with an `async fn` and a blocking twin for each of seL4's invocations.
//!
//! A capability here is a handle: the number of a slot and a generation. It is `Copy` and owns
//! nothing. It becomes *stale* when its [`Owned`](crate::memory::Owned) or
//! [`Slot`](crate::memory::Slot) is dropped, or when its slot is filled again. A call with a stale
//! handle does nothing and gives [`Error::Stale`](crate::Error::Stale), so it never reaches another object.
//!
//! Other errors are seL4's, in [`Error::Kernel`](crate::Error::Kernel).
//!
//! Requests of one thread take effect in the order of their futures' first polls, blocking twins
//! included.
//!
//! # Dropping a future
//! Before its first poll it has done nothing. After it, the invocation still happens, in its order.
//! The drop waits for that, unless the thread has a revoke, delete or retype queued, which may take
//! any time.
#![allow(unsafe_code)]

mod cnode;
pub(crate) mod endpoint;
mod irq;
pub(crate) mod leaf_tables;
mod memory;
pub(crate) mod message;
mod tcb;

pub use cnode::Path;
pub use rel4_sys::message::UserContext;
pub use rel4_sys::object::{
    CapKind, CopyFlags, ObjectType, Rights, TcbFlags, VmAttributes, cnode_guard,
};
pub use tcb::Spaces;

use endpoint::receive_unless_gone;

use crate::base::slots::{Handle, Key};
use rel4_sys::boot_info::slot;

pub(crate) mod sealed {
    use crate::base::slots::Handle;

    pub trait Sealed {
        fn handle(self) -> Handle;

        /// # Safety
        /// While `handle` is not stale, it names a capability of this kind, or nothing.
        unsafe fn from_handle(handle: Handle) -> Self;
    }
}

/// A capability whose kind is known.
pub trait Capability: Copy + sealed::Sealed {
    /// What the kernel calls this kind.
    const KIND: CapKind;

    /// Its address in this process's CSpace.
    fn cptr(self) -> usize;

    /// A handle that is never checked, for its kind or for staleness.
    /// [`Slot::get`](crate::memory::Slot::get) gives one that is.
    ///
    /// # Safety
    /// No call on the result may reach an object that the SDK owns, or fill a slot that has checked
    /// handles.
    unsafe fn from_cptr(cptr: usize) -> Self;

    /// The slot that holds it, for the CNode calls.
    fn path(self) -> Path {
        Path::own(self.handle())
    }
}

/// A kernel object of fixed size, which [`allocate`](crate::memory::allocate) can make.
pub trait Object: Capability {
    /// What to retype into.
    const TYPE: ObjectType;
}

macro_rules! capabilities {
    ($($(#[$doc:meta])* $name:ident: $kind:ident $(, $object:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(Handle);

        impl sealed::Sealed for $name {
            #[inline(always)]
            fn handle(self) -> Handle {
                self.0
            }

            #[inline(always)]
            unsafe fn from_handle(handle: Handle) -> Self {
                Self(handle)
            }
        }

        impl $name {
            #[inline(always)]
            pub(crate) fn key(self) -> Key {
                self.0.key()
            }
        }

        impl Capability for $name {
            const KIND: CapKind = CapKind::$kind;

            #[inline(always)]
            fn cptr(self) -> usize {
                self.0.cptr()
            }

            #[inline]
            unsafe fn from_cptr(cptr: usize) -> Self {
                Self(Handle::fixed(cptr))
            }
        }

        $(impl Object for $name {
            const TYPE: ObjectType = ObjectType::$object;
        })?
    )*};
}

capabilities! {
    /// Memory that other objects are made from.
    Untyped: Untyped;
    /// A frame of memory. [`allocate`](crate::memory::allocate) makes one of 4 KiB.
    Frame: Frame, Page;
    /// A page table below the root.
    PageTable: PageTable, PageTable;
    /// The root table of an address space, once it has an ASID.
    VSpace: PageTable, PageTable;
    /// A table of capability slots.
    CNode: CNode;
    /// A thread.
    Tcb: Tcb, Tcb;
    /// A synchronous IPC endpoint. Its messages are in [`sel4`](crate::sel4).
    Endpoint: Endpoint, Endpoint;
    /// A word of signal bits. [`AsyncNotification`](crate::sel4::AsyncNotification) awaits one.
    Notification: Notification, Notification;
    /// The right to make IRQ handlers.
    IrqControl: IrqControl;
    /// One interrupt source. [`Irq`](crate::device::Irq) awaits it.
    IrqHandler: IrqHandler;
    /// The right to make ASID pools.
    AsidControl: AsidControl;
    /// A pool of address-space identifiers.
    AsidPool: AsidPool;
    /// The right to set a thread's domain.
    DomainSet: Domain;
    /// The right to attach threads to the hardware for user interrupts. An extension of our kernel.
    UintrControl: UintrControl;
    /// What a thread takes the interrupts of a UINTC with. An extension of our kernel.
    UintrReceiver: UintrReceiver, UintrReceiver;
    /// What such a thread may signal without the kernel.
    SenderTable: SenderTable, SenderTable;
}

#[allow(dead_code)]
mod private {
    use super::{CapKind, Capability, Handle, Key, Object, ObjectType, sealed};

    capabilities! {
        /// What waits on an endpoint in a thread's place.
        OperationObject: Operation, Operation;
        /// Processor time, under MCS.
        SchedContext: SchedContext;
    }
}
pub(crate) use private::{OperationObject, SchedContext};

// Safe code can empty none of these slots. All but the first three are empty in a child.
pub(crate) const OWN_CNODE: CNode = CNode(Handle::fixed(slot::CNODE));
pub(crate) const OWN_VSPACE: VSpace = VSpace(Handle::fixed(slot::VSPACE));
/// Its maximum controlled priority is the process's ceiling.
pub(crate) const INITIAL_TCB: Tcb = Tcb(Handle::fixed(slot::TCB));
pub(crate) const IRQ_CONTROL: IrqControl = IrqControl(Handle::fixed(slot::IRQ_CONTROL));
pub(crate) const ASID_CONTROL: AsidControl = AsidControl(Handle::fixed(slot::ASID_CONTROL));
pub(crate) const ASID_POOL: AsidPool = AsidPool(Handle::fixed(slot::ASID_POOL));
pub(crate) const DOMAIN_SET: DomainSet = DomainSet(Handle::fixed(slot::DOMAIN));

/// The capabilities whose slots are among the process's [facts](crate::base::facts).
pub(crate) mod process {
    use super::{Endpoint, Handle, Notification, Tcb, UintrControl};
    use crate::base::facts::{self, BROKER_SLOT, PAGER_SLOT};
    use crate::base::thread::Thread;

    /// In a child, before the facts are known too.
    pub const PARENT: Endpoint = Endpoint(Handle::fixed(BROKER_SLOT));

    /// Empty unless the parent takes this process's faults.
    pub const PAGER: Endpoint = Endpoint(Handle::fixed(PAGER_SLOT));

    pub fn broker() -> Endpoint {
        Endpoint(Handle::fixed(facts::process().broker))
    }

    pub fn broker_doorbell() -> Notification {
        Notification(Handle::fixed(facts::process().broker_doorbell))
    }

    pub fn faults() -> Endpoint {
        Endpoint(Handle::fixed(facts::process().faults))
    }

    pub fn uintr_control() -> Option<UintrControl> {
        (facts::process().uintr_control).map(|slot| UintrControl(Handle::fixed(slot)))
    }

    pub fn tcb_of(thread: &Thread) -> Tcb {
        Tcb(thread.tcb)
    }

    /// The calling thread's bound notification, for as long as its runtime lives.
    pub fn bound_notification() -> Notification {
        Notification(Handle::fixed(crate::reactor::current().notification))
    }
}

/// Defines an invocation once, as an `async fn` and as its blocking twin:
///
/// `name / twin(self, arguments) -> Output = cptr, Label, [caps], [words], uses [handles] step, |reply word| output;`
///
/// The handles are checked and pinned, and then the optional [step](crate::syscall::Prepare) runs.
/// `by Trap` marks one that cannot go through the ring, and `[unsafe]` one that is unsafe.
macro_rules! invocations {
    ($(
        $(#[$doc:meta])*
        $([$safety:tt])? $name:ident / $twin:ident ($this:ident $(, $argument:ident: $type:ty)* $(,)?)
            $(by $way:ident)? $(-> $output:ty)? = $cptr:expr, $label:ident, $caps:expr, $words:expr,
            uses $handles:tt $(then $step:expr)? $(, $decode:expr)?;
    )*) => {$(
        $(#[$doc])*
        #[inline]
        pub $($safety)? fn $name($this $(, $argument: $type)*) -> impl Future<Output = $crate::Result<invocations!(@output $($output)?)>> {
            invocations!(@run $($way)? invocations!(@request $cptr, $label, $caps, $words, $handles $($step)?), invocations!(@decode $($decode)?))
        }

        #[doc = concat!("The blocking twin of [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        $(#[doc = concat!("\n# Safety\nIt is `", stringify!($safety), "` for the same reason.")])?
        #[inline]
        pub $($safety)? fn $twin($this $(, $argument: $type)*) -> $crate::Result<invocations!(@output $($output)?)> {
            invocations!(@request $cptr, $label, $caps, $words, $handles $($step)?).trap().map(invocations!(@decode $($decode)?))
        }
    )*};
    (@request $cptr:expr, $label:ident, $caps:expr, $words:expr, [$($handle:expr),*] $($step:expr)?) => {
        $crate::syscall::Checked {
            // SAFETY: each handle is checked and pinned first, so it names what the program was given.
            // On those an invocation is harmless, or its method is `unsafe`. A fill has its step.
            invocation: unsafe { $crate::syscall::Invocation::new($cptr.cptr(), rel4_sys::label::Label::$label, $caps, $words) },
            keys: [$($handle.key()),*],
            step: { $($step)? },
        }
    };
    (@run Trap $request:expr, $decode:expr) => { $crate::cap::by_trap(move || $request.trap().map($decode)) };
    (@run $request:expr, $decode:expr) => { $crate::syscall::Single::new($request, $decode) };
    (@output) => { () };
    (@output $output:ty) => { $output };
    (@decode) => { drop };
    (@decode $decode:expr) => { $decode };
}
use invocations;

/// The future of an invocation that traps in its first poll.
async fn by_trap<T>(trap: impl FnOnce() -> T) -> T {
    let outcome = trap();
    crate::base::task::consume_budget().await;
    outcome
}

//! Typed capabilities, with an `async fn` and a blocking twin for each of seL4's invocations.
//!
//! A capability here is the number of a slot, like a raw file descriptor: it is `Copy` and owns
//! nothing, and must not be used once its [`Owned`](crate::memory::Owned) or
//! [`Slot`](crate::memory::Slot) is gone. If it is, it may name another of the program's objects,
//! but never the heap, a stack or a mapping: the SDK keeps those in slots of its own.
//!
//! Errors are seL4's, in [`Error::Kernel`](crate::Error::Kernel).
//!
//! Requests of one thread take effect in the order of their futures' first polls, blocking twins
//! included.
//!
//! # Dropping a future
//! Before its first poll it has done nothing. After it, the invocation has happened by the time
//! that the drop returns.
#![allow(unsafe_code)]

mod cnode;
mod irq;
mod memory;
mod tcb;

pub use cnode::Path;
pub use rel4_sys::message::UserContext;
pub use rel4_sys::object::{
    CapKind, CopyFlags, ObjectType, Rights, TcbFlags, VmAttributes, cnode_guard,
};
pub use tcb::Spaces;

use rel4_sys::boot_info::slot;

mod sealed {
    pub trait Sealed {}
}

/// A capability whose kind is known.
pub trait Capability: Copy + sealed::Sealed {
    /// What the kernel calls this kind.
    const KIND: CapKind;

    /// Its address in this process's CSpace.
    fn cptr(self) -> usize;

    /// Takes the slot's word for its kind. [`Slot::get`](crate::memory::Slot::get) checks instead.
    ///
    /// # Safety
    /// No call on the result may reach an object that the SDK owns.
    unsafe fn from_cptr(cptr: usize) -> Self;

    /// The slot that holds it, for the CNode calls.
    fn path(self) -> Path {
        Path::own(self.cptr())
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
        pub struct $name(pub(crate) usize);

        impl sealed::Sealed for $name {}

        impl Capability for $name {
            const KIND: CapKind = CapKind::$kind;

            #[inline]
            fn cptr(self) -> usize {
                self.0
            }

            #[inline]
            unsafe fn from_cptr(cptr: usize) -> Self {
                Self(cptr)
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
    /// The right to hand out guest interrupt files. An extension of our kernel.
    UintrControl: UintrControl;
}

pub(crate) const OWN_CNODE: CNode = CNode(slot::CNODE);
pub(crate) const OWN_VSPACE: VSpace = VSpace(slot::VSPACE);

/// Names a slot whose kind the SDK knows, because it filled the slot or has checked.
pub(crate) fn typed<T: Capability>(cptr: usize) -> T {
    // SAFETY: the SDK hands out only slots that it has set aside for the program.
    unsafe { T::from_cptr(cptr) }
}

/// Defines an invocation once, as an `async fn` and as its blocking twin:
///
/// `name / twin(self, arguments) -> Output = cptr, Label, [caps], [words], |reply word| output;`
///
/// `by Trap` marks one that cannot go through the ring, and `[unsafe]` one that is unsafe.
macro_rules! invocations {
    ($(
        $(#[$doc:meta])*
        $([$safety:tt])? $name:ident / $twin:ident ($this:ident $(, $argument:ident: $type:ty)* $(,)?)
            $(by $way:ident)? $(-> $output:ty)? = $cptr:expr, $label:ident, $caps:expr, $words:expr $(, $decode:expr)?;
    )*) => {$(
        $(#[$doc])*
        #[inline]
        pub $($safety)? fn $name($this $(, $argument: $type)*) -> impl Future<Output = $crate::Result<invocations!(@output $($output)?)>> {
            invocations!(@run $($way)? invocations!(@request $cptr, $label, $caps, $words), invocations!(@decode $($decode)?))
        }

        #[doc = concat!("The blocking twin of [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        $(#[doc = concat!("\n# Safety\nIt is `", stringify!($safety), "` for the same reason.")])?
        #[inline]
        pub $($safety)? fn $twin($this $(, $argument: $type)*) -> $crate::Result<invocations!(@output $($output)?)> {
            invocations!(@request $cptr, $label, $caps, $words).trap().map(invocations!(@decode $($decode)?))
        }
    )*};
    (@request $cptr:expr, $label:ident, $caps:expr, $words:expr) => {
        $crate::syscall::Invocation { cptr: $cptr, label: rel4_sys::label::Label::$label, caps: $caps, words: $words }
    };
    (@run Trap $request:expr, $decode:expr) => { async move { $request.trap().map($decode) } };
    (@run $request:expr, $decode:expr) => { $crate::syscall::Single::new($request, $decode) };
    (@output) => { () };
    (@output $output:ty) => { $output };
    (@decode) => { drop };
    (@decode $decode:expr) => { $decode };
}
use invocations;

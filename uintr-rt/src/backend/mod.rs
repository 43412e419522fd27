//! What a backend provides, and the list of backends.
//!
//! A new one is a file here that implements [`Interface`], and an entry in [`Backend`],
//! [`Backend::ALL`] and `dispatch!`.
#![allow(unsafe_code)]

pub(crate) mod aia;
mod instructions;
pub(crate) mod notify;
pub(crate) mod uintc;

use crate::{Doorbell, Receiver, Sleep};

/// How a thread receives user interrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Through a guest interrupt file. Sending, delivery and sleep need no kernel entry.
    Aia,
    /// Through seL4 notifications, on any machine.
    Notify,
    /// Through the N extension and a UINTC. A send to a thread that runs, and its delivery, need no
    /// kernel entry. Sleeping and waking do.
    Uintc,
}

/// Evaluates an expression with `B` as the backend's [`Interface`]. It is a match and not a table of
/// functions, so that the event loop can inline it.
macro_rules! dispatch {
    ($backend:expr, $B:ident => $expression:expr) => {
        match $backend {
            $crate::Backend::Aia => {
                type $B = $crate::backend::aia::Aia;
                $expression
            }
            $crate::Backend::Notify => {
                type $B = $crate::backend::notify::Notify;
                $expression
            }
            $crate::Backend::Uintc => {
                type $B = $crate::backend::uintc::Uintc;
                $expression
            }
        }
    };
}
pub(crate) use dispatch;

/// One way to signal, deliver and wait for user interrupts.
pub(crate) trait Interface {
    /// The feature bits that the kernel must announce for it.
    const FEATURES: usize;
    /// See [`Backend::exports_doorbell`].
    const EXPORTS_DOORBELL: bool;
    /// See [`Backend::uses_sender_table`].
    const USES_SENDER_TABLE: bool;
    /// See [`Backend::routes_devices`].
    const ROUTES_DEVICES: bool;
    /// See [`Receiver::look_enters_kernel`].
    const LOOK_ENTERS_KERNEL: bool;

    /// Starts delivery to the calling thread.
    ///
    /// # Safety
    /// As for [`Receiver::attach`].
    unsafe fn attach(receiver: &Receiver);

    /// Stops delivery, so that no handler uses the receiver any more.
    fn detach();

    /// Makes the doorbell's vector pending, without blocking.
    ///
    /// # Safety
    /// If the backend exports doorbells, this one was [imported](Doorbell::import) for it.
    unsafe fn signal(doorbell: &Doorbell);

    /// See [`resume_after_lost_doorbell`](crate::resume_after_lost_doorbell).
    fn resume_after_lost_doorbell(pc: usize) -> Option<usize>;

    /// Records the pending vectors, whether or not a handler has run.
    fn claim(receiver: &Receiver);

    /// Records them after the handler has run, and lets it run again.
    fn claim_after_interrupt(receiver: &Receiver);

    /// See [`Receiver::sleep`].
    fn sleep(receiver: &Receiver, sleep: Sleep);
}

impl Backend {
    /// Every backend, with those that need the most of the machine first.
    pub(crate) const ALL: &[Self] = &[Self::Aia, Self::Uintc, Self::Notify];

    /// The one that a kernel with these [feature bits](rel4_sys::extension::Announcement::features)
    /// attaches threads to. It is `Notify` if the machine has no hardware for user interrupts.
    pub fn offered(features: usize) -> Self {
        let needs = |backend| dispatch!(backend, B => B::FEATURES);
        let mut all = Self::ALL.iter().copied();
        (all.find(|&backend| needs(backend) & !features == 0)).unwrap_or(Self::Notify)
    }

    /// The one whose discriminant this is, for passing a choice to another process.
    pub fn from_raw(raw: u8) -> Option<Self> {
        Self::ALL.iter().copied().find(|&own| own as u8 == raw)
    }

    /// Whether the kernel must attach a thread first, and the thread then has a frame that a sender maps
    /// and [imports](Doorbell::import). `UintrControlAttach` does both, unless the backend
    /// [uses a sender table](Self::uses_sender_table).
    #[inline]
    pub const fn exports_doorbell(self) -> bool {
        dispatch!(self, B => B::EXPORTS_DOORBELL)
    }

    /// Whether a thread is attached by `UintrControlAttachReceiver`, and [provides](Receiver::exporting) the
    /// frame itself. A doorbell then also needs [an entry](Doorbell::through) of the sender's table.
    #[inline]
    pub const fn uses_sender_table(self) -> bool {
        dispatch!(self, B => B::USES_SENDER_TABLE)
    }

    /// Whether `IrqHandlerRoute` can send a device's interrupt straight to the thread. If not, the
    /// device signals the thread's notification, and each interrupt must be acknowledged.
    #[inline]
    pub const fn routes_devices(self) -> bool {
        dispatch!(self, B => B::ROUTES_DEVICES)
    }
}

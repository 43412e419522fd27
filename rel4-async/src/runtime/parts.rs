//! The kernel objects of a runtime. The spawner makes them, so that it gets the errors.

use super::{Queue, context, vectors};
use crate::broker::link::Mailbox;
use crate::cap::{Frame, Notification, OWN_VSPACE, Rights, Tcb};
use crate::memory::{self, Mapping, Owned, PAGE_SIZE, Region, Slot};
use crate::syscall::Invocation;
use crate::thread::Info;
use crate::{Error, Resource, Result, boot};
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rel4_sys::label::Label;
use rel4_sys::syscall_buffer::frames;
use uintr_rt::{Backend, Doorbell};

pub struct Parts {
    pub(super) mailbox: Option<Mailbox>,
    pub(super) notification: Owned<Notification>,
    pub(super) buffer: Option<Mapping>,
    pub(super) bell: Arc<Bell>,
}

impl Parts {
    /// Equips a thread that has not started. It gets `Notify` if it cannot have `backend`.
    pub async fn new(thread: &Info, backend: Backend) -> Result<Self> {
        let notification = memory::allocate_for_sdk::<Notification>().await?;
        thread.tcb.tcb_bind_notification(*notification).await?;
        let buffer = if boot::machine().extensions {
            Some(register_buffer(thread.tcb).await?)
        } else {
            None
        };
        let page = if backend == Backend::Aia {
            attach(thread.tcb).await?
        } else {
            None
        };
        let badged = Slot::mint(*notification, Rights::WRITE, vectors::WAKE.bit()).await?;
        let bell = Arc::new(Bell {
            badged,
            page,
            core: thread.core,
            rung_from_afar: AtomicBool::new(false),
        });
        Ok(Self {
            mailbox: None,
            notification,
            buffer,
            bell,
        })
    }

    /// Makes the thread known to the broker.
    pub fn register(mut self) -> Result<Self> {
        let doorbell = self.bell.page.as_ref().map(|(slot, _)| slot.cptr());
        self.mailbox = Some(Mailbox::register(
            *self.notification,
            doorbell,
            self.bell.core,
        )?);
        Ok(self)
    }
}

async fn register_buffer(thread: Tcb) -> Result<Mapping> {
    let buffer = memory::map(Queue::LAYOUT.bytes()).await?;
    let words: [usize; 2 + frames(Queue::CAPACITY)] = core::array::from_fn(|index| match index {
        0 => Queue::CAPACITY,
        1 => vectors::ANSWERS.bit(),
        _ => buffer.frame(index - 2).0,
    });
    Invocation {
        cptr: thread.0,
        label: Label::TcbSetSyscallBuffer,
        caps: [],
        words,
    }
    .trap()?;
    Ok(buffer)
}

/// Gets the thread a guest file if one is free, and maps its doorbell.
async fn attach(thread: Tcb) -> Result<Option<(Slot, Region)>> {
    let Some(control) = boot::process().uintr_control else {
        return Ok(None);
    };
    let page = (Slot::new()?, Region::new(PAGE_SIZE, 0).await?);
    match control.uintr_attach(thread, page.0.path()).await {
        Err(Error::OutOf(Resource::GuestFiles)) => return Ok(None),
        attached => attached?,
    }
    Frame(page.0.cptr())
        .page_map(OWN_VSPACE, page.1.start(), Rights::READ_WRITE)
        .await?;
    Ok(Some(page))
}

/// What other threads of the process wake this one with. Wakers keep it, so it may outlive the thread.
pub struct Bell {
    badged: Slot,
    page: Option<(Slot, Region)>,
    core: usize,
    rung_from_afar: AtomicBool,
}

impl Bell {
    pub fn backend(&self) -> Backend {
        if self.page.is_some() {
            Backend::Aia
        } else {
            Backend::Notify
        }
    }

    pub fn ring(&self) {
        let from_afar = context()
            .thread
            .is_some_and(|thread| thread.core != self.core);
        self.rung_from_afar.store(from_afar, Relaxed);
        let doorbell = Doorbell::new(self.badged.cptr(), vectors::WAKE);
        match &self.page {
            // SAFETY: the region is the doorbell's for as long as `self` lives.
            Some((_, region)) if from_afar => unsafe { doorbell.with_page(region.start()) }.ring(),
            _ => doorbell.ring(),
        }
    }

    /// Whether the last ring came from another core, as a guess about the next.
    #[inline]
    pub fn rung_from_afar(&self) -> bool {
        self.rung_from_afar.load(Relaxed)
    }
}

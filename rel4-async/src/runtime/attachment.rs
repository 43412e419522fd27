//! What ties a thread to the hardware of a user-interrupt backend.
#![allow(unsafe_code)]

use crate::cap::{Frame, OWN_VSPACE, Rights, SenderTable, Tcb, UintrControl, UintrReceiver};
use crate::memory::{self, Mapping, Owned, PAGE_SIZE, Region, Slot, Typed};
use crate::{Error, KernelError, Resource, Result};

/// The doorbell of a thread's guest file, and where it is mapped.
pub struct File {
    pub frame: Typed<Frame>,
    pub region: Region,
}

impl File {
    /// `None` if the thread's core has no file left.
    pub async fn attach(control: UintrControl, thread: Tcb) -> Result<Option<Self>> {
        let (region, slot) = (Region::new(PAGE_SIZE, 0).await?, Slot::for_sdk()?);
        match control.uintr_attach(thread, slot.path()).await {
            Err(Error::OutOf(Resource::GuestFiles)) => return Ok(None),
            attached => attached?,
        }
        let frame = Typed::<Frame>::new(slot).ok_or(Error::Stale)?;
        (frame.page_map(OWN_VSPACE, region.start(), Rights::READ_WRITE)).await?;
        Ok(Some(Self { frame, region }))
    }
}

/// The objects of a thread that uses a UINTC. Dropping them detaches it.
pub struct Uintc {
    _receiver: Owned<UintrReceiver>,
    pub table: Owned<SenderTable>,
    /// Read-only, so that no sender can hide the thread's sleep from the others.
    pub frame: Typed<Frame>,
    /// Says whether the thread sleeps.
    pub page: Mapping,
}

impl Uintc {
    /// `None` if the controller has no receiver left.
    pub async fn attach(control: UintrControl, thread: Tcb) -> Result<Option<Self>> {
        let table = memory::allocate_for_sdk::<SenderTable>().await?;
        let receiver = memory::allocate_for_sdk::<UintrReceiver>().await?;
        match (control.uintr_attach_receiver(thread, *receiver, *table)).await {
            Err(Error::Kernel(KernelError::NotEnoughMemory { .. })) => return Ok(None),
            attached => attached?,
        }
        let page = memory::map(PAGE_SIZE).await?;
        // SAFETY: the handle is used for this one copy, while `page` lives. The copy cannot write.
        let frame = Typed::copy(unsafe { page.frames().get(0) }, Rights::READ).await?;
        Ok(Some(Self {
            _receiver: receiver,
            table,
            frame,
            page,
        }))
    }
}

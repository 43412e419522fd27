//! The driver's end of the protocol.

use super::device::Device;
use super::protocol::{Disk, Geometry, MAX_TRANSFER, SECTOR};
use crate::{Error, Result};
use alloc::rc::Rc;
use core::cell::RefCell;
use core::ops::Range;
use rel4::ipc::{Caller, SharedMapping, SharedMemory};
use rel4::sync::MutexGuard;
use rel4::time::{Duration, timeout};

/// How long `attach` waits to hear that the last user, which may just have died, is gone.
const TAKE_OVER: Duration = Duration::from_secs(5);

struct User {
    caller: Caller,
    window: SharedMapping,
    _turn: MutexGuard<'static, ()>,
}

pub struct Driver {
    device: &'static Device,
    user: RefCell<Option<Rc<User>>>,
}

impl Driver {
    pub fn new(device: &'static Device) -> Self {
        let user = RefCell::default();
        Self { device, user }
    }

    fn user(&self, caller: Caller) -> Result<Rc<User>> {
        let user = self.user.borrow().clone();
        user.filter(|user| user.caller == caller)
            .ok_or(Error::PermissionDenied)
    }
}

/// The device itself refuses what lies past the end of the disk.
fn check(offset: u64, part: &Range<usize>) -> Result<usize> {
    let length = part.len();
    let is_aligned = offset.is_multiple_of(SECTOR as u64) && length.is_multiple_of(SECTOR);
    match is_aligned && length <= MAX_TRANSFER {
        true => Ok(length),
        false => Err(Error::invalid(
            "a request is for whole sectors, of at most 64 KiB together",
        )),
    }
}

impl Disk for Driver {
    async fn geometry(&self) -> Geometry {
        self.device.geometry
    }

    async fn attach(&self, caller: Caller, window: SharedMemory) -> Result<()> {
        let turn = timeout(TAKE_OVER, self.device.in_use.lock()).await;
        let _turn = turn.map_err(|_| Error::invalid("another file server has the disk"))?;
        // A write of the last user must not land after the new one has read or written that block.
        self.device.drain().await;
        let window = window.map().await?;
        self.user.replace(Some(Rc::new(User {
            caller,
            window,
            _turn,
        })));
        Ok(())
    }

    async fn read(&self, caller: Caller, offset: u64, part: Range<usize>) -> Result<()> {
        let (user, length) = (self.user(caller)?, check(offset, &part)?);
        let mut request = self.device.request().await.read(offset, length).await?;
        Ok(user.window.write(part.start, request.data(length))?)
    }

    async fn write(&self, caller: Caller, offset: u64, part: Range<usize>) -> Result<()> {
        let (user, length) = (self.user(caller)?, check(offset, &part)?);
        let mut request = self.device.request().await;
        user.window.read(part.start, request.data(length))?;
        request.write(offset, length).await
    }

    async fn flush(&self, caller: Caller) -> Result<()> {
        self.user(caller)?;
        self.device.request().await.flush().await
    }

    async fn watch(&self) {
        core::future::pending().await
    }

    fn disconnected(&self, caller: Caller) {
        self.user.borrow_mut().take_if(|user| user.caller == caller);
    }
}

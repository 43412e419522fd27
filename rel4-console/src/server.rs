//! The root's thread that owns the device. It goes on while the root's other threads block.

use crate::SERVICE;
use crate::driver::{Driver, Port, READ_BYTES};
use crate::protocol::{Amount, Console, ConsoleServer, Ending, MAX_TAKE, Taken};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use rel4::sync::{Mutex, oneshot};
use rel4::{Error, Result, thread};
use rel4_sys::tool::input::{Reply, Request};

static IS_RUNNING: Mutex<bool> = Mutex::new(false);

/// Starts the thread, unless it runs already.
pub async fn start() -> Result<()> {
    if *IS_RUNNING.lock().await {
        return Ok(());
    }
    let (report, outcome) = oneshot::channel();
    // The thread decides, since this future may be dropped, and others may start one at the same time.
    let main = async move || match claim_device().await {
        Ok(Some(driver)) => {
            _ = report.send(Ok(()));
            // It logs its error.
            _ = ConsoleServer::serve(SERVICE, Server::new(driver)).await;
        }
        other => _ = report.send(other.map(drop)),
    };
    thread::Builder::new().name(SERVICE).spawn(main).await?;
    outcome.await.unwrap_or(Err(Error::Disconnected))
}

/// `None` if another thread has it.
async fn claim_device() -> Result<Option<Driver>> {
    let mut is_running = IS_RUNNING.lock().await;
    if *is_running {
        return Ok(None);
    }
    let driver = Driver::open(Port::input()).await?;
    *is_running = true;
    Ok(Some(driver))
}

/// Has the tool read its input once. If the future is dropped, the next call gets that reply.
async fn read(driver: &mut Driver) -> Result<Result<Vec<u8>, Ending>> {
    if !driver.is_asking() {
        let request = Request {
            command: Request::READ,
            argument: (READ_BYTES as u32).into(),
        };
        driver.ask(request, &[]).await?;
    }
    Ok(match driver.reply().await? {
        (Reply::END, _) => Err(Ending::End),
        (Reply::FAILED, _) => Err(Ending::Unreadable),
        (_, bytes) => Ok(bytes),
    })
}

struct Server {
    driver: Mutex<Driver>,
    /// The bytes of the tool's last read, and how many of them have been taken.
    bytes: RefCell<Vec<u8>>,
    taken: Cell<usize>,
    ending: Cell<Option<Ending>>,
}

impl Server {
    fn new(driver: Driver) -> Self {
        Self {
            driver: Mutex::new(driver),
            bytes: RefCell::default(),
            taken: Cell::new(0),
            ending: Cell::new(None),
        }
    }
}

impl Console for Server {
    async fn take(&self, amount: Amount) -> Taken {
        if let Some(ending) = self.ending.get() {
            return Taken::Ended(ending);
        }
        let bytes = self.bytes.borrow();
        let rest = &bytes[self.taken.get()..];
        let rest = &rest[..rest.len().min(MAX_TAKE)];
        let piece = match amount {
            Amount::Bytes(most) => rest.get(..most),
            Amount::Line => rest.split_inclusive(|&byte| byte == b'\n').next(),
        };
        let piece = piece.unwrap_or(rest);
        self.taken.update(|taken| taken + piece.len());
        Taken::Bytes(piece.into())
    }

    async fn wait(&self) -> Result<()> {
        let mut driver = self.driver.lock().await;
        if self.taken.get() == self.bytes.borrow().len() && self.ending.get().is_none() {
            match read(&mut driver).await? {
                Ok(bytes) => {
                    self.bytes.replace(bytes);
                    self.taken.set(0);
                }
                Err(ending) => self.ending.set(Some(ending)),
            }
        }
        Ok(())
    }
}

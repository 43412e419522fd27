//! A child's faults, as a stream for its parent.

use super::Fault;
use crate::cap::Endpoint;
use crate::loader::{Loaded, Pager};
use crate::sel4::{Message, Request, Server};
use crate::{Error, Result, memory};
use alloc::sync::Weak;
use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll};
use futures_util::stream::{self, BoxStream, FusedStream, Stream, StreamExt};

/// Closes the pager when it is dropped. It comes before a [`Request`] in a struct: the drop of that
/// makes the thread repeat its fault, which must then find no pager.
struct Closer(Weak<Pager>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|pager| pager.close());
    }
}

/// The faults of a child, from [`Prepared::faults`](super::Prepared::faults). The stream ends when
/// the child does. Once it is dropped, a fault ends the child.
///
/// An item is an error if this process has no slot to receive the fault. The fault then waits.
///
/// # Dropping the future of `next`
/// No fault is lost.
#[must_use = "dropping the stream makes a fault end the child"]
pub struct Faults {
    _closer: Closer,
    stream: stream::Fuse<BoxStream<'static, Result<PendingFault>>>,
}

impl Faults {
    pub(super) async fn new(child: &mut Loaded) -> Result<Self> {
        let endpoint = memory::allocate::<Endpoint>().await?;
        // With any other label, the kernel would leave the thread stopped for good.
        let server = Server::with_label(*endpoint, 0).await?;
        let pager = child.set_pager(endpoint)?;
        let faults = stream::unfold((server, pager.clone()), |(mut server, pager)| async {
            let next = receive(&mut server, &pager).await?;
            Some((next, (server, pager)))
        });
        Ok(Self {
            _closer: Closer(pager),
            stream: faults.boxed().fuse(),
        })
    }
}

async fn receive(server: &mut Server, pager: &Weak<Pager>) -> Option<Result<PendingFault>> {
    let mut message = Message::new();
    loop {
        match (server.recv(&mut message).await, message.fault()) {
            (Ok(request), Some(fault)) => {
                return Some(Ok(PendingFault {
                    closer: Closer(pager.clone()),
                    _request: request,
                    fault,
                }));
            }
            // The child can send any message.
            (Ok(_), None) => {}
            (Err(Error::Disconnected), _) => return None,
            (Err(error), _) => return Some(Err(error)),
        }
    }
}

impl Stream for Faults {
    type Item = Result<PendingFault>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.stream.poll_next_unpin(task)
    }
}

impl FusedStream for Faults {
    fn is_terminated(&self) -> bool {
        self.stream.is_terminated()
    }
}

/// A fault whose thread waits for the parent.
///
/// Dropping it without [`resume`](Self::resume) ends the stream. The thread then repeats the fault,
/// which ends the child with the usual report.
#[must_use = "dropping a fault ends the child; call `resume` after repairing it"]
pub struct PendingFault {
    closer: Closer,
    _request: Request,
    fault: Fault,
}

impl PendingFault {
    /// What happened. It is only the child's claim, since a child can send such a message itself.
    pub fn fault(&self) -> Fault {
        self.fault
    }

    /// Has the thread run the instruction again. It does nothing if the child has ended.
    pub fn resume(mut self) {
        self.closer.0 = Weak::new();
    }
}

impl fmt::Debug for PendingFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PendingFault").field(&self.fault).finish()
    }
}

//! Random starts of a sandbox's operations, with buffers that the actors can write.
#![allow(unsafe_code)]

use crate::rig::Request;
use crate::stress::actor::Port;
use crate::stress::awkward_word;
use crate::stress::ends::Ends;
use crate::stress::invocations::{find, on_operation};
use crate::stress::sandbox::{BUFFERS, DEPTH, ROOT, SLOTS, Sandbox, arena};
use fastrand::Rng;
use rel4::Result;
use rel4::cap::Frame;
use rel4::device::Mmio;
use rel4::memory::{self, Owned};
use rel4_sys::extension::operation::{Buffer, Status, TOKENS};
use rel4_sys::label::Label::{self, *};
use rel4_sys::object::CapKind;

/// Operations that share a buffer get in each other's way, which is wanted.
const COUNT: usize = Buffer::PER_PAGE;

/// The sandbox's frame at [`BUFFERS`], and how the operations in it have ended.
pub struct Buffers {
    page: Mmio,
    _frame: Owned<Frame>,
    pub ends: Ends,
}

impl Buffers {
    pub async fn new(sandbox: &Sandbox) -> Result<Self> {
        let frame = memory::allocate::<Frame>().await?;
        sandbox.put_buffers(*frame).await?;
        Ok(Self {
            page: Mmio::map(*frame).await?,
            _frame: frame,
            ends: Ends::default(),
        })
    }

    fn all(&self) -> &[Buffer; COUNT] {
        // SAFETY: they fit in the page, which stays mapped while `self` lives, and consist of atomics.
        unsafe { &*self.page.as_ptr().cast() }
    }

    /// Counts the ends so far, and allows new starts.
    pub fn take_ends(&self) {
        for buffer in self.all() {
            self.ends.add(buffer.status().unwrap_or(Status::Pending));
            buffer.set_status(Status::Pending);
        }
    }

    /// Writes a message, and returns the requests that bind an operation to it and then act on it.
    pub fn requests(&self, port: Port, rng: &mut Rng) -> [Request; 2] {
        const LABELS: [Label; 8] = [
            OperationCall,
            OperationCall,
            OperationCall,
            OperationSend,
            OperationRecv,
            OperationReply,
            OperationReplyRecv,
            OperationCancel,
        ];
        self.take_ends();
        let (label, index) = (LABELS[rng.usize(..LABELS.len())], rng.usize(..COUNT));
        let message = &self.all()[index].message;
        message.tag.set(rng.usize(..));
        (message.words[..8].iter()).for_each(|word| word.set(awkward_word(rng)));
        (message.caps_or_badges.iter()).for_each(|cap| cap.set(arena(rng.usize(..SLOTS))));
        message.receive_cnode.set(ROOT);
        message.receive_index.set(find(port, rng, CapKind::Null));
        message.receive_depth.set(DEPTH);
        let request = on_operation(port, rng, label);
        let words = [
            rng.usize(..TOKENS),
            awkward_word(rng),
            index * size_of::<Buffer>(),
        ];
        [
            Request::new(request.cptr, OperationBind, &[BUFFERS], &words),
            request,
        ]
    }
}

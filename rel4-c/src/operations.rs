//! The ring's operations: kernel objects that wait on an endpoint or a notification in its thread's place.
#![allow(unsafe_code)]

use crate::entry::{Entries, Entry, Work};
use crate::error::{Error, Result, require};
use crate::space::Space;
use crate::syscalls::BADGE;
use core::mem::offset_of;
use core::ptr;
use rel4_sys::PAGE_SIZE;
use rel4_sys::extension::operation::{Buffer, Completions, Status};
use rel4_sys::label::Label;
use rel4_sys::object::ObjectType;

/// The memory that an operation sends from and receives into. From `tag` on it is laid out as a
/// `seL4_IPCBuffer`. Leave it alone from the submission of an entry for it until that completes.
#[repr(C)]
pub struct Operation {
    /// The library's own.
    pub reserved: usize,
    /// After a receive, the sender's badge, and after a wait, the bits of the signal. After
    /// `REL4_ERROR_CANCELLED` it is 1 for a call that the server had received already, and otherwise 0.
    pub badge: usize,
    /// The word of a `seL4_MessageInfo_t`: see `rel4_tag`.
    pub tag: usize,
    /// The message.
    pub words: [usize; 120],
    /// Neither the kernel nor the library uses it.
    pub user_data: usize,
    /// Extra capabilities going out, badges of unwrapped ones coming in.
    pub caps_or_badges: [usize; 3],
    /// The CNode that receives a capability.
    pub receive_cnode: usize,
    /// The slot in that CNode.
    pub receive_index: usize,
    /// The depth of that slot.
    pub receive_depth: usize,
}

// C needs plain words where `Buffer` has atomics.
const _: () = {
    assert!(size_of::<Operation>() == size_of::<Buffer>());
    assert!(offset_of!(Operation, badge) == offset_of!(Buffer, badge));
    assert!(offset_of!(Operation, tag) == offset_of!(Buffer, message.tag));
    assert!(offset_of!(Operation, words) == offset_of!(Buffer, message.words));
    assert!(offset_of!(Operation, caps_or_badges) == offset_of!(Buffer, message.caps_or_badges));
    assert!(offset_of!(Operation, receive_cnode) == offset_of!(Buffer, message.receive_cnode));
};

/// An operation's position is also its token.
pub struct Operations {
    /// The entry that is using each.
    users: &'static mut [Option<&'static Entry>],
    first_cptr: usize,
    first_page: usize,
}

fn offset(position: usize) -> usize {
    position / Buffer::PER_PAGE * PAGE_SIZE + position % Buffer::PER_PAGE * size_of::<Buffer>()
}

impl Operations {
    /// The calling thread has its syscall buffer already.
    pub fn new(space: &mut Space, count: usize) -> Result<Self> {
        let users = space.table(count, |_| None)?;
        let pages = space.pages((count + 1).div_ceil(Buffer::PER_PAGE))?;
        let first_cptr = space.make(ObjectType::Operation, count)?;
        for position in 0..count {
            let (cptr, frame) = (
                first_cptr + position,
                pages.first_frame + position / Buffer::PER_PAGE,
            );
            let words = [position, BADGE, offset(position) % PAGE_SIZE];
            // SAFETY: the kernel writes only to this operation's buffer, which consists of atomics.
            unsafe { (space.kernel).invoke(cptr, Label::OperationBind, &[frame], &words) }?;
        }
        let first_page = pages.start.expose_provenance();
        Ok(Self {
            users,
            first_cptr,
            first_page,
        })
    }

    /// Past the last operation lies a spare buffer, which stands for every later position.
    pub fn get(&self, position: usize) -> *mut Operation {
        ptr::with_exposed_provenance_mut(self.first_page + offset(position.min(self.users.len())))
    }

    fn position(&self, address: usize) -> Result<usize> {
        let from_first = address.wrapping_sub(self.first_page);
        let position = from_first / PAGE_SIZE * Buffer::PER_PAGE
            + from_first % PAGE_SIZE / size_of::<Buffer>();
        let is_ours = position < self.users.len() && offset(position) == from_first;
        require(is_ours, Error::NoSuchOperation).map(|()| position)
    }

    fn buffer(&self, position: usize) -> &Buffer {
        // SAFETY: it lies in pages that stay mapped as long as the ring, and consists of atomics.
        unsafe { &*self.get(position).cast() }
    }

    /// Gives the operation at this address to `entry`, and returns its capability.
    pub fn start(&mut self, entry: &'static Entry, address: usize) -> Result<usize> {
        let position = self.position(address)?;
        require(self.users[position].is_none(), Error::Busy)?;
        self.users[position] = Some(entry);
        self.buffer(position).set_status(Status::Pending);
        Ok(self.first_cptr + position)
    }

    /// The capability of the operation that `entry` waits for, if it does.
    pub fn awaited_by(&self, entry: &Entry) -> Option<usize> {
        match entry.work.get() {
            Work::Operation {
                operation, label, ..
            } if label != Label::OperationReply => {
                Some(self.first_cptr + self.position(operation).ok()?)
            }
            _ => None,
        }
    }

    /// Completes the entry that is using the operation at this address.
    pub fn finish(&mut self, entries: &Entries, address: usize, result: Result) {
        if let Ok(position) = self.position(address) {
            self.finish_at(entries, position, result);
        }
    }

    fn finish_at(&mut self, entries: &Entries, position: usize, result: Result) {
        if let Some(entry) = self.users[position].take() {
            entries.complete(entry, result);
        }
    }

    /// Completes the entries whose operations have ended.
    pub fn poll(&mut self, entries: &Entries, ended: &Completions) {
        if ended.is_empty() {
            return;
        }
        ended.take(|position| {
            // The program may have bound operations of its own.
            if position >= self.users.len() {
                return;
            }
            let result = match self.buffer(position).status() {
                Some(Status::Pending) => return,
                Some(Status::Done) => Ok(()),
                Some(Status::Cancelled) => Err(Error::Cancelled),
                Some(Status::Interrupted) => Err(Error::Interrupted),
                Some(Status::Unanswered) => Err(Error::NoReplyRight),
                _ => Err(Error::Refused),
            };
            self.finish_at(entries, position, result);
        });
    }
}

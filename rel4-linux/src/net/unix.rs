//! Unix sockets. A sender puts its bytes straight into the receiver's queue.

use super::address::Address;
use super::in_flight::{self, Files};
use super::options::{Options, SEND_BUFFER};
use super::{Received, Socket};
use crate::abi::*;
use crate::base::budget;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use crate::file::{File, READABLE, Stream, WRITABLE, when};
use crate::fs::inode::Inode;
use crate::memory::buffers::Buffers;
use crate::streams::bytes::ByteQueue;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};
use linux_raw_sys::net::{SOCK_DGRAM, SOCK_STREAM};

const MAX_MESSAGES: usize = 512;
const MAX_BACKLOG: usize = 4096;

/// A process, its user and its group.
pub type Identity = [u32; 3];

struct Message {
    /// Of its bytes that are left. A stream's next bytes join the last message, unless either has files.
    length: usize,
    sender: Option<Rc<[u8]>>,
    files: Files,
}

#[derive(Clone)]
struct Peer {
    socket: Weak<Unix>,
    name: Option<Rc<[u8]>>,
    identity: Identity,
}

pub struct Unix {
    options: Options,
    identity: Identity,
    name: OnceCell<Rc<[u8]>>,
    /// Keeps the file of its name in memory, where that leads here.
    inode: OnceCell<Rc<Inode>>,
    peer: RefCell<Option<Peer>>,
    bytes: RefCell<ByteQueue>,
    messages: RefCell<VecDeque<Message>>,
    /// While it listens, how many connections may wait.
    backlog: Cell<Option<usize>>,
    connections: RefCell<VecDeque<Rc<Unix>>>,
    has_shut_reads: Cell<bool>,
    has_shut_writes: Cell<bool>,
    error: Cell<Option<Errno>>,
    queue: WaitQueue,
    /// The sockets that have found no room here.
    blocked: RefCell<Vec<Weak<Unix>>>,
    own: Weak<Unix>,
}

rel4::thread_local! {
    static ABSTRACT: RefCell<BTreeMap<Rc<[u8]>, Weak<Unix>>> = RefCell::default();
}

pub fn find_abstract(name: &[u8]) -> Option<Rc<Unix>> {
    ABSTRACT.with_borrow(|names| names.get(name)?.upgrade())
}

/// Closes the sockets that only hold each other.
pub fn close_unreachable() {
    let queued = |file: &File| {
        file.stream_as::<Unix>()
            .map_or_else(Vec::new, |socket| socket.queued_files())
    };
    for socket in in_flight::unreachable(queued)
        .iter()
        .filter_map(|file| file.stream_as::<Unix>())
    {
        drop((
            socket.messages.take(),
            socket.bytes.take(),
            socket.connections.take(),
        ));
    }
}

impl Unix {
    pub fn new(options: Options, identity: Identity) -> Rc<Self> {
        Rc::new_cyclic(|own| Self {
            options,
            identity,
            name: OnceCell::new(),
            inode: OnceCell::new(),
            peer: RefCell::default(),
            bytes: RefCell::default(),
            messages: RefCell::default(),
            backlog: Cell::new(None),
            connections: RefCell::default(),
            has_shut_reads: Cell::new(false),
            has_shut_writes: Cell::new(false),
            error: Cell::new(None),
            queue: WaitQueue::default(),
            blocked: RefCell::default(),
            own: own.clone(),
        })
    }

    fn queued_files(&self) -> Vec<Rc<File>> {
        let (messages, connections) = (self.messages.borrow(), self.connections.borrow());
        let own = messages
            .iter()
            .flat_map(|message| message.files.get().iter().cloned());
        own.chain(connections.iter().flat_map(|socket| socket.queued_files()))
            .collect()
    }

    fn has_connections(&self) -> bool {
        self.options.kind != SOCK_DGRAM
    }

    pub fn is_bound(&self) -> bool {
        self.name.get().is_some()
    }

    /// Takes an abstract name, or a path with the file that has been made for it.
    pub fn bind(self: &Rc<Self>, name: &[u8], inode: Option<Rc<Inode>>) -> Result<()> {
        ensure(inode.is_some() || find_abstract(name).is_none(), EADDRINUSE)?;
        let name = Rc::<[u8]>::from(name);
        self.name.set(name.clone()).map_err(|_| EINVAL)?;
        match inode {
            Some(inode) => self.inode.get_or_init(|| inode).attach(self),
            None => _ = ABSTRACT.with_borrow_mut(|names| names.insert(name, self.own.clone())),
        }
        Ok(())
    }

    pub fn listen(&self, backlog: usize) -> Result<()> {
        ensure(self.has_connections(), EOPNOTSUPP)?;
        ensure(self.is_bound() && self.peer.borrow().is_none(), EINVAL)?;
        self.backlog.set(Some(backlog.min(MAX_BACKLOG)));
        self.wake_blocked();
        Ok(())
    }

    fn point_at(&self, peer: &Self) {
        self.peer.replace(Some(Peer {
            socket: peer.own.clone(),
            name: peer.name.get().cloned(),
            identity: peer.identity,
        }));
    }

    pub fn pair_with(&self, other: &Self) {
        self.point_at(other);
        other.point_at(self);
    }

    pub fn disconnect(&self) -> Result<()> {
        ensure(!self.has_connections(), EINVAL)?;
        self.peer.take();
        Ok(())
    }

    pub fn connect(&self, target: &Weak<Self>) -> Result<()> {
        let target = target.upgrade().ok_or(ECONNREFUSED)?;
        ensure(target.options.kind == self.options.kind, EPROTOTYPE)?;
        if !self.has_connections() {
            self.point_at(&target);
            return Ok(());
        }
        ensure(self.peer.borrow().is_none(), EISCONN)?;
        ensure(!self.is_listening(), EINVAL)?;
        let backlog = target
            .backlog
            .get()
            .filter(|_| !target.has_shut_reads.get());
        if target.connections.borrow().len() > backlog.ok_or(ECONNREFUSED)? {
            return Err(target.block(self));
        }
        let accepted = Self::new(
            Options::new(self.options.family, self.options.kind),
            target.identity,
        );
        _ = target
            .name
            .get()
            .map(|name| accepted.name.set(name.clone()));
        self.pair_with(&accepted);
        target.connections.borrow_mut().push_back(accepted);
        target.queue.notify(READABLE);
        self.queue.notify(WRITABLE);
        Ok(())
    }

    pub fn peer_identity(&self) -> Option<Identity> {
        self.peer.borrow().as_ref().map(|peer| peer.identity)
    }

    #[inline]
    fn peer(&self) -> Option<Rc<Self>> {
        self.peer.borrow().as_ref()?.socket.upgrade()
    }

    /// Has `sender` notified when there is room here.
    fn block(&self, sender: &Self) -> Errno {
        let mut blocked = self.blocked.borrow_mut();
        blocked.retain(|other| other.strong_count() != 0 && !other.ptr_eq(&sender.own));
        blocked.push(sender.own.clone());
        EAGAIN
    }

    #[inline]
    fn wake_blocked(&self) {
        for sender in self.blocked.take().iter().filter_map(Weak::upgrade) {
            sender.queue.notify(WRITABLE);
        }
    }

    /// The bytes that `sender` may add. A message fits into an empty queue whatever its length.
    #[inline]
    fn room_for(&self, sender: &Self) -> usize {
        match self.messages.borrow().len() {
            0 if sender.options.kind != SOCK_STREAM => usize::MAX,
            MAX_MESSAGES.. => 0,
            4.. if !budget::has_heap(|| true) => 0,
            _ => self
                .bytes
                .borrow()
                .room(sender.options.number(SEND_BUFFER) as usize),
        }
    }

    /// Sends to `target`, or else to its peer. The files go with the first byte.
    pub fn send(
        &self,
        buffers: &mut Buffers,
        target: Option<&Weak<Self>>,
        files: &mut Files,
    ) -> Result<()> {
        ensure(target.is_some() || self.peer.borrow().is_some(), ENOTCONN)?;
        ensure(!self.has_shut_writes.get(), EPIPE)?;
        let gone = if self.has_connections() {
            EPIPE
        } else {
            ECONNREFUSED
        };
        let target = target
            .map_or_else(|| self.peer(), Weak::upgrade)
            .ok_or(gone)?;
        ensure(target.options.kind == self.options.kind, EPROTOTYPE)?;
        ensure(!target.has_shut_reads.get(), EPIPE)?;
        let (is_stream, room, before) = (
            self.options.kind == SOCK_STREAM,
            target.room_for(self),
            buffers.done(),
        );
        if !is_stream {
            ensure(
                buffers.left() <= self.options.number(SEND_BUFFER) as usize,
                EMSGSIZE,
            )?;
            ensure(
                target.peer().is_none_or(|only| core::ptr::eq(&*only, self)),
                EPERM,
            )?;
        } else if buffers.left() == 0 {
            return Ok(());
        }
        if room == 0 || (!is_stream && room < buffers.left()) {
            return Err(target.block(self));
        }
        let (mut bytes, mut messages) = (target.bytes.borrow_mut(), target.messages.borrow_mut());
        let outcome = match is_stream {
            true => bytes.push(buffers, room.min(buffers.left())),
            false => bytes.push_whole(buffers, buffers.left()),
        };
        let length = buffers.done() - before;
        match messages.back_mut() {
            _ if length == 0 && outcome.is_err() => return outcome,
            Some(last) if is_stream && last.files.get().is_empty() && files.get().is_empty() => {
                last.length += length
            }
            _ => messages.push_back(Message {
                length,
                sender: self.name.get().cloned(),
                files: core::mem::take(files),
            }),
        }
        target.queue.notify(READABLE);
        outcome
    }
}

impl Socket for Unix {
    fn options(&self) -> &Options {
        &self.options
    }

    fn receive(&self, buffers: &mut Buffers, peeks: bool) -> Result<Received> {
        let is_stream = self.options.kind == SOCK_STREAM;
        let (mut bytes, mut messages) = (self.bytes.borrow_mut(), self.messages.borrow_mut());
        let Some(message) = messages.front_mut() else {
            let unconnected = if is_stream { EINVAL } else { ENOTCONN };
            ensure(
                !self.has_connections() || self.peer.borrow().is_some(),
                unconnected,
            )?;
            self.error.take().map_or(Ok(()), Err)?;
            let is_over = self.has_shut_reads.get() || (is_stream && buffers.left() == 0);
            return ensure(is_over, EAGAIN).map(|()| Received::default());
        };
        let (count, outcome) = bytes.peek(buffers, message.length);
        let received = Received {
            sender: message
                .sender
                .as_deref()
                .map(|name| Address::Unix(name.into())),
            length: (!is_stream).then_some(message.length),
            files: message.files.get().into(),
        };
        if !peeks && (count != 0 || !is_stream) {
            let used = if is_stream { count } else { message.length };
            bytes.consume(used);
            message.length -= used;
            message.files = Files::default();
            messages.pop_front_if(|message| message.length == 0);
            self.wake_blocked();
        }
        outcome.map(|()| received)
    }

    fn own_address(&self) -> Address {
        Address::Unix(self.name.get().map_or_else(Vec::new, |name| name.to_vec()))
    }

    fn peer_address(&self) -> Result<Address> {
        let name = self.peer.borrow().as_ref().ok_or(ENOTCONN)?.name.clone();
        Ok(self.peer().map_or(
            Address::Unix(name.as_deref().unwrap_or_default().into()),
            |peer| peer.own_address(),
        ))
    }

    fn shut_down(&self, reads: bool, writes: bool) -> Result<()> {
        let shut = |socket: &Self, reads: bool, writes: bool| {
            socket.has_shut_reads.update(|shut| shut || reads);
            socket.has_shut_writes.update(|shut| shut || writes);
            socket.queue.notify(ALL_EVENTS);
            socket.wake_blocked();
        };
        shut(self, reads, writes);
        (self.peer().filter(|_| self.has_connections())).inspect(|peer| shut(peer, writes, reads));
        Ok(())
    }

    fn is_listening(&self) -> bool {
        self.backlog.get().is_some()
    }

    fn accept(&self) -> Result<Rc<dyn Socket>> {
        ensure(self.has_connections(), EOPNOTSUPP)?;
        ensure(self.is_listening() && !self.has_shut_reads.get(), EINVAL)?;
        let socket = self.connections.borrow_mut().pop_front().ok_or(EAGAIN)?;
        self.wake_blocked();
        Ok(socket)
    }

    fn take_error(&self) -> Option<Errno> {
        self.error.take()
    }
}

impl Stream for Unix {
    fn read(&self, buffers: &mut Buffers) -> Result<()> {
        self.receive(buffers, false).map(drop)
    }

    fn write(&self, buffers: &mut Buffers) -> Result<()> {
        self.send(buffers, None, &mut Files::default())
    }

    fn poll(&self) -> u32 {
        let (shut_reads, shut_writes) = (self.has_shut_reads.get(), self.has_shut_writes.get());
        let has_input = !self.messages.borrow().is_empty() || !self.connections.borrow().is_empty();
        let full = self
            .peer()
            .filter(|peer| !shut_writes && peer.room_for(self) < PAGE_SIZE);
        let is_unconnected =
            self.has_connections() && !self.is_listening() && self.peer.borrow().is_none();
        when(has_input, READABLE)
            | when(shut_reads, READABLE | POLLRDHUP)
            | when(
                !self.is_listening() && full.map(|peer| peer.block(self)).is_none(),
                WRITABLE,
            )
            | when(is_unconnected || (shut_reads && shut_writes), POLLHUP)
            | when(self.error.get().is_some(), POLLERR)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }

    fn unread(&self) -> Result {
        ensure(!self.is_listening(), EINVAL)?;
        Ok(match self.has_connections() {
            true => self.bytes.borrow().len(),
            false => self
                .messages
                .borrow()
                .front()
                .map_or(0, |message| message.length),
        })
    }

    fn time_limit(&self, is_write: bool) -> Option<u64> {
        self.options.time_limit(is_write)
    }

    fn name(&self) -> &'static str {
        "socket"
    }
}

impl Drop for Unix {
    fn drop(&mut self) {
        if let Some(peer) = self
            .peer()
            .filter(|_| self.has_connections() && self.bytes.borrow().len() != 0)
        {
            peer.error.set(Some(ECONNRESET));
        }
        _ = self.shut_down(true, true);
        if let Some(name) = self.name.get() {
            // A connection has its listener's name.
            ABSTRACT.with_borrow_mut(|names| {
                (names.get(name).is_some_and(|owner| owner.ptr_eq(&self.own)))
                    .then(|| names.remove(name))
            });
        }
    }
}

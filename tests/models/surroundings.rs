//! What the modelled files use from the rest of the SDK: a channel over loom's memory, and buffers
//! that only count themselves. No capability travels here.

use crate::calls::{Calls, Record};
use crate::wire::ENTRY_WORDS;
use crate::{Message, memory};
use rel4_sys::ring::{Consumer, Corrupt, Producer};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, PartialEq)]
pub enum Error {
    Disconnected,
    InvalidInput(&'static str),
    OutOf(Resource),
    Unanswered,
}

#[derive(Debug, PartialEq)]
pub enum Resource {
    Slots,
}

pub fn check_size(size: usize, limit: usize) -> Result<()> {
    (size <= limit)
        .then_some(())
        .ok_or(Error::InvalidInput("size"))
}

pub fn note_wait(_: &&str) {}

#[derive(Debug)]
pub enum Slot {}

impl Slot {
    pub fn new() -> Result<Self> {
        Err(Error::OutOf(Resource::Slots))
    }

    pub fn path(&self) -> &Self {
        self
    }

    pub unsafe fn cnode_delete_blocking(&self) -> Result<()> {
        match *self {}
    }

    pub unsafe fn cnode_move_blocking(&self, _: &Self) -> Result<()> {
        match *self {}
    }
}

/// A share in its channel's [`buffers`](Channel::buffers).
#[derive(Debug)]
pub struct Buffer(pub Rc<Cell<usize>>);

impl Buffer {
    pub fn receive(channel: &Rc<Channel>, _: usize) -> Result<Self, Corrupt> {
        channel.buffers.update(|received| received + 1);
        Ok(Self(channel.buffers.clone()))
    }

    pub fn belongs_to(&self, channel: &Channel) -> bool {
        Rc::ptr_eq(&self.0, &channel.buffers)
    }

    pub fn send(self) -> usize {
        0
    }
}

pub struct Channel {
    pub outgoing: Producer<'static, ENTRY_WORDS>,
    pub incoming: Consumer<'static, ENTRY_WORDS>,
    pub calls: Calls,
    pub closed: Cell<bool>,
    /// How many buffers were received. Each that is alive holds a reference.
    pub buffers: Rc<Cell<usize>>,
}

impl Channel {
    pub fn calls(&self) -> &Calls {
        &self.calls
    }

    pub fn request(&self, flags: usize, message: &mut Message) -> Result<&Record> {
        let record = self.calls.take();
        self.write(record.token(), flags, message)?;
        Ok(record)
    }

    pub fn transit_slot(&self, _: bool, _: usize) -> &memory::Slot {
        unreachable!("there is no capability to move")
    }
}

pub struct Client {
    pub channel: RefCell<Rc<Channel>>,
}

impl Client {
    pub fn channel(&self) -> Rc<Channel> {
        self.channel.borrow().clone()
    }
}

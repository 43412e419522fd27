//! The names that servers listen under.

use super::accounts::Item;
use super::{Broker, Reply};
use crate::channel::Options;
use crate::protocol::{Id, MAX_NAME, Refusal};

#[derive(Clone, Copy)]
pub struct Listener {
    pub id: Id,
    pub process: u64,
    pub thread: Id,
    pub options: Options,
}

impl Broker {
    pub(super) fn listen(
        &mut self,
        process: u64,
        thread: Id,
        name: &str,
        options: Options,
    ) -> Reply<Id> {
        self.thread(process, thread)?;
        options.check()?;
        if name.len() > MAX_NAME
            || !self.processes[&process].may(|permissions| &permissions.serves, name)
        {
            return Err(Refusal::Denied);
        }
        if self.listener(name).is_some() {
            return Err(Refusal::NameInUse);
        }
        // The thread may have given up one of its own names.
        self.read_page(thread);
        self.accounts.check(process, Item::Name)?;
        self.accounts.charge(process, Item::Name);
        let id = self.new_id();
        let listener = Listener {
            id,
            process,
            thread,
            options,
        };
        self.listeners.insert(name.into(), listener);
        (self.threads.values_mut()).for_each(|thread| thread.note_listener());
        Ok(id)
    }

    /// The server of this name, unless its page says that it has stopped.
    pub(super) fn listener(&mut self, name: &str) -> Option<Listener> {
        self.read_page(self.listeners.get(name)?.thread);
        self.listeners.get(name).copied()
    }

    pub(super) fn unlisten(&mut self, process: u64, id: Id) {
        let is_it = |listener: &Listener| (listener.id, listener.process) == (id, process);
        if let Some(&listener) = self.listeners.values().find(|listener| is_it(listener)) {
            self.close_channels_of(listener);
            self.remove_listeners(is_it);
        }
    }

    pub(super) fn remove_listeners(&mut self, which: impl Fn(&Listener) -> bool) {
        for (_, listener) in self.listeners.extract_if(.., |_, listener| which(listener)) {
            self.accounts.refund(listener.process, Item::Name);
        }
    }
}

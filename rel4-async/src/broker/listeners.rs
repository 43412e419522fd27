//! The names that servers listen under.

use super::accounts::Item;
use super::handles::Permit;
use super::{Broker, Reply};
use crate::channel::{Options, Settings};
use crate::protocol::handle::{generated_name, is_generated};
use crate::protocol::{Event, Id, MAX_NAME, Refusal};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;

#[derive(Clone)]
pub struct Listener {
    pub id: Id,
    pub process: u64,
    pub thread: Id,
    pub options: Options,
    /// For one without a name of its own, which is told when this is gone.
    pub permit: Option<Weak<Permit>>,
}

impl Listener {
    fn charge(&self) -> Item {
        match self.permit {
            Some(_) => Item::Handle { slots: 0 },
            None => Item::Name,
        }
    }
}

fn check(options: Options) -> Reply<()> {
    Settings::of(options).check().map_err(|_| Refusal::Invalid)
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
        check(options)?;
        if name.len() > MAX_NAME
            || is_generated(name)
            || !self.processes[&process].may(|permissions| &permissions.serves, name)
        {
            return Err(Refusal::Denied);
        }
        match self.listener(name).map(|other| other.options) {
            Some(theirs)
                if !(Settings::of(theirs).is_shared && Settings::of(options).is_shared) =>
            {
                return Err(Refusal::NameInUse);
            }
            Some(theirs) if theirs != options => return Err(Refusal::VersionMismatch),
            _ => {}
        }
        // The thread may have given up one of its own names.
        self.read_page(thread);
        let id = self.new_id();
        self.add_listener(
            name,
            Listener {
                id,
                process,
                thread,
                options,
                permit: None,
            },
        )?;
        (self.threads.values_mut()).for_each(|thread| thread.note_listener());
        Ok(id)
    }

    /// A listener that only the holders of the permit can reach.
    pub(super) fn listen_unnamed(
        &mut self,
        process: u64,
        thread: Id,
        options: Options,
    ) -> Reply<(Id, Rc<Permit>)> {
        self.thread(process, thread)?;
        check(options)?;
        let id = self.new_id();
        let own = Rc::new(Permit(generated_name(id)));
        let permit = Some(Rc::downgrade(&own));
        self.add_listener(
            &own.0,
            Listener {
                id,
                process,
                thread,
                options,
                permit,
            },
        )?;
        Ok((id, own))
    }

    fn add_listener(&mut self, name: &str, listener: Listener) -> Reply<()> {
        self.accounts.check(listener.process, listener.charge())?;
        self.accounts.charge(listener.process, listener.charge());
        self.listeners
            .entry(name.into())
            .or_default()
            .push(listener);
        Ok(())
    }

    /// Of the servers of this name, the one with the fewest clients. It leaves out any whose page says
    /// that it has stopped.
    pub(super) fn listener(&mut self, name: &str) -> Option<Listener> {
        for thread in Vec::from_iter(
            self.listeners
                .get(name)?
                .iter()
                .map(|listener| listener.thread),
        ) {
            self.read_page(thread);
        }
        match &self.listeners.get(name)?[..] {
            [only] => Some(only.clone()),
            all => all
                .iter()
                .min_by_key(|listener| self.open_channels_of(listener).count())
                .cloned(),
        }
    }

    /// Tells a listener without a name of its own that its permit is gone.
    pub(super) fn note_unused(&mut self, name: &str) {
        if let Some([listener]) = self.listeners.get(name).map(Vec::as_slice)
            && listener
                .permit
                .as_ref()
                .is_some_and(|permit| permit.strong_count() == 0)
            && let Some(thread) = self.threads.get_mut(&listener.thread)
        {
            let event = Event::Unused {
                listener: listener.id,
            };
            // A holder of a permit by name can make more, and drop them.
            thread.forget_events(|other| other == event);
            thread.tell(event);
        }
    }

    pub(super) fn unlisten(&mut self, process: u64, id: Id) {
        let is_it = |listener: &Listener| (listener.id, listener.process) == (id, process);
        if let Some(listener) = self
            .listeners
            .values()
            .flatten()
            .find(|listener| is_it(listener))
            .cloned()
        {
            self.close_channels_of(&listener);
            self.remove_listeners(is_it);
            if let Some(thread) = self.threads.get_mut(&listener.thread) {
                thread.forget_events(|event| event == Event::Unused { listener: id });
            }
        }
    }

    pub(super) fn remove_listeners(&mut self, which: impl Fn(&Listener) -> bool) {
        self.listeners.retain(|_, listeners| {
            for listener in listeners.extract_if(.., |listener| which(listener)) {
                self.accounts.refund(listener.process, listener.charge());
            }
            !listeners.is_empty()
        });
    }
}

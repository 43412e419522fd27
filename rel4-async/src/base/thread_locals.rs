//! The values of one thread's `thread_local!` keys.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::any::Any;
use core::cell::{Cell, RefCell};
use core::mem;

#[derive(Clone, Default)]
pub enum Value {
    #[default]
    Unused,
    /// Counted, so that a key can lend it out while other keys are added.
    Live(Rc<dyn Any>),
    Destroyed,
}

/// No borrow of the lists lasts while a program's code runs.
#[derive(Default)]
pub struct ThreadLocals {
    /// By the number of the key.
    values: RefCell<Vec<Value>>,
    /// The numbers of the live values, oldest first.
    live: RefCell<Vec<usize>>,
    /// From then on nothing would drop a new value in time, so there is none.
    is_closed: Cell<bool>,
}

impl ThreadLocals {
    #[inline]
    pub fn get(&self, key: usize) -> Value {
        match self.values.borrow().get(key) {
            Some(value) => value.clone(),
            None if self.is_closed.get() => Value::Destroyed,
            None => Value::Unused,
        }
    }

    /// Gives an unused key its value. If the key's initialiser has already done so, that value goes.
    pub fn insert(&self, key: usize, value: Rc<dyn Any>) {
        #[cfg(not(target_os = "none"))]
        destroy_with_host_thread();
        if let Value::Unused = self.replace(key, Value::Live(value)) {
            self.live.borrow_mut().push(key);
        }
    }

    /// Drops the values, newest first, with those that their destructors add. A key has a value only
    /// once, so this ends.
    #[inline(never)]
    pub fn destroy(&self) {
        let newest = || self.live.borrow_mut().pop();
        while let Some(key) = newest() {
            drop(self.replace(key, Value::Destroyed));
        }
        self.is_closed.set(true);
        drop((self.values.take(), self.live.take()));
    }

    fn replace(&self, key: usize, value: Value) -> Value {
        let mut values = self.values.borrow_mut();
        if values.len() <= key {
            values.resize(key + 1, Value::Unused);
        }
        mem::replace(&mut values[key], value)
    }
}

#[cfg(not(target_os = "none"))]
fn destroy_with_host_thread() {
    std::thread_local! {
        static AT_EXIT: super::OnDrop<fn()> = super::OnDrop(|| super::context().thread_locals.destroy());
    }
    // It fails only while it is being dropped, and then `destroy` takes the new value too.
    _ = AT_EXIT.try_with(|_| ());
}

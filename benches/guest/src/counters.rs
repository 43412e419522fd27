//! The typed service of the IPC benchmark. It has six methods, so that its dispatch is of a usual size.

use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;

#[rel4::service]
pub trait Counters {
    /// The one that is measured.
    async fn increment(&self, number: u64) -> u64;
    async fn create(&self, name: String) -> usize;
    async fn add(&self, counter: usize, amount: u64) -> Option<u64>;
    async fn find(&self, name: &str) -> Option<usize>;
    async fn list(&self) -> Vec<(String, u64)>;
    async fn clear(&self);
}

#[derive(Default)]
pub struct Table(RefCell<Vec<(String, u64)>>);

impl Counters for Table {
    async fn increment(&self, number: u64) -> u64 {
        number + 1
    }

    async fn create(&self, name: String) -> usize {
        let mut counters = self.0.borrow_mut();
        counters.push((name, 0));
        counters.len() - 1
    }

    async fn add(&self, counter: usize, amount: u64) -> Option<u64> {
        let mut counters = self.0.borrow_mut();
        let (_, value) = counters.get_mut(counter)?;
        *value = value.checked_add(amount)?;
        Some(*value)
    }

    async fn find(&self, name: &str) -> Option<usize> {
        self.0.borrow().iter().position(|(own, _)| own == name)
    }

    async fn list(&self) -> Vec<(String, u64)> {
        self.0.borrow().clone()
    }

    async fn clear(&self) {
        self.0.borrow_mut().clear();
    }
}

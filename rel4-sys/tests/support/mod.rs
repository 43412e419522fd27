//! Memory for a ring, and messages that show whether they arrived whole.

use rel4_sys::extension::ring::{Control, Ring, Word};

pub struct Memory {
    pub control: Control,
    pub entries: Vec<[Word; 2]>,
}

impl Memory {
    pub fn new(capacity: usize) -> Self {
        Self {
            control: Control::default(),
            entries: (0..capacity).map(|_| Default::default()).collect(),
        }
    }

    pub fn ring(&self) -> Ring<'_, 2> {
        Ring::new(&self.control, &self.entries)
    }
}

/// Stores a value and its checksum. Zeroed memory is not a valid message.
pub fn write(entry: &[Word; 2], value: usize) {
    entry[0].set(value);
    entry[1].set(!value);
}

pub fn read(entry: &[Word; 2]) -> usize {
    let value = entry[0].get();
    assert_eq!(entry[1].get(), !value, "a stale or torn entry");
    value
}

//! How much room the data takes.

use super::{Edit, StreamId};
use core::ops::{AddAssign, SubAssign};

/// An upper estimate, which depends on the data alone and not on its history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// Bytes of the heap.
    pub memory: usize,
    /// Bytes of a compacted log.
    pub disk: usize,
}

impl Size {
    /// What a collection takes beside its elements: its first nodes.
    pub(super) const COLLECTION: Self = Self {
        memory: 640,
        disk: 0,
    };

    /// That of a key or an element with so many bytes.
    pub(super) fn of_item(bytes: usize) -> Self {
        Self {
            memory: bytes + 160,
            disk: bytes + 16,
        }
    }

    /// That of the element which an edit puts in, if any.
    pub(super) fn of_edit(edit: &Edit) -> Self {
        match edit {
            Edit::String(item)
            | Edit::Push(_, item)
            | Edit::Member(item, true)
            | Edit::Score(item, Some(_)) => Self::of_item(item.len()),
            Edit::Field(name, Some(value)) => Self::of_item(name.len() + value.len()),
            Edit::Append(field) => {
                Self::of_item(size_of::<StreamId>() + field.name.len() + field.value.len())
            }
            _ => Self::default(),
        }
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.memory += other.memory;
        self.disk += other.disk;
    }
}

impl SubAssign for Size {
    fn sub_assign(&mut self, other: Self) {
        self.memory -= other.memory;
        self.disk -= other.disk;
    }
}

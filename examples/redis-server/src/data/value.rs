//! The six types of value.

use super::{Edit, End, Set, Size, SortedSet, Stream};
use crate::{Bytes, Error, Result};
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use core::iter;

/// What a key holds.
#[derive(Debug, PartialEq)]
#[expect(missing_docs, reason = "these are Redis's types")]
pub enum Value {
    String(Bytes),
    List(VecDeque<Bytes>),
    Set(Set),
    Hash(BTreeMap<Bytes, Bytes>),
    SortedSet(Box<SortedSet>),
    Stream(Box<Stream>),
}

impl Value {
    /// The empty collection that this edit is for.
    pub(super) fn empty_for(edit: &Edit) -> Result<Self> {
        match edit {
            Edit::Push(..) => Ok(Self::List(VecDeque::new())),
            Edit::Member(..) => Ok(Self::Set(Set::default())),
            Edit::Field(..) => Ok(Self::Hash(BTreeMap::new())),
            Edit::Score(..) => Ok(Self::SortedSet(Box::default())),
            Edit::Append(_) => Ok(Self::Stream(Box::default())),
            _ => Err(Error::WrongType),
        }
    }

    /// Changes one element of a collection, and returns the edit that changes it back.
    pub(super) fn edit(&mut self, edit: Edit) -> Result<Edit> {
        Ok(match (self, edit) {
            (Self::List(list), Edit::Push(end, element)) => {
                list.try_reserve(1)?;
                match end {
                    End::Left => list.push_front(element),
                    End::Right => list.push_back(element),
                }
                Edit::Pop(end)
            }
            (Self::List(list), Edit::Pop(end)) => {
                let element = match end {
                    End::Left => list.pop_front(),
                    End::Right => list.pop_back(),
                };
                if list.len() < list.capacity() / 4 {
                    list.shrink_to(list.capacity() / 2);
                }
                Edit::Push(end, element.expect("no list is empty"))
            }
            (Self::Set(set), Edit::Member(member, is_present)) => {
                let was_present = set.set(&member, is_present);
                Edit::Member(member, was_present)
            }
            (Self::Hash(hash), Edit::Field(name, value)) => {
                let old = match value {
                    Some(value) => hash.insert(name.clone(), value),
                    None => hash.remove(&name),
                };
                Edit::Field(name, old)
            }
            (Self::SortedSet(set), Edit::Score(member, score)) => {
                let old = set.set(&member, score);
                Edit::Score(member, old)
            }
            (Self::Stream(stream), Edit::Append(field)) => {
                stream.push(field)?;
                Edit::UndoAppend
            }
            (Self::Stream(stream), Edit::UndoAppend) => {
                Edit::Append(stream.pop().expect("no stream is empty"))
            }
            _ => return Err(Error::WrongType),
        })
    }

    /// The edits that make it from nothing.
    pub(super) fn edits(&self) -> Box<dyn Iterator<Item = Edit> + '_> {
        match self {
            Self::String(bytes) => Box::new(iter::once(Edit::String(bytes.clone()))),
            Self::List(list) => Box::new(list.iter().map(|it| Edit::Push(End::Right, it.clone()))),
            Self::Set(set) => Box::new(set.iter().map(|it| Edit::Member(it.clone(), true))),
            Self::Hash(hash) => Box::new(
                (hash.iter()).map(|(name, value)| Edit::Field(name.clone(), Some(value.clone()))),
            ),
            Self::SortedSet(set) => Box::new(
                (set.iter()).map(|(member, score)| Edit::Score(member.clone(), Some(score))),
            ),
            Self::Stream(stream) => Box::new(stream.fields().iter().cloned().map(Edit::Append)),
        }
    }

    pub(super) fn size(&self) -> Size {
        if let Self::String(bytes) = self {
            return Size::of_item(bytes.len());
        }
        let mut size = Size::COLLECTION;
        self.edits().for_each(|edit| size += Size::of_edit(&edit));
        size
    }

    /// Whether it is a collection that has lost its last element.
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::String(_) => false,
            Self::List(list) => list.is_empty(),
            Self::Set(set) => set.iter().len() == 0,
            Self::Hash(hash) => hash.is_empty(),
            Self::SortedSet(set) => set.iter().len() == 0,
            Self::Stream(stream) => stream.entries() == 0,
        }
    }

    /// What `TYPE` calls it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::String(_) => "string",
            Self::List(_) => "list",
            Self::Set(_) => "set",
            Self::Hash(_) => "hash",
            Self::SortedSet(_) => "zset",
            Self::Stream(_) => "stream",
        }
    }

    pub(crate) fn string(&self) -> Option<&Bytes> {
        match self {
            Self::String(string) => Some(string),
            _ => None,
        }
    }

    pub(crate) fn list(&self) -> Option<&VecDeque<Bytes>> {
        match self {
            Self::List(list) => Some(list),
            _ => None,
        }
    }

    pub(crate) fn set(&self) -> Option<&Set> {
        match self {
            Self::Set(set) => Some(set),
            _ => None,
        }
    }

    pub(crate) fn hash(&self) -> Option<&BTreeMap<Bytes, Bytes>> {
        match self {
            Self::Hash(hash) => Some(hash),
            _ => None,
        }
    }

    pub(crate) fn sorted_set(&self) -> Option<&SortedSet> {
        match self {
            Self::SortedSet(sorted_set) => Some(sorted_set),
            _ => None,
        }
    }

    pub(crate) fn stream(&self) -> Option<&Stream> {
        match self {
            Self::Stream(stream) => Some(stream),
            _ => None,
        }
    }
}

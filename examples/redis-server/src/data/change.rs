//! What a command does to the keyspace. A change needs no clock and no random number to be repeated.

use super::{StreamField, Time};
use crate::Bytes;

/// One step from a keyspace to the next.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Removes every key.
    Clear,
    /// Changes this key.
    Edit(Bytes, Edit),
}

/// A change to one key. A collection is made by its first element, and removed with its last.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    /// Removes the key.
    Delete,
    /// Sets or removes the time at which the key expires.
    Expiry(Option<Time>),
    /// Replaces a value of any type with a string. The expiry stays.
    String(Bytes),
    /// Adds an element to a list.
    Push(End, Bytes),
    /// Removes an element of a list.
    Pop(End),
    /// Says whether a set has this member.
    Member(Bytes, bool),
    /// Sets or removes a field of a hash.
    Field(Bytes, Option<Bytes>),
    /// Sets the score of a sorted set's member, or removes the member.
    Score(Bytes, Option<f64>),
    /// Adds a field at the end of a stream.
    Append(StreamField),
    /// Takes an `Append` back. No command does that, so the log has no operation for it.
    UndoAppend,
}

/// An end of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// That of index 0.
    Left,
    /// That of index -1.
    Right,
}

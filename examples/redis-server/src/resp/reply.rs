//! Replies, and their encoding in parts of bounded size.

use crate::{Bytes, Error, Result, heap};
use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::vec::{self, Vec};

/// The answer to one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A word, such as `OK`.
    Status(&'static str),
    /// A refusal. It is boxed to keep the elements of a long array small.
    Error(Box<Error>),
    /// A number.
    Integer(i64),
    /// Any bytes.
    Bulk(Bytes),
    /// No value, where one would be a bulk string.
    Nil,
    /// A sequence.
    Array(Vec<Reply>),
    /// No value, where one would be an array.
    NilArray,
}

impl Reply {
    /// The usual reply of a command that has no result.
    pub const OK: Self = Self::Status("OK");
    /// An array of nothing.
    pub const EMPTY: Self = Self::Array(Vec::new());

    /// A bulk string of this text.
    pub fn text(text: &str) -> Self {
        Self::Bulk(text.as_bytes().into())
    }

    /// A bulk string that may be too long for the memory.
    pub fn copy(bytes: &[u8]) -> Result<Self> {
        heap::copy(bytes).map(Self::Bulk)
    }

    /// An array that may be too long for the memory.
    pub fn array(items: impl IntoIterator<Item: Into<Self>>) -> Result<Self> {
        heap::collect(items.into_iter().map(Into::into)).map(Self::Array)
    }

    /// How many replies it holds, at any depth.
    pub fn elements(&self) -> usize {
        match self {
            Self::Array(items) => items.iter().map(|item| 1 + item.elements()).sum(),
            _ => 0,
        }
    }
}

impl From<usize> for Reply {
    fn from(count: usize) -> Self {
        Self::Integer(count as i64)
    }
}

impl From<bool> for Reply {
    fn from(is_so: bool) -> Self {
        Self::Integer(is_so.into())
    }
}

impl From<&Bytes> for Reply {
    fn from(bytes: &Bytes) -> Self {
        Self::Bulk(bytes.clone())
    }
}

impl<T: Into<Self>> From<Option<T>> for Reply {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, Into::into)
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self::Error(Box::new(error))
    }
}

/// Yields the bytes of some replies, a part at a time. So a large reply is never in memory as a whole.
pub struct Encoder {
    /// What is left of the replies, and of each array that has begun.
    levels: Vec<vec::IntoIter<Reply>>,
    /// A bulk string that has begun, and how much of it is done.
    bulk: Option<(Bytes, usize)>,
}

impl Encoder {
    /// A part ends soon after this many bytes.
    pub const PART: usize = 32 << 10;

    /// For these replies, in order.
    pub fn new(replies: Vec<Reply>) -> Self {
        Self {
            levels: alloc::vec![replies.into_iter()],
            bulk: None,
        }
    }

    /// Whether the last part has been taken.
    pub fn is_done(&self) -> bool {
        self.bulk.is_none() && self.levels.iter().all(|level| level.len() == 0)
    }

    fn begin(&mut self, reply: Reply, part: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        let mut line = |kind: u8, text: &str| {
            part.push(kind);
            part.extend_from_slice(text.as_bytes());
            part.extend_from_slice(b"\r\n");
        };
        match reply {
            Reply::Status(word) => line(b'+', word),
            // An error can quote what the client sent.
            Reply::Error(error) => line(b'-', &error.to_string().replace(['\r', '\n'], " ")),
            Reply::Integer(number) => line(b':', digits.format(number)),
            Reply::Nil => line(b'$', "-1"),
            Reply::NilArray => line(b'*', "-1"),
            Reply::Bulk(bytes) => {
                line(b'$', digits.format(bytes.len()));
                self.bulk = Some((bytes, 0));
            }
            Reply::Array(items) => {
                line(b'*', digits.format(items.len()));
                self.levels.push(items.into_iter());
            }
        }
    }
}

impl Iterator for Encoder {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let mut part = Vec::with_capacity(64);
        while part.len() < Self::PART {
            if let Some((bytes, from)) = self.bulk.take() {
                let to = bytes.len().min(from + Self::PART - part.len());
                part.extend_from_slice(&bytes[from..to]);
                match to == bytes.len() {
                    true => part.extend_from_slice(b"\r\n"),
                    false => self.bulk = Some((bytes, to)),
                }
            } else if let Some(reply) = self.levels.last_mut().and_then(Iterator::next) {
                self.begin(reply, &mut part);
            } else if self.levels.pop().is_none() {
                break;
            }
        }
        (!part.is_empty()).then_some(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::{format, vec};

    #[test]
    fn each_kind_has_its_encoding() {
        let array = vec![Reply::text(""), Reply::Array(vec![]), Reply::Integer(-7)];
        let error = Error::other("a\r\n+b").into();
        let (nil, nil_array) = (Reply::Nil, Reply::NilArray);
        let replies = vec![Reply::OK, Reply::Array(array), nil, nil_array, error];
        let expected = b"+OK\r\n*3\r\n$0\r\n\r\n*0\r\n:-7\r\n$-1\r\n*-1\r\n-ERR a  +b\r\n";
        assert_eq!(Vec::from_iter(Encoder::new(replies)), [expected]);
    }

    #[test]
    fn a_long_reply_comes_in_parts() {
        for length in (Encoder::PART - 16..Encoder::PART + 2).chain([5 * Encoder::PART]) {
            let text = "x".repeat(length);
            let mut encoder = Encoder::new(vec![Reply::Array(vec![Reply::text(&text); 2])]);
            let mut all = Vec::new();
            while !encoder.is_done() {
                let part = encoder.next().unwrap();
                assert!(part.len() < Encoder::PART + 16);
                all.extend(part);
            }
            let expected = format!("*2\r\n{}", format!("${length}\r\n{text}\r\n").repeat(2));
            assert!(all == expected.as_bytes() && encoder.next().is_none());
        }
    }
}

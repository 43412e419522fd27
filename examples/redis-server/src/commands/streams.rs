//! Commands for streams.

use super::Arguments;
use super::arguments::{integer, pairs};
use crate::data::{Edit, Stream, StreamField, StreamId, Value};
use crate::resp::{self, Reply};
use crate::transaction::Transaction;
use crate::{Error, Result, heap};
use alloc::string::ToString;
use alloc::vec::Vec;
use alloc::{format, vec};

fn number(text: &[u8]) -> Result<u64> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| Error::other("Invalid stream ID specified as stream command argument"))
}

/// `time-sequence`, or a time alone, which gets this sequence number.
fn parse_id(text: &[u8], sequence: u64) -> Result<StreamId> {
    Ok(match text.iter().position(|&byte| byte == b'-') {
        Some(dash) => StreamId::new(number(&text[..dash])?, number(&text[dash + 1..])?),
        None => StreamId::new(number(text)?, sequence),
    })
}

/// How much of an entry's ID the client has chosen.
#[derive(PartialEq)]
enum Chosen {
    Nothing,
    Time(u64),
    All(StreamId),
}

impl Chosen {
    fn parse(text: &[u8]) -> Result<Self> {
        let options = ["maxlen", "minid", "nomkstream"];
        match text {
            b"*" => Ok(Self::Nothing),
            [time @ .., b'-', b'*'] => number(time).map(Self::Time),
            _ if options.iter().any(|option| resp::is(text, option)) => {
                let option = resp::excerpt(text);
                Err(Error::Other(format!("Unsupported option {option}")))
            }
            _ => parse_id(text, 0).map(Self::All),
        }
    }

    /// The ID of the entry that is to follow `last`.
    fn after(self, last: StreamId, now: u64) -> Result<StreamId> {
        let next = last.offset(1).ok_or_else(|| {
            Error::other("The stream has exhausted the last possible ID, unable to add more items")
        })?;
        match self {
            Self::Nothing => Ok(next.max(StreamId::new(now, 0))),
            Self::Time(time) if time >= next.time => Ok(next.max(StreamId::new(time, 0))),
            Self::All(id) if id >= next => Ok(id),
            _ => Err(Error::StreamIdTooLow),
        }
    }
}

pub fn xadd(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let (key, chosen) = (heap::copy(arguments[0])?, Chosen::parse(arguments[1])?);
    let fields = pairs(&arguments[2..]).ok_or(Error::Arity("xadd"))?;
    if chosen == Chosen::All(StreamId::MIN) {
        return Err(Error::other(
            "The ID specified in XADD must be greater than 0-0",
        ));
    }
    let last = (data.value(&key, Value::stream)?).map_or(StreamId::MIN, Stream::last_id);
    let id = chosen.after(last, data.context().now.cast_unsigned())?;
    for [name, value] in fields {
        let (name, value) = (heap::copy(name)?, heap::copy(value)?);
        data.edit(&key, Edit::Append(StreamField { id, name, value }))?;
    }
    Ok(Reply::text(&id.to_string()))
}

pub fn xlen(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let stream = data.value(arguments[0], Value::stream)?;
    Ok(stream.map_or(0, Stream::entries).into())
}

/// An end of a range. `(` leaves the ID itself out, by going one place `inwards`.
fn bound(text: &[u8], sequence: u64, inwards: i128, name: &str) -> Result<StreamId> {
    match text {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        [b'(', id @ ..] => (parse_id(id, sequence)?.offset(inwards))
            .ok_or_else(|| Error::Other(format!("invalid {name} ID for the interval"))),
        _ => parse_id(text, sequence),
    }
}

pub fn xrange(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let first = bound(arguments[1], 0, 1, "start")?;
    let last = bound(arguments[2], u64::MAX, -1, "end")?;
    let mut count = usize::MAX;
    for option in arguments[3..].chunks(2) {
        match option {
            [name, value] if resp::is(name, "count") => count = integer(value)?.max(0) as usize,
            _ => return Err(Error::Syntax),
        }
    }
    let Some(stream) = data.value(arguments[0], Value::stream)? else {
        return Ok(Reply::EMPTY);
    };
    if count == 0 {
        return Ok(Reply::NilArray);
    }
    let mut entries = Vec::new();
    for entry in stream.range(first, last).take(count) {
        // Each entry's reply has allocations of its own.
        if (entries.len() + 1).is_multiple_of(heap::CHANGES_PER_CHECK) {
            heap::check_margin()?;
        }
        let id = Reply::text(&entry[0].id.to_string());
        let fields = Reply::array(entry.iter().flat_map(|it| [&it.name, &it.value]))?;
        heap::reserve(&mut entries, 1)?;
        entries.push(Reply::Array(vec![id, fields]));
    }
    Ok(Reply::Array(entries))
}

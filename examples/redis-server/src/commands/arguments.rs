//! The kinds of argument that several commands take.

use super::Arguments;
use crate::data::Time;
use crate::{Error, Result, resp};
use core::ops::Range;

/// Milliseconds in a unit of time.
pub const SECONDS: i64 = 1000;
pub const MILLISECONDS: i64 = 1;

pub fn integer(argument: &[u8]) -> Result<i64> {
    resp::integer(argument).ok_or(Error::NotAnInteger)
}

/// The time that is `count` units after `start`. `None` if that overflows.
pub fn time_after(start: Time, count: i64, unit: i64) -> Option<Time> {
    count.checked_mul(unit)?.checked_add(start)
}

/// How many elements a pop is to take, if it says.
pub fn count(arguments: Arguments) -> Result<Option<usize>> {
    match arguments {
        [] => Ok(None),
        [count] => match resp::integer(count).map(usize::try_from) {
            Some(Ok(count)) => Ok(Some(count)),
            _ => Err(Error::other("value is out of range, must be positive")),
        },
        _ => Err(Error::Syntax),
    }
}

/// The indices from `first` to `last` that a sequence has. A negative one counts from its end.
pub fn range(first: i64, last: i64, length: usize) -> Range<usize> {
    let length = length as i64;
    let from_start = |index: i64| if index < 0 { index + length } else { index };
    let start = from_start(first).clamp(0, length);
    let end = from_start(last).saturating_add(1).clamp(start, length);
    start as usize..end as usize
}

/// `None` if one is left over.
pub fn pairs<'a>(arguments: Arguments<'a>) -> Option<&'a [[&'a [u8]; 2]]> {
    let (pairs, rest) = arguments.as_chunks();
    rest.is_empty().then_some(pairs)
}

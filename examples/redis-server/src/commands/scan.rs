//! `SCAN`. Its cursor is a place in the order of the keys' hashes, so it needs no state in the store
//! and outlasts a restart.

use super::Arguments;
use super::arguments::integer;
use crate::glob::Pattern;
use crate::resp::{self, Reply};
use crate::transaction::Transaction;
use crate::{Error, Result};
use alloc::string::ToString;
use alloc::vec;
use alloc::vec::Vec;

/// How many keys a call looks at, unless `COUNT` says.
const DEFAULT_COUNT: usize = 10;
/// A call ends after so many keys, or so many bytes of them, since all other clients wait for it.
const MAX_COUNT: usize = 1000;
const MAX_BYTES: usize = 1 << 20;

pub fn scan(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let cursor = (str::from_utf8(arguments[0]).ok()).and_then(|text| text.parse().ok());
    let cursor = cursor.ok_or_else(|| Error::other("invalid cursor"))?;
    let (mut count, mut pattern, mut type_name) = (DEFAULT_COUNT, None, None);
    for option in arguments[1..].chunks(2) {
        match *option {
            [name, value] if resp::is(name, "count") => match integer(value)? {
                ..=0 => return Err(Error::Syntax),
                wanted => count = MAX_COUNT.min(wanted as usize),
            },
            [name, value] if resp::is(name, "match") => pattern = Some(Pattern::new(value)?),
            [name, value] if resp::is(name, "type") => type_name = Some(value),
            _ => return Err(Error::Syntax),
        }
    }
    let has_type = |key: &[u8], name| {
        data.get(key)
            .is_some_and(|it| resp::is(name, it.value.type_name()))
    };
    let (mut found, mut bytes, mut previous, mut next) = (Vec::new(), 0, None, 0);
    for (seen, &(place, ref key)) in data.keyspace().keys_from(cursor).enumerate() {
        // A cursor cannot point between two keys with the same hash.
        if (seen >= count || bytes >= MAX_BYTES) && previous != Some(place) {
            next = place;
            break;
        }
        (bytes, previous) = (bytes + key.len(), Some(place));
        if pattern.is_none_or(|it| it.matches(key)) && type_name.is_none_or(|it| has_type(key, it))
        {
            found.push(key.into());
        }
    }
    Ok(Reply::Array(vec![
        Reply::text(&next.to_string()),
        Reply::Array(found),
    ]))
}

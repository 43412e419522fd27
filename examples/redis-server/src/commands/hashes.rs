//! Commands for hashes.

use super::Arguments;
use super::arguments::pairs;
use crate::data::{Edit, Value};
use crate::resp::Reply;
use crate::transaction::Transaction;
use crate::{Bytes, Error, Result, heap};

fn field<'a>(data: &'a Transaction, key: &[u8], name: &[u8]) -> Result<Option<&'a Bytes>> {
    Ok((data.value(key, Value::hash)?).and_then(|hash| hash.get(name)))
}

pub fn hset(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let (key, mut added) = (heap::copy(arguments[0])?, 0);
    for [name, value] in pairs(&arguments[1..]).ok_or(Error::Arity("hset"))? {
        added += i64::from(field(data, &key, name)?.is_none());
        let (name, value) = (heap::copy(name)?, heap::copy(value)?);
        data.edit(&key, Edit::Field(name, Some(value)))?;
    }
    Ok(Reply::Integer(added))
}

pub fn hdel(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let (key, mut removed) = (heap::copy(arguments[0])?, 0);
    for name in &arguments[1..] {
        if field(data, &key, name)?.is_some() {
            data.edit(&key, Edit::Field(heap::copy(name)?, None))?;
            removed += 1;
        }
    }
    Ok(Reply::Integer(removed))
}

pub fn hget(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    Ok(field(data, arguments[0], arguments[1])?.into())
}

pub fn hlen(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let hash = data.value(arguments[0], Value::hash)?;
    Ok(hash.map_or(0, |hash| hash.len()).into())
}

pub fn hgetall(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let fields = data.value(arguments[0], Value::hash)?.into_iter().flatten();
    Reply::array(fields.flat_map(|(name, value)| [name, value]))
}

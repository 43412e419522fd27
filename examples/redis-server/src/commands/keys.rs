//! Commands for keys of any type, and for the keyspace as a whole.

use super::Arguments;
use super::arguments::{MILLISECONDS, SECONDS, integer, time_after};
use crate::data::{Change, Edit, Time};
use crate::glob::Pattern;
use crate::resp::{self, Reply};
use crate::transaction::Transaction;
use crate::{Bytes, Error, Result, heap};
use alloc::format;

pub fn del(data: &mut Transaction, keys: Arguments) -> Result<Reply> {
    let mut removed = 0;
    for key in keys {
        if data.get(key).is_some() {
            data.edit(&heap::copy(key)?, Edit::Delete)?;
            removed += 1;
        }
    }
    Ok(Reply::Integer(removed))
}

pub fn exists(data: &mut Transaction, keys: Arguments) -> Result<Reply> {
    Ok(keys.iter().filter_map(|key| data.get(key)).count().into())
}

pub fn type_of(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let entry = data.get(arguments[0]);
    let name = entry.map_or("none", |entry| entry.value.type_name());
    Ok(Reply::Status(name))
}

pub fn expire(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    expire_in(data, arguments, SECONDS, "expire")
}

pub fn pexpire(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    expire_in(data, arguments, MILLISECONDS, "pexpire")
}

fn expire_in(
    data: &mut Transaction,
    arguments: Arguments,
    unit: i64,
    name: &'static str,
) -> Result<Reply> {
    if let Some(option) = arguments.get(2) {
        let option = resp::excerpt(option);
        return Err(Error::Other(format!("Unsupported option {option}")));
    }
    let time = time_after(data.context().now, integer(arguments[1])?, unit);
    let time = time.ok_or(Error::ExpireTime(name))?;
    let exists = data.get(arguments[0]).is_some();
    if exists {
        set_expiry(data, &heap::copy(arguments[0])?, Some(time))?;
    }
    Ok(exists.into())
}

/// A time that has passed removes the key.
pub fn set_expiry(data: &mut Transaction, key: &Bytes, expiry: Option<Time>) -> Result<()> {
    match expiry {
        Some(time) if time <= data.context().now => data.edit(key, Edit::Delete),
        _ => data.edit(key, Edit::Expiry(expiry)),
    }
}

pub fn persist(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let expires = (data.get(arguments[0])).is_some_and(|entry| entry.expiry.is_some());
    if expires {
        set_expiry(data, &heap::copy(arguments[0])?, None)?;
    }
    Ok(expires.into())
}

pub fn ttl(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    Ok(time_left(data, arguments[0], SECONDS))
}

pub fn pttl(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    Ok(time_left(data, arguments[0], MILLISECONDS))
}

fn time_left(data: &Transaction, key: &[u8], unit: i64) -> Reply {
    Reply::Integer(match data.get(key).map(|entry| entry.expiry) {
        None => -2,
        Some(None) => -1,
        Some(Some(time)) => (time - data.context().now).saturating_add(unit / 2) / unit,
    })
}

pub fn keys(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let pattern = Pattern::new(arguments[0])?;
    let keys = data.keyspace().keys();
    Reply::array(keys.filter(|key| pattern.matches(key)))
}

pub fn dbsize(data: &mut Transaction, _: Arguments) -> Result<Reply> {
    Ok(data.keyspace().keys().len().into())
}

pub fn flushall(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    match arguments {
        [] => {}
        [mode] if resp::is(mode, "sync") || resp::is(mode, "async") => {}
        _ => return Err(Error::Syntax),
    }
    data.apply(Change::Clear).map(|()| Reply::OK)
}

pub fn info(data: &mut Transaction, _: Arguments) -> Result<Reply> {
    let (size, context) = (data.keyspace().size(), data.context());
    let text = format!(
        "# Memory\nused_memory:{}\nmaxmemory:{}\n\n\
         # Persistence\nloading:0\naof_enabled:1\naof_current_size:{}\naof_flushes:{}\n\
         aof_rewrites:{}\nused_disk:{}\nmaxdisk:{}\n",
        size.memory,
        context.limit.memory,
        context.log.length,
        context.log.flushes,
        context.log.compactions,
        size.disk,
        context.limit.disk,
    );
    Ok(Reply::text(&text.replace('\n', "\r\n")))
}

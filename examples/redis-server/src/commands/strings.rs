//! Commands for strings, and for the numbers that they can hold.

use super::arguments::{MILLISECONDS, SECONDS, integer, pairs, time_after};
use super::{Arguments, keys};
use crate::data::{Edit, Time, Value};
use crate::resp::{self, Reply};
use crate::transaction::Transaction;
use crate::{Error, Result, heap};

pub fn get(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    Ok(data.value(arguments[0], Value::string)?.into())
}

pub fn mget(data: &mut Transaction, keys: Arguments) -> Result<Reply> {
    Reply::array(keys.iter().map(|key| data.get(key)?.value.string()))
}

pub fn strlen(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let string = data.value(arguments[0], Value::string)?;
    Ok(string.map_or(0, |string| string.len()).into())
}

fn write(data: &mut Transaction, key: &[u8], value: &[u8], expiry: Option<Time>) -> Result<Reply> {
    let key = heap::copy(key)?;
    let old_expiry = data.get(&key).and_then(|entry| entry.expiry);
    data.edit(&key, Edit::String(heap::copy(value)?))?;
    if expiry != old_expiry {
        keys::set_expiry(data, &key, expiry)?;
    }
    Ok(Reply::OK)
}

/// The time that is a positive number of units after `start`.
fn expiry(start: Time, count: &[u8], unit: i64, name: &'static str) -> Result<Time> {
    let count = integer(count)?;
    let time = time_after(start, count, unit).filter(|_| count > 0);
    time.ok_or(Error::ExpireTime(name))
}

/// What follows the value in `SET`.
#[derive(Default)]
struct Options<'a> {
    /// Writes only if it is so that the key exists, or only if it is not.
    must_exist: Option<bool>,
    returns_old: bool,
    keeps_expiry: bool,
    /// The start, the count and the unit.
    expiry: Option<(Time, &'a [u8], i64)>,
}

impl<'a> Options<'a> {
    fn parse(mut words: Arguments<'a>, now: Time) -> Result<Self> {
        let mut options = Self::default();
        let units = [
            ("ex", now, SECONDS),
            ("px", now, MILLISECONDS),
            ("exat", 0, SECONDS),
            ("pxat", 0, MILLISECONDS),
        ];
        while let Some(word) = words.split_off_first() {
            let is = |name| resp::is(word, name);
            if is("nx") && options.must_exist != Some(true) {
                options.must_exist = Some(false);
            } else if is("xx") && options.must_exist != Some(false) {
                options.must_exist = Some(true);
            } else if is("get") {
                options.returns_old = true;
            } else if is("keepttl") && options.expiry.is_none() {
                options.keeps_expiry = true;
            } else if let Some(&(_, start, unit)) = units.iter().find(|unit| is(unit.0))
                && let Some(count) = words.split_off_first()
                && (options.expiry.is_none() && !options.keeps_expiry)
            {
                options.expiry = Some((start, count, unit));
            } else {
                return Err(Error::Syntax);
            }
        }
        Ok(options)
    }
}

pub fn set(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let (key, value) = (arguments[0], arguments[1]);
    let options = Options::parse(&arguments[2..], data.context().now)?;
    let expiry = match options.expiry {
        Some((start, count, unit)) => Some(expiry(start, count, unit, "set")?),
        None if options.keeps_expiry => data.get(key).and_then(|entry| entry.expiry),
        None => None,
    };
    let old = (options.returns_old.then(|| get(data, arguments))).transpose()?;
    let reply = match options.must_exist {
        Some(must_exist) if must_exist != data.get(key).is_some() => Reply::Nil,
        _ => write(data, key, value, expiry)?,
    };
    Ok(old.unwrap_or(reply))
}

pub fn setex(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let expiry = expiry(data.context().now, arguments[1], SECONDS, "setex")?;
    write(data, arguments[0], arguments[2], Some(expiry))
}

pub fn psetex(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let expiry = expiry(data.context().now, arguments[1], MILLISECONDS, "psetex")?;
    write(data, arguments[0], arguments[2], Some(expiry))
}

pub fn setnx(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let is_new = data.get(arguments[0]).is_none();
    if is_new {
        write(data, arguments[0], arguments[1], None)?;
    }
    Ok(is_new.into())
}

pub fn mset(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    for [key, value] in pairs(arguments).ok_or(Error::Arity("mset"))? {
        write(data, key, value, None)?;
    }
    Ok(Reply::OK)
}

pub fn incr(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    add(data, arguments[0], 1)
}

pub fn decr(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    add(data, arguments[0], -1)
}

pub fn incrby(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    add(data, arguments[0], integer(arguments[1])?)
}

pub fn decrby(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    match integer(arguments[1])?.checked_neg() {
        Some(amount) => add(data, arguments[0], amount),
        None => Err(Error::other("decrement would overflow")),
    }
}

fn add(data: &mut Transaction, key: &[u8], amount: i64) -> Result<Reply> {
    let old = (data.value(key, Value::string)?).map_or(Ok(0), |text| integer(text))?;
    let Some(new) = old.checked_add(amount) else {
        return Err(Error::other("increment or decrement would overflow"));
    };
    let text = itoa::Buffer::new().format(new).as_bytes().into();
    data.edit(&heap::copy(key)?, Edit::String(text))?;
    Ok(Reply::Integer(new))
}

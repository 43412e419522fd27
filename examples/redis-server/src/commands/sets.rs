//! Commands for sets.

use super::Arguments;
use super::arguments::count;
use crate::data::{Edit, Value};
use crate::resp::Reply;
use crate::transaction::Transaction;
use crate::{Bytes, Result, heap};
use alloc::vec::Vec;

fn contains(data: &Transaction, key: &[u8], member: &Bytes) -> Result<bool> {
    Ok((data.value(key, Value::set)?).is_some_and(|set| set.contains(member)))
}

pub fn sadd(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    set_members(data, arguments, true)
}

pub fn srem(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    set_members(data, arguments, false)
}

fn set_members(data: &mut Transaction, arguments: Arguments, is_present: bool) -> Result<Reply> {
    let (key, mut changed) = (heap::copy(arguments[0])?, 0);
    for member in &arguments[1..] {
        let member = heap::copy(member)?;
        if contains(data, &key, &member)? != is_present {
            data.edit(&key, Edit::Member(member, is_present))?;
            changed += 1;
        }
    }
    Ok(Reply::Integer(changed))
}

pub fn spop(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let (key, count) = (heap::copy(arguments[0])?, count(&arguments[1..])?);
    let mut taken = Vec::new();
    while let random = data.random()
        && let Some(set) = data.value(&key, Value::set)?
        && let Some(member) = set.pick(random).cloned()
        && taken.len() < count.unwrap_or(1)
    {
        heap::reserve(&mut taken, 1)?;
        taken.push(Reply::from(&member));
        data.edit(&key, Edit::Member(member, false))?;
    }
    Ok(match count {
        Some(_) => Reply::Array(taken),
        None => taken.pop().into(),
    })
}

pub fn sismember(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    Ok(contains(data, arguments[0], &heap::copy(arguments[1])?)?.into())
}

pub fn scard(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let set = data.value(arguments[0], Value::set)?;
    Ok(set.map_or(0, |set| set.iter().len()).into())
}

pub fn smembers(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let set = data.value(arguments[0], Value::set)?;
    set.map_or(Ok(Reply::EMPTY), |set| Reply::array(set.iter()))
}

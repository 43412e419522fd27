//! Commands for lists.

use super::Arguments;
use super::arguments::{count, integer, range};
use crate::data::{Edit, End, Value};
use crate::resp::Reply;
use crate::transaction::Transaction;
use crate::{Result, heap};

pub fn lpush(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    push(data, arguments, End::Left)
}

pub fn rpush(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    push(data, arguments, End::Right)
}

fn push(data: &mut Transaction, arguments: Arguments, end: End) -> Result<Reply> {
    let key = heap::copy(arguments[0])?;
    for element in &arguments[1..] {
        data.edit(&key, Edit::Push(end, heap::copy(element)?))?;
    }
    llen(data, arguments)
}

pub fn lpop(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    pop(data, arguments, End::Left)
}

pub fn rpop(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    pop(data, arguments, End::Right)
}

fn pop(data: &mut Transaction, arguments: Arguments, end: End) -> Result<Reply> {
    let (key, count) = (heap::copy(arguments[0])?, count(&arguments[1..])?);
    let Some(list) = data.value(&key, Value::list)? else {
        return Ok(count.map_or(Reply::Nil, |_| Reply::NilArray));
    };
    let taken = count.unwrap_or(1).min(list.len());
    let reply = match (end, count) {
        (End::Left, None) => list.front().into(),
        (End::Right, None) => list.back().into(),
        (End::Left, Some(_)) => Reply::array(list.iter().take(taken))?,
        (End::Right, Some(_)) => Reply::array(list.iter().rev().take(taken))?,
    };
    for _ in 0..taken {
        data.edit(&key, Edit::Pop(end))?;
    }
    Ok(reply)
}

pub fn llen(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let list = data.value(arguments[0], Value::list)?;
    Ok(list.map_or(0, |list| list.len()).into())
}

pub fn lrange(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let (first, last) = (integer(arguments[1])?, integer(arguments[2])?);
    match data.value(arguments[0], Value::list)? {
        Some(list) => Reply::array(list.range(range(first, last, list.len()))),
        None => Ok(Reply::EMPTY),
    }
}

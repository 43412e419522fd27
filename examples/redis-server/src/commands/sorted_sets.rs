//! Commands for sorted sets.

use super::Arguments;
use super::arguments::{count, integer, pairs, range};
use crate::data::{Edit, Value};
use crate::resp::{self, Reply};
use crate::transaction::Transaction;
use crate::{Bytes, Error, Result, heap};
use alloc::format;

fn score(data: &Transaction, key: &[u8], member: &[u8]) -> Result<Option<f64>> {
    Ok((data.value(key, Value::sorted_set)?).and_then(|set| set.score(member)))
}

fn parse_score(text: &[u8]) -> Result<f64> {
    let score = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    // A number with too many digits is parsed as infinity.
    let is_valid = |score: &f64| {
        score.is_finite() || (score.is_infinite() && !text.iter().any(u8::is_ascii_digit))
    };
    (score.filter(is_valid)).ok_or_else(|| Error::other("value is not a valid float"))
}

/// The fewest digits that read as the same number.
fn format_score(score: f64) -> Reply {
    Reply::text(&match score.abs() {
        0.0 | 1e-4..1e17 => format!("{score}"),
        ..1.0 => format!("{score:e}"),
        _ => format!("{score:e}").replace('e', "e+"),
    })
}

fn with_score((member, score): (&Bytes, f64)) -> [Reply; 2] {
    [member.into(), format_score(score)]
}

pub fn zadd(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let pairs = pairs(&arguments[1..]).ok_or(Error::Syntax)?;
    // Redis reports a bad score before a wrong type.
    (pairs.iter()).try_for_each(|[score, _]| parse_score(score).map(drop))?;
    let (key, mut added) = (heap::copy(arguments[0])?, 0);
    for [new, member] in pairs {
        let (old, new) = (score(data, &key, member)?, Some(parse_score(new)?));
        if new != old {
            data.edit(&key, Edit::Score(heap::copy(member)?, new))?;
        }
        added += i64::from(old.is_none());
    }
    Ok(Reply::Integer(added))
}

pub fn zrem(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let (key, mut removed) = (heap::copy(arguments[0])?, 0);
    for member in &arguments[1..] {
        if score(data, &key, member)?.is_some() {
            data.edit(&key, Edit::Score(heap::copy(member)?, None))?;
            removed += 1;
        }
    }
    Ok(Reply::Integer(removed))
}

pub fn zpopmin(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let (key, count) = (heap::copy(arguments[0])?, count(&arguments[1..])?);
    let Some(set) = data.value(&key, Value::sorted_set)? else {
        return Ok(Reply::EMPTY);
    };
    let lowest = || set.iter().take(count.unwrap_or(1));
    let reply = Reply::array(lowest().flat_map(with_score))?;
    for member in heap::collect(lowest().map(|(member, _)| member.clone()))? {
        data.edit(&key, Edit::Score(member, None))?;
    }
    Ok(reply)
}

pub fn zscore(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let score = score(data, arguments[0], arguments[1])?;
    Ok(score.map(format_score).into())
}

pub fn zcard(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let set = data.value(arguments[0], Value::sorted_set)?;
    Ok(set.map_or(0, |set| set.iter().len()).into())
}

pub fn zrange(data: &mut Transaction, arguments: Arguments) -> Result<Reply> {
    let has_scores = match arguments[3..] {
        [] => false,
        [option] if resp::is(option, "withscores") => true,
        _ => return Err(Error::Syntax),
    };
    let (first, last) = (integer(arguments[1])?, integer(arguments[2])?);
    let Some(set) = data.value(arguments[0], Value::sorted_set)? else {
        return Ok(Reply::EMPTY);
    };
    let ranks = range(first, last, set.iter().len());
    let members = set.iter().skip(ranks.start).take(ranks.len());
    match has_scores {
        true => Reply::array(members.flat_map(with_score)),
        false => Reply::array(members.map(|(member, _)| member)),
    }
}

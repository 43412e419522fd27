//! The futex calls.

use super::Caller;
use crate::abi::*;
use crate::base::clock;
use crate::process::futex::Key;
use crate::process::table;
use crate::process::timers::Clock;

const ANY: u32 = FUTEX_BITSET_MATCH_ANY;
const ROBUST_HEAD_BYTES: usize = 24;

pub async fn futex(
    task: Caller<'_>,
    address: usize,
    operation: u32,
    value: u32,
    timeout: usize,
    second: usize,
    third: u32,
) -> Result {
    let (is_private, is_dated) = (
        operation & FUTEX_PRIVATE_FLAG != 0,
        operation & FUTEX_CLOCK_REALTIME != 0,
    );
    let command = operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
    ensure(
        !is_dated || matches!(command, FUTEX_WAIT_BITSET | FUTEX_LOCK_PI2),
        ENOSYS,
    )?;
    let key = Key::new(task, address, is_private)?;
    let time = || task.user.read_time(timeout);
    let absolute = |is_dated| {
        Ok::<_, Errno>(time()?.map(|time| {
            if is_dated {
                Clock::Date
            } else {
                Clock::SinceBoot
            }
            .deadline_for(time)
        }))
    };
    // Linux wakes one waiter even for a count of 0.
    let count = |count: u32| (count as i32).max(1) as usize;
    let (bits, deadline) = match command {
        FUTEX_WAIT => (ANY, time()?.map(clock::after)),
        FUTEX_WAIT_BITSET => (third, absolute(is_dated)?),
        FUTEX_WAKE => return Ok(key.wake(count(value), ANY)),
        FUTEX_WAKE_BITSET => {
            return ensure(third != 0, EINVAL).map(|()| key.wake(count(value), third));
        }
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
            ensure(value as i32 >= 0 && timeout as i32 >= 0, EINVAL)?;
            let target = Key::new(task, second, is_private)?;
            ensure(
                command == FUTEX_REQUEUE || task.user.read_word(address)? == third,
                EAGAIN,
            )?;
            return Ok(key.wake(value as usize, ANY) + key.requeue(timeout as u32 as usize, target));
        }
        FUTEX_WAKE_OP => {
            let other = Key::new(task, second, is_private)?;
            let also = change_and_compare(task, second, third)?;
            return Ok(key.wake(count(value), ANY)
                + if also {
                    other.wake(count(timeout as u32), ANY)
                } else {
                    0
                });
        }
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => {
            let deadline = absolute(is_dated || command == FUTEX_LOCK_PI)?;
            return lock(task, (key, address), deadline).await.map(|()| 0);
        }
        FUTEX_TRYLOCK_PI => return ensure(try_lock(task, (key, address))?, EAGAIN).map(|()| 0),
        FUTEX_UNLOCK_PI => return unlock(task, key, address).map(|()| 0),
        _ => return Err(ENOSYS),
    };
    ensure(bits != 0, EINVAL)?;
    ensure(task.user.read_word(address)? == value, EAGAIN)?;
    match key.wait(task, bits, deadline).await {
        Err(RESTART) if deadline.is_some() => Err(INTERRUPTED),
        outcome => outcome.map(|()| 0),
    }
}

/// The step of `FUTEX_WAKE_OP` that `code` describes.
fn change_and_compare(task: Caller, address: usize, code: u32) -> Result<bool> {
    let signed = |shift: u32| (code << shift) as i32 >> 20;
    let (operation, comparison, compared) = (code >> 28 & 7, code >> 24 & 15, signed(20));
    let operand = if code >> 31 == 0 {
        signed(8) as u32
    } else {
        1 << (signed(8) & 31)
    };
    ensure(
        operation <= FUTEX_OP_XOR && comparison <= FUTEX_OP_CMP_GE,
        ENOSYS,
    )?;
    let old = task.user.update_word(address, |old| {
        Some(
            [
                operand,
                old.wrapping_add(operand),
                old | operand,
                old & !operand,
                old ^ operand,
            ][operation as usize],
        )
    })? as i32;
    Ok([
        old == compared,
        old != compared,
        old < compared,
        old <= compared,
        old > compared,
        old >= compared,
    ][comparison as usize])
}

/// Takes a mutex with priority inheritance, or else marks it as contended. All threads have one priority.
fn try_lock(task: Caller, (key, address): (Key, usize)) -> Result<bool> {
    let waiters = key.first_waiter().map_or(0, |_| FUTEX_WAITERS);
    let old = task
        .user
        .update_word(address, |word| match word & FUTEX_TID_MASK {
            0 => Some(word & FUTEX_OWNER_DIED | waiters | task.id.get()),
            owner => (owner != task.id.get()).then_some(word | FUTEX_WAITERS),
        })?;
    let owner = old & FUTEX_TID_MASK;
    ensure(owner != task.id.get(), EDEADLK)?;
    Ok(owner == 0 || table::task(owner).map(|_| false)?)
}

async fn lock(task: Caller<'_>, word: (Key, usize), deadline: Option<u64>) -> Result<()> {
    while !try_lock(task, word)? {
        word.0
            .wait(task, ANY, deadline)
            .await
            .map_err(|error| error.replace(RESTART, ALWAYS_RESTART))?;
        if task.user.read_word(word.1)? & FUTEX_TID_MASK == task.id.get() {
            break;
        }
    }
    Ok(())
}

/// Hands the mutex to its first waiter.
fn unlock(task: Caller, key: Key, address: usize) -> Result<()> {
    let next = key
        .first_waiter()
        .map_or(0, |next| next.id.get() | FUTEX_WAITERS);
    let is_own = |word: u32| word & FUTEX_TID_MASK == task.id.get();
    ensure(
        is_own(
            task.user
                .update_word(address, |word| is_own(word).then_some(next))?,
        ),
        EPERM,
    )?;
    key.wake(1, ANY);
    Ok(())
}

pub fn set_robust_list(task: Caller, head: usize, length: usize) -> Result<()> {
    ensure(length == ROBUST_HEAD_BYTES, EINVAL).map(|()| task.robust_list.set(head))
}

pub fn get_robust_list(task: Caller, id: u32, head: usize, length: usize) -> Result<()> {
    let target = task.or_other(id)?;
    ensure(task.credentials().may_signal(&target.credentials()), EPERM)?;
    task.user.write(length, &ROBUST_HEAD_BYTES)?;
    task.user.write(head, &target.robust_list.get())
}

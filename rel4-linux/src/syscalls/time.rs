//! Clocks, sleeps and timers.

use super::Caller;
use super::descriptors::CREATION_FLAGS;
use crate::abi::*;
use crate::base::budget;
use crate::base::clock::{self, NANOS_PER_TICK, Schedule};
use crate::file::File;
use crate::process::table;
use crate::process::timers::{Clock, SignalTimer};
use crate::streams::events::Timer;
use alloc::rc::Rc;

const MAX_TIMERS: i32 = 256;

structs! {
    /// The start of a `sigevent`.
    pub struct Notice {
        value: u64,
        signal: u32,
        kind: u32,
        thread: u32,
        padding: u32,
    }
}

fn clock_of(task: Caller, id: i32) -> Result<Clock> {
    // A negative number has the inverted number of a process, or of a thread, above three bits.
    let (is_thread, owner) = match id as u32 {
        CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_TAI => return Ok(Clock::Date),
        CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME => {
            return Ok(Clock::SinceBoot);
        }
        CLOCK_PROCESS_CPUTIME_ID => (false, 0),
        CLOCK_THREAD_CPUTIME_ID => (true, 0),
        _ if id < 0 && id & 3 != 3 => (id & 4 != 0, !(id >> 3) as u32),
        _ => return Err(EINVAL),
    };
    let clock = match is_thread {
        true => task
            .or_other(owner)
            .map(|thread| Clock::Thread(thread.id.get())),
        false => task
            .process
            .or_other(owner)
            .map(|process| Clock::Process(Rc::downgrade(&process))),
    };
    clock.or(Err(EINVAL))
}

pub fn clock_gettime(task: Caller, id: i32, address: usize) -> Result<()> {
    task.user
        .write(address, &Timespec::from_nanos(clock_of(task, id)?.now()))
}

pub fn clock_getres(task: Caller, id: i32, address: usize) -> Result<()> {
    clock_of(task, id)?;
    task.user.write_optional(
        address,
        &Timespec::from_nanos(budget::host().clock_factor().div_ceil(1 << 32)),
    )
}

pub fn gettimeofday(task: Caller, time: usize, zone: usize) -> Result<()> {
    task.user
        .write_optional(time, &Timeval::from_nanos(Clock::Date.now()))?;
    task.user.write_optional(zone, &0u64)
}

pub async fn nanosleep(task: Caller<'_>, time: usize, left: usize) -> Result<()> {
    clock_nanosleep(task, CLOCK_MONOTONIC as i32, 0, time, left).await
}

pub async fn clock_nanosleep(
    task: Caller<'_>,
    id: i32,
    flags: u32,
    time: usize,
    left: usize,
) -> Result<()> {
    let (clock, is_absolute) = (clock_of(task, id)?, flags & TIMER_ABSTIME != 0);
    ensure(!matches!(clock, Clock::Thread(_)), EINVAL)?;
    let time = task.user.read::<Timespec>(time)?.to_nanos()?;
    let end = if is_absolute {
        time
    } else {
        clock.now().saturating_add(time)
    };
    while clock.now() < end {
        if task.wait(Some(clock.deadline_for(end))).await == Err(RESTART) {
            let rest = Timespec::from_nanos(end.saturating_sub(clock.now()));
            return task
                .user
                .write_optional(if is_absolute { 0 } else { left }, &rest)
                .and(Err(INTERRUPTED));
        }
    }
    Ok(())
}

/// From a period and a first time, of which 0 turns the timer off.
fn schedule([period, first]: [Result<u64>; 2], origin: u64) -> Result<Schedule> {
    Ok(Schedule {
        next: Some(first?)
            .filter(|&first| first != 0)
            .map(|first| origin.saturating_add(first)),
        period: period?,
    })
}

fn read_schedule(task: Caller, address: usize, flags: u32, now: u64) -> Result<Schedule> {
    let origin = if flags & TIMER_ABSTIME == 0 { now } else { 0 };
    schedule(
        task.user
            .read::<[Timespec; 2]>(address)?
            .map(Timespec::to_nanos),
        origin,
    )
}

/// The timer of `setitimer`, which is made at its first use.
fn with_interval_timer<R>(
    task: Caller,
    which: u32,
    body: impl FnOnce(&SignalTimer) -> Result<R>,
) -> Result<R> {
    let (process, signal) = (
        &task.process,
        *[SIGALRM, SIGVTALRM, SIGPROF]
            .get(which as usize)
            .ok_or(EINVAL)?,
    );
    let clock = if which == ITIMER_REAL {
        Clock::SinceBoot
    } else {
        Clock::Process(Rc::downgrade(process))
    };
    let new = || SignalTimer::new(process, clock, Some((SigInfo::from_kernel(signal), None)));
    body(
        process
            .timers
            .borrow_mut()
            .entry(-1 - which as i32)
            .or_insert_with(new),
    )
}

pub fn getitimer(task: Caller, which: u32, address: usize) -> Result<()> {
    with_interval_timer(task, which, |timer| {
        task.user
            .write(address, &timer.report().map(Timeval::from_nanos))
    })
}

pub fn setitimer(task: Caller, which: u32, new: usize, old: usize) -> Result<()> {
    let times = task
        .user
        .read_optional::<[Timeval; 2]>(new)?
        .unwrap_or_default();
    with_interval_timer(task, which, |timer| {
        let (before, schedule) = (
            timer.report(),
            schedule(times.map(Timeval::to_nanos), timer.now())?,
        );
        timer.set(schedule);
        task.user
            .write_optional(old, &before.map(Timeval::from_nanos))
    })
}

pub fn timer_create(task: Caller, clock: i32, notice: usize, address: usize) -> Result<()> {
    let (clock, process) = (clock_of(task, clock)?, &task.process);
    let id = (0..MAX_TIMERS)
        .find(|id| !process.timers.borrow().contains_key(id))
        .ok_or(EAGAIN)?;
    let usual = Notice {
        value: id as u64,
        signal: SIGALRM,
        ..Notice::default()
    };
    let notice = task.user.read_optional(notice)?.unwrap_or(usual);
    let is_own = |thread| table::task(thread).is_ok_and(|thread| thread.process.id == process.id);
    let info = SigInfo::with_pair(notice.signal, SI_TIMER, (id as u32, 0), notice.value);
    let signal = match notice.kind {
        SIGEV_NONE => None,
        _ if !(1..=MAX_SIGNAL).contains(&notice.signal) => return Err(EINVAL),
        SIGEV_SIGNAL | SIGEV_THREAD => Some((info, None)),
        SIGEV_THREAD_ID if is_own(notice.thread) => Some((info, Some(notice.thread))),
        _ => return Err(EINVAL),
    };
    task.user.write(address, &id)?;
    process
        .timers
        .borrow_mut()
        .insert(id, SignalTimer::new(process, clock, signal));
    Ok(())
}

fn with_timer<R>(task: Caller, id: i32, body: impl FnOnce(&SignalTimer) -> Result<R>) -> Result<R> {
    body(
        task.process
            .timers
            .borrow()
            .get(&id)
            .filter(|_| id >= 0)
            .ok_or(EINVAL)?,
    )
}

pub fn timer_settime(task: Caller, id: i32, flags: u32, new: usize, old: usize) -> Result<()> {
    with_timer(task, id, |timer| {
        let (schedule, before) = (
            read_schedule(task, new, flags, timer.now())?,
            timer.report(),
        );
        timer.set(schedule);
        task.user
            .write_optional(old, &before.map(Timespec::from_nanos))
    })
}

pub fn timer_gettime(task: Caller, id: i32, address: usize) -> Result<()> {
    with_timer(task, id, |timer| {
        task.user
            .write(address, &timer.report().map(Timespec::from_nanos))
    })
}

pub fn timer_getoverrun(task: Caller, id: i32) -> Result<u32> {
    with_timer(task, id, |timer| Ok(timer.overruns()))
}

pub fn timer_delete(task: Caller, id: i32) -> Result<()> {
    with_timer(task, id, |_| Ok(()))?;
    task.process.timers.borrow_mut().remove(&id);
    Ok(())
}

pub fn timerfd_create(task: Caller, clock: u32, flags: u32) -> Result {
    ensure(
        matches!(clock, CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME)
            && flags & !CREATION_FLAGS == 0,
        EINVAL,
    )?;
    let timer = Rc::new(Timer::new(clock_of(task, clock as i32)?));
    task.add_file(File::unnamed(timer, 0, &task.credentials(), flags), flags)
}

fn timer_of(task: Caller, number: usize) -> Result<Rc<Timer>> {
    task.file(number)?.stream_as().ok_or(EINVAL)
}

pub fn timerfd_settime(
    task: Caller,
    number: usize,
    flags: u32,
    new: usize,
    old: usize,
) -> Result<()> {
    ensure(
        flags & !(TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET) == 0,
        EINVAL,
    )?;
    let timer = timer_of(task, number)?;
    let before = timer.report();
    timer.set(read_schedule(task, new, flags, timer.clock.now())?);
    task.user
        .write_optional(old, &before.map(Timespec::from_nanos))
}

pub fn timerfd_gettime(task: Caller, number: usize, address: usize) -> Result<()> {
    task.user.write(
        address,
        &timer_of(task, number)?.report().map(Timespec::from_nanos),
    )
}

pub fn times(task: Caller, address: usize) -> Result {
    let times = [
        task.process.cpu_time(),
        0,
        task.process.children_time.get(),
        0,
    ];
    task.user
        .write_optional(address, &times.map(|time| time / NANOS_PER_TICK))?;
    Ok((clock::now() / NANOS_PER_TICK) as usize)
}

pub fn usage(time: u64, pages: usize) -> Usage {
    Usage {
        user_time: Timeval::from_nanos(time),
        most_resident_kib: (pages * PAGE_SIZE / 1024) as u64,
        ..Usage::default()
    }
}

pub fn getrusage(task: Caller, who: i32, address: usize) -> Result<()> {
    let process = &task.process;
    process.pages();
    let usage = match who {
        RUSAGE_CHILDREN => usage(process.children_time.get(), 0),
        _ if who as u32 == RUSAGE_SELF => usage(process.cpu_time(), process.most_pages.get()),
        _ if who as u32 == RUSAGE_THREAD => usage(task.cpu_time(), process.most_pages.get()),
        _ => return Err(EINVAL),
    };
    task.user.write(address, &usage)
}

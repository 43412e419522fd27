//! The task of one Linux thread: it takes an event, serves it, and lets the thread go on.

use super::{faults, strace};
use crate::abi::*;
use crate::process::frame::{A0, ECALL_BYTES, PC};
use crate::process::table::table;
use crate::process::task::Task;
use crate::streams::pty;
use crate::syscalls;
use alloc::boxed::Box;
use alloc::rc::Rc;
use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::{Context, Poll};
use rel4::foreign::{Event, Syscall};

pub fn spawn<const TRACES: bool>(task: Rc<Task>) {
    rel4::spawn(async move {
        let (table, mut serving) = (table(), pin!(serve::<TRACES>(&task)));
        poll_fn(|own| {
            task.waker.get_or_init(|| own.waker().clone());
            table.current.set(task.token);
            serving.as_mut().poll(own)
        })
        .await;
    });
}

fn word_of(result: Result) -> usize {
    result.unwrap_or_else(|error| (error.0 as usize).wrapping_neg())
}

fn is_interruption(result: Result) -> bool {
    matches!(result, Err(RESTART | ALWAYS_RESTART | INTERRUPTED))
}

#[inline]
fn needs_attention(task: &Task) -> bool {
    task.is_interrupted() || task.process.is_stopped.get()
}

/// Awaits a future in a function of its own. Inlined, it would have the loop below set up its addresses
/// at each poll.
macro_rules! apart {
    ($future:expr) => {{
        let mut future = pin!($future);
        poll_fn(|own| poll_apart(future.as_mut(), own)).await
    }};
}

#[inline(never)]
fn poll_apart<F: Future>(future: Pin<&mut F>, own: &mut Context) -> Poll<F::Output> {
    future.poll(own)
}

async fn serve<const TRACES: bool>(task: &Rc<Task>) {
    // That of the syscall in which the thread waits.
    let mut result = None;
    loop {
        if task.user.has_late_writes() && apart!(Box::pin(task.user.catch_up())).is_err() {
            result = result.map(|_| Err(EFAULT));
        }
        if task.user.take_new_code() {
            sync_instructions(task);
        }
        let is_interrupted = result.is_some_and(is_interruption);
        if !is_interrupted && let Some(mask) = task.saved_mask.take() {
            task.set_mask(mask);
        }
        if is_interrupted || needs_attention(task) || task.has_new_registers.get() {
            if apart!(deliver_signals::<TRACES>(task, result)).is_none() {
                break;
            }
        } else if let Some(result) = result {
            task.thread.finish_syscall(word_of(result));
        } else {
            task.thread.resume();
        }

        // It is large, so it is stored once and not passed along.
        let mut event = None;
        poll_fn(|own| {
            if needs_attention(task) {
                return Poll::Ready(());
            }
            (task.thread.poll_event(own)).map(|next| event = Some(next))
        })
        .await;
        result = None;
        match event {
            Some(Event::Syscall(ref syscall)) => {
                result = Some(run_syscall::<TRACES>(task, syscall).await)
            }
            Some(Event::Memory { address, access }) => {
                apart!(faults::memory(task, address, access))
            }
            Some(Event::Exception { cause, pc }) => faults::exception(task, cause, pc),
            // It repeats an event that it has had meanwhile.
            _ => task.thread.stop(),
        }
        task.events.update(|events| events.wrapping_add(1));
    }
    apart!(Box::pin(finish::<TRACES>(task)));
}

#[inline(always)]
async fn run_syscall<const TRACES: bool>(task: &Rc<Task>, syscall: &Syscall) -> Result {
    let described = if TRACES {
        Some(Box::pin(strace::describe(task, syscall)).await)
    } else {
        None
    };
    let result = loop {
        match apart!(syscalls::call(task, syscall)) {
            Some(Err(PAGE_NEEDED)) => {
                let loaded = apart!(Box::pin(task.user.catch_up()));
                // A thread that is ending must start no other.
                if let Err(error) = loaded.and(ensure(!task.is_killed.get(), RESTART)) {
                    break Err(error);
                }
            }
            Some(result) => break result,
            None => break strace::report_missing(task, syscall.number),
        }
    };
    described.inspect(|call| strace::report(task, call, result));
    result
}

/// Has each core that runs a thread of the process fetch its new code.
#[cold]
fn sync_instructions(task: &Task) {
    let mut done = 0;
    for other in task.process.tasks.borrow().iter() {
        let core = 1 << other.thread.core();
        if done & core == 0 {
            other.thread.sync_instructions();
        }
        done |= core;
    }
}

fn finish_syscall(task: &Task, result: Result) {
    let integer = &mut task.registers.borrow_mut().integer;
    (integer[A0], integer[PC]) = (word_of(result), integer[PC].wrapping_add(ECALL_BYTES));
}

/// Lets the thread go on, in the handlers of the signals that it can take. `None` if it is to end.
async fn deliver_signals<const TRACES: bool>(
    task: &Rc<Task>,
    result: Option<Result>,
) -> Option<()> {
    if task.is_killed.get() {
        return None;
    }
    // The pc stays at an interrupted syscall unless a handler says otherwise.
    let mut interruption = result.filter(|&result| is_interruption(result));
    let has_new_registers = task.has_new_registers.take();
    if !has_new_registers {
        task.thread.read_registers(&mut task.registers.borrow_mut());
        (result.filter(|_| interruption.is_none())).inspect(|&result| finish_syscall(task, result));
    }
    loop {
        if task.process.is_stopped.get() {
            Box::pin(task.wait_while_stopped()).await;
        }
        if task.is_killed.get() {
            return None;
        }
        let Some(info) = task.take_signal(!task.mask.get()) else {
            match task.saved_mask.take() {
                Some(mask) => task.set_mask(mask),
                None => break,
            }
            continue;
        };
        if task.process.act_without_handler(info.signal) {
            continue;
        }
        if TRACES {
            strace::report_signal(task, info.signal);
        }
        let action = task.process.action(info.signal);
        match interruption.take() {
            None | Some(Err(ALWAYS_RESTART)) => {}
            Some(Err(RESTART)) if action.flags & u64::from(SA_RESTART) != 0 => {}
            Some(_) => finish_syscall(task, Err(EINTR)),
        }
        let entered = task.enter_handler(&info, action);
        if entered.is_err()
            || (task.user.has_late_writes() && Box::pin(task.user.catch_up()).await.is_err())
        {
            if info.signal == SIGSEGV {
                task.process.set_action(SIGSEGV, SigAction::default());
            }
            task.force(SIGSEGV, SI_KERNEL, 0);
        }
    }
    match result.is_some() && !has_new_registers {
        true => task.thread.resume_in_call(&task.registers.borrow()),
        false => task.thread.resume_with(&task.registers.borrow()),
    }
    Some(())
}

async fn finish<const TRACES: bool>(task: &Rc<Task>) {
    task.thread.stop();
    task.leave_memory().await;
    let process = &task.process;
    let ends_session = process.tasks.borrow().len() == 1 && process.session.get() == process.id;
    pty::of_process(process)
        .filter(|_| ends_session)
        .inspect(|terminal| terminal.release());
    task.remove();
    if TRACES {
        strace::report_end(task);
    }
}

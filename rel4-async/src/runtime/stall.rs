//! What a thread prints when the run's time is up.

use super::Runtime;
use crate::boot::{self, roll, watchdog};
use crate::{print, thread};
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use core::fmt::Write;
use rel4_executor::{Priority, TaskInfo};

/// Prints the tasks and rings, and stops the thread, so that this wake-up rescues nothing.
#[cold]
pub fn report(runtime: &Runtime) {
    let thread = thread::current();
    let mailbox = runtime.mailbox.as_ref();
    if !mailbox.is_some_and(|mailbox| mailbox.news.time_is_up()) || watchdog::is_exempt(thread) {
        return;
    }
    let (process, name, core) = (boot::process().name, &thread.name, thread.core);
    let mut text = format!("time is up: process '{process}', thread '{name}' on core {core}\n");
    let mut tasks = BTreeMap::<String, usize>::new();
    runtime.executor.for_each_task(|task| {
        if let Some(line) = describe(task) {
            *tasks.entry(line).or_default() += 1;
        }
    });
    for (line, count) in tasks {
        _ = match count {
            1 => writeln!(text, "  {line}"),
            _ => writeln!(text, "  {line} ({count} such tasks)"),
        };
    }
    if let Some(queue) = &runtime.syscalls {
        _ = writeln!(text, "  {queue}");
    }
    runtime
        .channels
        .for_each(|channel| _ = writeln!(text, "  {channel}"));
    print!("{text}");
    roll::leave(thread);
    thread::stop()
}

/// `None` for the runtime's own tasks while they have nothing to do.
fn describe(task: TaskInfo) -> Option<String> {
    let folder = file!().trim_end_matches("stall.rs");
    let name = match (task.location.file().starts_with(folder), task.priority) {
        (true, Priority::DEFAULT) => "the main task".into(),
        (true, _) if !task.ready => return None,
        _ => format!("the task from {}", task.location),
    };
    Some(match task.ready {
        true => format!("{name} is ready"),
        false => format!("{name} waits for {}", task.label.unwrap_or("a waker")),
    })
}

//! What a thread prints when the run's time is up.

use super::Runtime;
use crate::boot::{dump::Dump, roll, watchdog};
use crate::ipc::NoServer;
use crate::{identity, thread};
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use rel4_executor::{Priority, TaskInfo};

/// Prints the tasks and rings, and stops the thread, so that this wake-up rescues nothing.
#[cold]
pub fn report(runtime: &Runtime) {
    let thread = thread::current();
    let mailbox = runtime.mailbox.as_ref();
    if !mailbox.is_some_and(|mailbox| mailbox.news.time_is_up()) || watchdog::is_exempt(thread) {
        return;
    }
    let (process, name, core) = (identity::get(), &thread.name, thread.core);
    let mut dump = Dump::begin();
    dump.line(format_args!(
        "time is up: {process}, thread '{name}' on core {core}"
    ));
    let mut tasks = BTreeMap::<String, usize>::new();
    runtime.executor.for_each_task(|task| {
        if let Some(line) = describe(task) {
            *tasks.entry(line).or_default() += 1;
        }
    });
    for (line, count) in tasks {
        match count {
            1 => dump.line(format_args!("  {line}")),
            _ => dump.line(format_args!("  {line} ({count} such tasks)")),
        }
    }
    for name in runtime.channels.awaited_names() {
        dump.line(format_args!("  {}", NoServer(&name)));
    }
    if let Some(queue) = &runtime.syscalls {
        dump.line(format_args!("  {queue}"));
    }
    (runtime.channels).for_each(|channel| dump.line(format_args!("  {channel}")));
    drop(dump);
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

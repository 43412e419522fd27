//! What a thread prints when the run's time is up.

use super::{Dump, registry};
use crate::base::{identity, thread};
use crate::reactor::{Reactor, Source, is_main_task};
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use rel4_executor::{Priority, TaskInfo};

/// Prints the tasks and rings, and stops the thread, so that this wake-up rescues nothing.
#[cold]
pub fn report(reactor: &Reactor, sources: &impl Source) {
    let thread = thread::current();
    if thread.is_system {
        return;
    }
    let (process, name, core) = (identity::get(), &thread.name, thread.core);
    let mut dump = Dump::begin();
    dump.line(format_args!(
        "time is up: {process}, thread '{name}' on core {core}"
    ));
    let mut tasks = BTreeMap::<String, usize>::new();
    reactor.executor.for_each_task(|task| {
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
    sources.describe(&mut |line| dump.line(format_args!("  {line}")));
    drop(dump);
    registry::remove(thread);
    registry::stop()
}

/// `None` for the runtime's own tasks while they have nothing to do.
fn describe(task: TaskInfo) -> Option<String> {
    let folder = file!().trim_end_matches("report/stall.rs");
    let name = match (task.location.file().starts_with(folder), task.priority) {
        _ if is_main_task(task.location) => "the main task".into(),
        (true, Priority::DEFAULT) => "the server of a client that was passed on".into(),
        (true, _) if !task.ready => return None,
        _ => format!("the task from {}", task.location),
    };
    Some(match task.ready {
        true => format!("{name} is ready"),
        false => format!("{name} waits for {}", task.label.unwrap_or("a waker")),
    })
}

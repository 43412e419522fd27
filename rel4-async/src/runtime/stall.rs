//! What a thread prints when the run's time is up.

use super::Runtime;
use crate::{boot, println, thread};
use alloc::string::String;
use core::fmt::Write;

/// Prints the tasks and rings, and stops the thread, so that this wake-up rescues nothing.
#[cold]
pub fn report(runtime: &Runtime) -> ! {
    let thread = thread::current();
    let mut text = String::new();
    _ = writeln!(
        text,
        "time is up: process '{}', thread '{}' on core {}",
        boot::process().name,
        thread.name,
        thread.core
    );
    runtime.executor.for_each_task(|task| {
        _ = match (task.ready, task.label) {
            (true, _) => writeln!(text, "  task from {} is ready", task.location),
            (false, label) => writeln!(
                text,
                "  task from {} waits for {}",
                task.location,
                label.unwrap_or("a waker")
            ),
        };
    });
    if let Some(queue) = &runtime.syscalls {
        _ = writeln!(text, "  {queue}");
    }
    runtime
        .channels
        .for_each(|channel| _ = writeln!(text, "  {channel}"));
    println!("{}", text.trim_end());
    thread::stop()
}

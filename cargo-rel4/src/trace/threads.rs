//! Which thread each event belongs to. The address of a TCB is not enough, since it is used again.

use std::collections::HashMap;

use rel4_sys::tool::trace::{Event, Kind};

/// A thread, as the kernel's name for it describes it.
pub struct Thread {
    /// The SDK's number for its process, which is 0 for the root.
    pub process: Option<u64>,
    pub program: String,
    pub name: String,
}

impl Thread {
    /// The SDK gives names of the form `NUMBER PROGRAM/THREAD`, whose end the kernel may cut off.
    fn new(address: u64, name: &str) -> Self {
        let of_sdk = || {
            let (number, rest) = name.split_once(' ')?;
            let (program, name) = rest.split_once('/').unwrap_or((rest, ""));
            Some(Self {
                process: Some(number.parse().ok()?),
                program: program.into(),
                name: name.into(),
            })
        };
        of_sdk().unwrap_or_else(|| Self {
            process: None,
            program: "plain seL4 threads".into(),
            name: format!("{name} {address:#x}").trim().into(),
        })
    }
}

pub fn text(event: &Event) -> String {
    let bytes = event.text.split(|&byte| byte == 0).next();
    String::from_utf8_lossy(bytes.unwrap_or_default()).into()
}

/// The threads, and for each event the index of its own.
pub fn identify(events: &[Event]) -> (Vec<Thread>, Vec<Option<usize>>) {
    let mut threads = Vec::new();
    let mut living = HashMap::new();
    let mut index_of = |event: &Event| {
        let add = |threads: &mut Vec<_>| {
            threads.push(Thread::new(event.thread, ""));
            threads.len() - 1
        };
        let (index, name) =
            (living.entry(event.thread)).or_insert_with(|| (add(&mut threads), [0; _]));
        let has_name = matches!(
            Kind::from_raw(event.kind),
            Some(Kind::Resume | Kind::Request)
        );
        if has_name && event.text != *name {
            // A process's first thread names itself, and no thread of the SDK is renamed.
            if threads[*index].process.is_some() {
                *index = add(&mut threads);
            }
            (threads[*index], *name) = (Thread::new(event.thread, &text(event)), event.text);
        }
        *index
    };
    let indices = (events.iter()).map(|event| (event.thread != 0).then(|| index_of(event)));
    let indices = Vec::from_iter(indices);
    (threads, indices)
}

//! Pairs events into the bars of a timeline: a track for each core, and one for each thread.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Write};

use rel4_sys::label::Label;
use rel4_sys::syscall::Syscall;
use rel4_sys::tool::trace::{Event, Kind};
use serde_json::{Value, json};

use super::json::{Track, Writer};
use super::threads::{self, Thread, text};

/// The numbers of the groups of tracks. The SDK's processes follow.
const CORES: u64 = 1;
const PLAIN_THREADS: u64 = 2;
const ROOT: u64 = 3;
/// The cores' tracks have the numbers from this one, and the threads' follow.
const FIRST_TRACK: u64 = 1_000_000;

/// A bar that has begun.
struct Open {
    start: u64,
    category: &'static str,
    name: String,
    details: Value,
}

/// Where a bar can be open. A syscall can be inside a poll.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Core(u16),
    Poll(usize),
    Syscall(usize),
}

struct Timeline<'a> {
    out: Writer<'a>,
    ticks_per_second: u64,
    threads: Vec<Thread>,
    open: BTreeMap<Place, Open>,
    /// The calls whose bars have begun: the side, the channel and the token.
    calls: BTreeSet<(&'static str, u64, u64)>,
    /// A number for each call whose sending was kept, by its channel and token. Perfetto drops
    /// an arrow that has another kind of name, or no beginning.
    arrows: HashMap<(u64, u64), usize>,
}

pub fn write(events: &[Event], ticks_per_second: u64, out: &mut dyn Write) -> io::Result<()> {
    let (threads, indices) = threads::identify(events);
    let is_sending = |event: &&Event| matches!(Kind::from_raw(event.kind), Some(Kind::CallSent));
    let sent = events.iter().filter(is_sending);
    let mut timeline = Timeline {
        out: Writer::new(out)?,
        ticks_per_second,
        threads,
        open: BTreeMap::new(),
        calls: BTreeSet::new(),
        arrows: sent.map(|event| (event.id, event.value)).zip(1..).collect(),
    };
    timeline.name_tracks(events.iter().map(|event| event.core).max().unwrap_or(0))?;
    for (event, thread) in events.iter().zip(indices) {
        if let Some(kind) = Kind::from_raw(event.kind) {
            timeline.add(kind, event, thread)?;
        }
    }
    let last = events.iter().map(|event| event.time).max().unwrap_or(0);
    let end = timeline.nanos(last.saturating_add(1), 0);
    while let Some(&place) = timeline.open.keys().next() {
        timeline.close(place, end)?;
    }
    timeline.out.finish()
}

/// Where in its tick an event is drawn, in hundredths. Events often share a tick, and bars that must nest
/// would then only touch.
fn place_in_tick(kind: Kind) -> u64 {
    match kind {
        Kind::Resume | Kind::Idle => 0,
        Kind::PollBegins => 10,
        Kind::CallReceived | Kind::ReplyReceived => 20,
        Kind::CallSent | Kind::ReplySent => 30,
        Kind::ClientClosed | Kind::ServerClosed => 35,
        Kind::PollEnds => 40,
        Kind::Request => 60,
        _ => 50,
    }
}

fn label_name(label: u32) -> String {
    Label::from_raw(label as usize).map_or("an unknown invocation".into(), |own| format!("{own:?}"))
}

fn syscall_name(event: &Event) -> String {
    match Syscall::from_raw(event.id as isize) {
        _ if event.label != 0 => label_name(event.label),
        Some(syscall) => format!("{syscall:?}"),
        None => format!("syscall {}", event.id as isize),
    }
}

fn task_name(event: &Event) -> String {
    let (file, line) = (text(event), event.value);
    match file.split_once('/') {
        _ if line == 0 => file,
        // The event has only the end of a long path.
        Some((_, rest)) if file.len() == event.text.len() => format!("…/{rest}:{line}"),
        _ => format!("{file}:{line}"),
    }
}

/// The beginning or the end of one side of a call.
fn call_mark(phase: &str, side: &str, event: &Event, token: u64) -> Value {
    let (name, id) = (
        format!("{side} {}", text(event)),
        format!("{}:{token:x}", event.id),
    );
    json!({"ph": phase, "cat": side, "name": name, "id2": {"local": id}})
}

impl Timeline<'_> {
    fn nanos(&self, ticks: u64, hundredths: u64) -> u64 {
        let hundredths = u128::from(ticks) * 100 + u128::from(hundredths);
        (hundredths * 10_000_000 / u128::from(self.ticks_per_second)) as u64
    }

    fn track(&self, place: Place) -> Track {
        match place {
            Place::Core(core) => Track {
                process: CORES,
                thread: FIRST_TRACK + u64::from(core),
            },
            Place::Poll(index) | Place::Syscall(index) => Track {
                process: (self.threads[index].process)
                    .map_or(PLAIN_THREADS, |own| ROOT.saturating_add(own)),
                thread: FIRST_TRACK + (rel4_sys::MAX_CORES + index) as u64,
            },
        }
    }

    fn name_tracks(&mut self, last_core: u16) -> io::Result<()> {
        for core in 0..=last_core {
            (self.out).name(
                self.track(Place::Core(core)),
                "cores",
                &format!("core {core}"),
            )?;
        }
        for (index, thread) in self.threads.iter().enumerate() {
            (self.out).name(
                self.track(Place::Poll(index)),
                &thread.program,
                &thread.name,
            )?;
        }
        Ok(())
    }

    fn begin(
        &mut self,
        place: Place,
        start: u64,
        category: &'static str,
        name: String,
    ) -> io::Result<()> {
        self.close(place, start)?;
        let details = json!({});
        self.open.insert(
            place,
            Open {
                start,
                category,
                name,
                details,
            },
        );
        Ok(())
    }

    fn note(&mut self, place: Place, key: &str, value: String) {
        if let Some(open) = self.open.get_mut(&place) {
            open.details[key] = value.into();
        }
    }

    /// The beginning of a bar may be older than the events that were kept.
    fn close(&mut self, place: Place, end: u64) -> io::Result<()> {
        let Some(open) = self.open.remove(&place) else {
            return Ok(());
        };
        (self.out).slice(
            self.track(place),
            (open.start, end),
            open.category,
            &open.name,
            open.details,
        )
    }

    fn full_name(&self, thread: usize) -> String {
        let Thread { program, name, .. } = &self.threads[thread];
        format!("{program}: {name}")
    }

    fn add(&mut self, kind: Kind, event: &Event, thread: Option<usize>) -> io::Result<()> {
        let time = self.nanos(event.time, place_in_tick(kind));
        let core = Place::Core(event.core);
        match (kind, thread) {
            (Kind::Idle, _) => self.close(core, time),
            (Kind::Interrupt, _) => self.begin(core, time, "kernel", "interrupt".into()),
            (Kind::Exception, _) => self.begin(core, time, "kernel", "exception".into()),
            (_, None) => Ok(()),
            (Kind::Syscall, Some(thread)) => {
                self.begin(core, time, "kernel", syscall_name(event))?;
                self.begin(Place::Syscall(thread), time, "syscall", syscall_name(event))
            }
            (Kind::Resume, Some(thread)) => {
                self.close(Place::Syscall(thread), time)?;
                self.begin(core, time, "thread", self.full_name(thread))
            }
            (Kind::Request, Some(thread)) => {
                let end = self.nanos(event.time.saturating_add(event.value), 0);
                let (name, details) = (
                    label_name(event.label),
                    json!({"for": self.full_name(thread)}),
                );
                (self.out).slice(self.track(core), (time, end), "request", &name, details)
            }
            (Kind::PollBegins, Some(thread)) => {
                self.begin(Place::Poll(thread), time, "task", task_name(event))?;
                self.note(Place::Poll(thread), "task", format!("{:#x}", event.id));
                Ok(())
            }
            (Kind::PollEnds, Some(thread)) => {
                if event.text[0] != 0 {
                    self.note(Place::Poll(thread), "waits for", text(event));
                }
                self.close(Place::Poll(thread), time)
            }
            (Kind::ClientClosed, Some(thread)) => self.end_calls("call", event, time, thread),
            (Kind::ServerClosed, Some(thread)) => self.end_calls("serve", event, time, thread),
            (_, Some(thread)) => self.add_message(kind, event, time, Place::Poll(thread)),
        }
    }

    /// Ends the bars of the calls that a closed channel leaves unanswered.
    fn end_calls(
        &mut self,
        side: &'static str,
        event: &Event,
        time: u64,
        thread: usize,
    ) -> io::Result<()> {
        let track = self.track(Place::Poll(thread));
        let of_channel = (side, event.id, 0)..=(side, event.id, u64::MAX);
        for (_, _, token) in self.calls.extract_if(of_channel, |_| true) {
            let mut mark = call_mark("e", side, event, token);
            mark["args"] = json!({"ended by": "the closing of the channel"});
            self.out.add(track, time, mark)?;
        }
        Ok(())
    }

    /// Each side of a call gets a bar, and arrows lead from poll to poll.
    fn add_message(&mut self, kind: Kind, event: &Event, time: u64, poll: Place) -> io::Result<()> {
        let track = self.track(poll);
        let (side, begins, arrow) = match kind {
            Kind::CallSent => ("call", true, "s"),
            Kind::CallReceived => ("serve", true, "t"),
            Kind::ReplySent => ("serve", false, "t"),
            Kind::ReplyReceived => ("call", false, "f"),
            _ => return Ok(()),
        };
        let key = (side, event.id, event.value);
        let mut mark = call_mark(if begins { "b" } else { "e" }, side, event, event.value);
        if begins {
            self.calls.insert(key);
            mark["args"] = json!({"label": event.label, "channel": event.id});
        } else if !self.calls.remove(&key) {
            return Ok(());
        }
        let poll_start = self.open.get(&poll).map_or(time, |open| open.start + 1);
        // A request is noticed after the poll that took it, which may have done all the work.
        let time = if kind == Kind::CallReceived {
            poll_start
        } else {
            time
        };
        self.out.add(track, time, mark)?;
        let Some(number) = self.arrows.get(&(event.id, event.value)) else {
            return Ok(());
        };
        let arrow = json!({"ph": arrow, "cat": "message", "name": "call", "id": number, "bp": "e"});
        // Perfetto ties an arrow to the bar that began last, which later on may be a syscall in the poll.
        self.out.add(track, poll_start, arrow)
    }
}

//! Chrome's trace event format, which Perfetto reads.

use std::io::{self, Write};

use serde_json::{Value, json};

/// A row of the timeline.
#[derive(Clone, Copy)]
pub struct Track {
    pub process: u64,
    pub thread: u64,
}

pub struct Writer<'a> {
    out: &'a mut dyn Write,
    is_empty: bool,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut dyn Write) -> io::Result<Self> {
        out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
        Ok(Self {
            out,
            is_empty: true,
        })
    }

    pub fn name(&mut self, track: Track, process: &str, thread: &str) -> io::Result<()> {
        for (what, name) in [("process_name", process), ("thread_name", thread)] {
            self.add(
                track,
                0,
                json!({"ph": "M", "name": what, "args": {"name": name}}),
            )?;
        }
        Ok(())
    }

    /// A bar on the track, from one count of nanoseconds to another. Bars must nest.
    pub fn slice(
        &mut self,
        track: Track,
        (start, end): (u64, u64),
        category: &str,
        name: &str,
        details: Value,
    ) -> io::Result<()> {
        let length = micros(end.saturating_sub(start));
        let event =
            json!({"ph": "X", "cat": category, "name": name, "dur": length, "args": details});
        self.add(track, start, event)
    }

    /// Adds the track and the time to `event`.
    pub fn add(&mut self, track: Track, nanos: u64, mut event: Value) -> io::Result<()> {
        (event["pid"], event["tid"]) = (track.process.into(), track.thread.into());
        event["ts"] = micros(nanos).into();
        let separator = if self.is_empty { "" } else { "," };
        self.is_empty = false;
        write!(self.out, "{separator}\n{event}")
    }

    pub fn finish(self) -> io::Result<()> {
        self.out.write_all(b"\n]}\n")
    }
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1000.0
}

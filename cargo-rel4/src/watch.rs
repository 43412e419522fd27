//! Copies a machine's console to the host until the boot ends, or until a text appears.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::machine::{Ending, Event, Machine, Progress};

/// How long the guest gets to end the line that has the text.
const LINE_TIME: Duration = Duration::from_millis(200);

/// The index of the serial console, after those of the two streams.
const CONSOLE: usize = 2;

/// Copies the serial console to `out`. Returns `None` once `until` has appeared there or in a stream,
/// which it sees only if the machine was started with [`Streams::is_watched`](crate::Streams).
pub fn relay(
    machine: &mut Machine,
    out: &mut dyn Write,
    until: Option<&str>,
) -> Result<Option<Ending>> {
    // The end of each source's bytes so far, since the text may come in pieces.
    let mut recent = [const { Vec::<u8>::new() }; CONSOLE + 1];
    loop {
        let (source, bytes) = match machine.progress_within(Duration::from_secs(3600))? {
            Some(Progress::Event(Event::Ended(ending))) => return Ok(Some(ending)),
            Some(progress) => copy(progress, out)?,
            None => continue,
        };
        let Some(text) = until.map(str::as_bytes) else {
            continue;
        };
        let recent = &mut recent[source];
        recent.drain(..recent.len().saturating_sub(text.len()));
        recent.extend(&bytes);
        if recent.windows(text.len()).any(|window| window == text) {
            finish_line(machine, out, source, bytes)?;
            return Ok(None);
        }
    }
}

/// Writes what the console has printed. Returns the source and the bytes of any output.
fn copy(progress: Progress, out: &mut dyn Write) -> Result<(usize, Vec<u8>)> {
    Ok(match progress {
        Progress::Written(stream, bytes) => (stream, bytes),
        Progress::Event(Event::Output(bytes)) => {
            out.write_all(&bytes)?;
            out.flush()?;
            (CONSOLE, bytes)
        }
        Progress::Event(_) => (CONSOLE, Vec::new()),
    })
}

/// Waits for the rest of the line that `last` leaves open, if the guest prints it soon.
fn finish_line(
    machine: &mut Machine,
    out: &mut dyn Write,
    source: usize,
    mut last: Vec<u8>,
) -> Result<()> {
    let give_up = Instant::now() + LINE_TIME;
    while !last.ends_with(b"\n") {
        let patience = give_up.checked_duration_since(Instant::now());
        let progress = patience.and_then(|patience| machine.progress_within(patience).ok()?);
        match progress {
            None | Some(Progress::Event(Event::Ended(_))) => break,
            Some(progress) => match copy(progress, out)? {
                (own, bytes) if own == source && !bytes.is_empty() => last = bytes,
                _ => {}
            },
        }
    }
    // A stream gets only the guest's own bytes.
    if source == CONSOLE && !last.ends_with(b"\n") {
        out.write_all(b"\n")?;
    }
    Ok(out.flush()?)
}

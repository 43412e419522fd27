//! The setting `profile`: a flame graph of all processes and the kernel.
//!
//! The samples come through QEMU's debugger interface. So the guest needs no support for it, and
//! the kernel is sampled although it runs with interrupts off.

mod debugger;
mod sampler;

use std::collections::{BTreeMap, HashMap};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

use anyhow::{Result, ensure};
use inferno::flamegraph;

use crate::executable::Executable;
use crate::recording::Recording;
use crate::symbols::{Frame, Symbols};
use crate::system::System;
use debugger::Debugger;
use sampler::Sample;

/// A file with this extension gets the stacks as text, which other viewers read.
const FOLDED: &str = "folded";

/// Starts to sample the machine at the other end of `socket`.
pub fn start(path: &Path, system: &System, cores: usize, socket: UnixStream) -> Result<Recording> {
    let programs = [
        ("kernel".into(), system.kernel.clone()),
        (system.name.clone(), system.root.clone()),
    ];
    let programs = [&programs[..], &system.children].concat();
    let sampling = thread::spawn(move || {
        let files = Vec::from_iter(programs.iter().map(|(_, file)| file));
        fold(
            &sampler::run(Debugger::new(socket), cores, &files),
            &programs,
        )
    });
    let is_folded = path
        .extension()
        .is_some_and(|extension| extension == FOLDED);
    let title = system.name.clone();
    Recording::new("profile", path, move |out| {
        let (stacks, idle) = sampling.join().expect("the sampler does not panic");
        let busy: u64 = stacks.values().sum();
        ensure!(busy != 0, "the run ended before the first sample");
        let summary = format!("{busy} samples, and {idle} of idle cores that are left out");
        let lines =
            Vec::from_iter((stacks.iter()).map(|(stack, count)| format!("{stack} {count}")));
        if is_folded {
            writeln!(out, "{}", lines.join("\n"))?;
        } else {
            let mut options = flamegraph::Options::default();
            (options.title, options.subtitle) = (title, Some(summary.clone()));
            options.deterministic = true;
            flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)?;
        }
        Ok(summary)
    })
}

/// The count of each stack, as its names from the program inwards with `;` between them, and the
/// count of idle samples.
fn fold(
    samples: &HashMap<Sample, u64>,
    programs: &[(String, Executable)],
) -> (BTreeMap<String, u64>, u64) {
    let symbols = Vec::from_iter(programs.iter().map(|(_, file)| Symbols::new(file)));
    let (mut stacks, mut idle, mut names) = (BTreeMap::new(), 0, HashMap::new());
    for (sample, count) in samples {
        let stack = match sample {
            Sample::Idle => {
                idle += count;
                continue;
            }
            Sample::Unknown => "[firmware or unknown code]".into(),
            Sample::Stack(index, addresses) => {
                let mut stack = frame_name(&programs[*index].0);
                for &address in addresses.iter().rev() {
                    let describe = || calls_at(&symbols[*index].describe(address));
                    stack += names.entry((index, address)).or_insert_with(describe);
                }
                stack
            }
        };
        *stacks.entry(stack).or_default() += count;
    }
    (stacks, idle)
}

/// The function, and then the calls that were inlined into it, other than those of Rust's libraries.
fn calls_at(frames: &[Frame]) -> String {
    let (function, inlined) = frames.split_last().expect("there is always a function");
    let inlined = inlined.iter().rev().filter(|call| !call.is_in_rust());
    // An inlined call has only a bare name, such as `poll`.
    let inlined = inlined.map(|Frame { name, place }| {
        let file = place
            .as_ref()
            .and_then(|(file, _)| Path::new(file).file_name());
        file.map_or(name.clone(), |file| format!("{name} ({})", file.display()))
    });
    let names = [function.name.clone()].into_iter().chain(inlined);
    String::from_iter(names.map(|name| format!(";{}", frame_name(&name))))
}

/// In folded stacks `;` ends a name, a line break ends the stack, and `# ` begins a comment.
fn frame_name(name: &str) -> String {
    let name = name.replace(';', ",").replace(char::is_control, " ");
    name.trim_start().replace("# ", "#_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_frame_of_one_stack() {
        assert_eq!(frame_name(" # a;b\nc"), "#_a,b c");
    }
}

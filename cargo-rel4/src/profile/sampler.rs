//! Stops the machine again and again, and counts the stacks that its cores are in.

use std::collections::HashMap;
use std::time::Duration;
use std::{io, thread};

use zerocopy::IntoBytes;

use super::debugger::Debugger;
use crate::executable::Executable;
use crate::unwind::Unwinder;

/// How long the machine runs between two samples. It varies, so as not to keep step with the guest.
const MICROS: std::ops::Range<u64> = 500..1500;
/// The frames beyond these, of a deep recursion, are left out.
const MOST_FRAMES: usize = 128;
/// A stack is fetched in pieces of so many words, as far as the walk needs them.
const PIECE_WORDS: usize = 128;
/// All programs are linked at the same addresses, and so many bytes of code tell them apart.
const CODE_BYTES: u64 = 64;
const WFI: [u8; 4] = 0x1050_0073_u32.to_le_bytes();

/// What a core was doing.
#[derive(PartialEq, Eq, Hash)]
pub enum Sample {
    Idle,
    /// The index of a file, and an address in each frame, the innermost first.
    Stack(usize, Vec<u64>),
    /// In the firmware, or in code that is not in the image.
    Unknown,
}

/// Samples until QEMU ends. The machine must be stopped at first.
pub fn run(mut debugger: Debugger, cores: usize, files: &[&Executable]) -> HashMap<Sample, u64> {
    let unwinders = Vec::from_iter(files.iter().map(|file| Unwinder::new(file)));
    let mut counts = HashMap::new();
    let mut round = || {
        debugger.resume()?;
        thread::sleep(Duration::from_micros(fastrand::u64(MICROS)));
        debugger.stop()?;
        for core in 0..cores {
            let sample = sample(&mut debugger, core, files, &unwinders)?;
            *counts.entry(sample).or_default() += 1;
        }
        io::Result::Ok(())
    };
    while round().is_ok() {}
    counts
}

fn sample(
    debugger: &mut Debugger,
    core: usize,
    files: &[&Executable],
    unwinders: &[Unwinder],
) -> io::Result<Sample> {
    let registers @ [pc, ..] = debugger.registers(core)?;
    let mut before = [0; WFI.len()];
    if debugger.read(pc.wrapping_sub(WFI.len() as u64), &mut before)? && before == WFI {
        return Ok(Sample::Idle);
    }
    let (start, mut code) = (pc - pc % CODE_BYTES, [0; CODE_BYTES as usize]);
    debugger.read(start, &mut code)?;
    let has_code = |file: &&Executable| file.has_code_at(pc, start, &code);
    let Some(index) = files.iter().position(has_code) else {
        return Ok(Sample::Unknown);
    };

    let mut pieces = HashMap::new();
    let word_at = |address: u64| {
        let offset = address % size_of::<[u64; PIECE_WORDS]>() as u64;
        let piece = pieces.entry(address - offset).or_insert_with_key(|&start| {
            let mut words = [0u64; PIECE_WORDS];
            // After an error the next command fails too, which ends the sampling.
            (debugger.read(start, words.as_mut_bytes()).ok()?).then_some(words)
        });
        Some(u64::from_le(
            piece.as_ref()?[offset as usize / size_of::<u64>()],
        ))
    };
    let frames = unwinders[index].callers(registers, word_at);
    Ok(Sample::Stack(index, frames.take(MOST_FRAMES).collect()))
}

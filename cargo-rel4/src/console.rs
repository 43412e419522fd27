//! Splits the serial port's bytes into the guest's output and its reports, and drops the firmware's.

use std::mem;

use rel4_sys::tool::report::{DumpText, Exit, PREFIX, Report};

/// How OpenSBI's banner begins, and how its last line does. Other firmware's output is shown.
const BANNER_START: &[u8] = b"OpenSBI";
const BANNER_END: &[u8] = b"Boot HART MEDELEG";

#[derive(Debug, PartialEq)]
pub enum Piece {
    Output(Vec<u8>),
    /// The text of a report that parses.
    Report(String),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Banner,
    Output,
    Report,
}

#[derive(Default)]
pub struct Console {
    state: State,
    /// The unfinished banner or report.
    held: Vec<u8>,
    /// A carriage return is held back until it is clear that no newline follows.
    after_return: bool,
    /// Whether there has been a banner or a report. Other output may be from a script around QEMU.
    pub has_booted: bool,
}

impl Console {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for &byte in bytes {
            if mem::replace(&mut self.after_return, byte == b'\r') && byte != b'\n' {
                self.take(b'\r', &mut pieces);
            }
            if byte != b'\r' {
                self.take(byte, &mut pieces);
            }
        }
        pieces
    }

    /// What is still held back when the machine ends. It may tell why the firmware failed.
    pub fn finish(&mut self) -> Vec<u8> {
        mem::take(&mut self.held)
    }

    fn take(&mut self, byte: u8, pieces: &mut Vec<Piece>) {
        match (self.state, byte) {
            (_, PREFIX) => {
                push_output(pieces, &mem::replace(&mut self.held, vec![PREFIX]));
                self.state = State::Report;
            }
            (State::Output, _) => push_output(pieces, &[byte]),
            (State::Report, b'\n') => {
                let line = mem::take(&mut self.held);
                match str::from_utf8(&line[1..]) {
                    Ok(text) if is_report(text) => {
                        pieces.push(Piece::Report(text.into()));
                        self.has_booted = true;
                    }
                    _ => push_output(pieces, &[&line[..], b"\n"].concat()),
                }
                self.state = State::Output;
            }
            (State::Banner, b'\n') if self.last_line().starts_with(BANNER_END) => {
                self.held.clear();
                self.has_booted = true;
                self.state = State::Output;
            }
            _ => self.held.push(byte),
        }
        let mut start = self.held.trim_ascii_start().iter().zip(BANNER_START);
        if self.state == State::Banner && start.any(|(own, expected)| own != expected) {
            push_output(pieces, &mem::take(&mut self.held));
            self.state = State::Output;
        }
    }

    fn last_line(&self) -> &[u8] {
        self.held
            .rsplit(|&byte| byte == b'\n')
            .next()
            .unwrap_or_default()
    }
}

fn is_report(text: &str) -> bool {
    Report::parse(text, &mut [0; _]).is_some()
        || DumpText::parse(text).is_some()
        || Exit::parse(text).is_some()
}

fn push_output(pieces: &mut Vec<Piece>, bytes: &[u8]) {
    match pieces.last_mut() {
        _ if bytes.is_empty() => {}
        Some(Piece::Output(output)) => output.extend_from_slice(bytes),
        _ => pieces.push(Piece::Output(bytes.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_the_same_wherever_a_read_ends() {
        let bytes =
            b"\r\nOpenSBI\r\nBoot HART MEDELEG : 0x1\r\nhel\x1epassed\r\nlo\r\n1\r2\x1eother\n";
        let expected = [
            Piece::Output(b"hel".into()),
            Piece::Report("passed".into()),
            Piece::Output(b"lo\n1\r2\x1eother\n".into()),
        ];
        for size in 1..=bytes.len() {
            let mut console = Console::default();
            let mut pieces = Vec::new();
            for piece in bytes.chunks(size).flat_map(|chunk| console.feed(chunk)) {
                match piece {
                    Piece::Output(output) => push_output(&mut pieces, &output),
                    report => pieces.push(report),
                }
            }
            assert_eq!(pieces, expected, "reads of {size}");
        }
    }

    #[test]
    fn holds_nothing_back_after_other_firmware_or_a_silent_one() {
        for text in ["\n[rustsbi] 0.4\nhello", "Open the door"] {
            let pieces = Console::default().feed(text.as_bytes());
            assert_eq!(pieces, [Piece::Output(text.into())]);
        }
        let pieces = Console::default().feed(b"\x1epassed\n");
        assert_eq!(pieces, [Piece::Report("passed".into())]);
    }

    #[test]
    fn keeps_the_words_of_firmware_that_fails() {
        let mut console = Console::default();
        assert_eq!(console.feed(b"OpenSBI\r\ninit failed\r\n"), []);
        assert_eq!(console.finish(), b"OpenSBI\ninit failed\n");
    }
}

//! A terminal's line discipline: editing, echo, and the keys that send signals.

use crate::abi::*;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use crate::memory::buffers::Buffers;
use crate::process::signals::signal_group;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

const INPUT_BYTES: usize = 4096;
const OUTPUT_BYTES: usize = 16 << 10;

structs! {
    pub struct Settings {
        input: u32,
        output: u32,
        control: u32,
        local: u32,
        discipline: u8,
        keys: [u8; 19],
    }

    #[derive(PartialEq)]
    pub struct Size {
        rows: u16,
        columns: u16,
        pixels: [u16; 2],
    }
}

impl Settings {
    const USUAL: Self = Self {
        input: ICRNL | IXON | IUTF8,
        output: OPOST | ONLCR,
        control: B38400 | CS8 | CREAD | HUPCL,
        local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
        discipline: 0,
        keys: *b"\x03\x1c\x7f\x15\x04\x00\x01\x00\x11\x13\x1a\x00\x12\x0f\x17\x16\x00\x00\x00",
    };

    pub fn has(&self, local: u32) -> bool {
        self.local & local != 0
    }

    /// A key of 0 is off.
    fn is_key(&self, key: u32, byte: u8) -> bool {
        byte != 0 && self.keys[key as usize] == byte
    }
}

#[derive(Default)]
struct Input {
    /// What can be read.
    bytes: VecDeque<u8>,
    /// The lengths of its lines, in canonical mode. An empty one is an end of file.
    lines: VecDeque<usize>,
    /// The line that is being edited.
    edited: Vec<u8>,
    is_quoting: bool,
}

pub struct Terminal {
    settings: Cell<Settings>,
    pub size: Cell<Size>,
    input: RefCell<Input>,
    output: RefCell<VecDeque<u8>>,
    /// The session that it controls and its foreground group, or 0.
    pub session: Cell<u32>,
    pub foreground: Cell<u32>,
    pub queue: WaitQueue,
}

impl Default for Terminal {
    fn default() -> Self {
        Self {
            settings: Cell::new(Settings::USUAL),
            size: Cell::default(),
            input: RefCell::default(),
            output: RefCell::default(),
            session: Cell::new(0),
            foreground: Cell::new(0),
            queue: WaitQueue::default(),
        }
    }
}

impl Terminal {
    pub fn settings(&self) -> Settings {
        self.settings.get()
    }

    pub fn set_settings(&self, settings: Settings) {
        if self.settings.replace(settings).has(ICANON) != settings.has(ICANON) {
            let Input {
                bytes,
                lines,
                edited,
                ..
            } = &mut *self.input.borrow_mut();
            bytes.extend(edited.drain(..));
            lines.clear();
            lines.extend((settings.has(ICANON) && !bytes.is_empty()).then_some(bytes.len()));
        }
        self.queue.notify(ALL_EVENTS);
    }

    pub fn set_size(&self, size: Size) {
        if self.size.replace(size) != size {
            signal_group(self.foreground.get(), SIGWINCH);
        }
    }

    pub fn discard_input(&self) {
        self.input.take();
        self.queue.notify(ALL_EVENTS);
    }

    fn show(&self, bytes: &[u8]) {
        let (flags, mut output) = (self.settings().output, self.output.borrow_mut());
        for &byte in bytes {
            match byte {
                _ if flags & OPOST == 0 => output.push_back(byte),
                b'\n' if flags & ONLCR != 0 => output.extend(b"\r\n"),
                b'\r' if flags & OCRNL != 0 => output.push_back(b'\n'),
                _ => output.push_back(byte),
            }
        }
    }

    fn is_shown_as_control(&self, byte: u8) -> bool {
        self.settings().has(ECHOCTL) && byte.is_ascii_control() && !matches!(byte, b'\n' | b'\t')
    }

    fn echo(&self, bytes: &[u8]) {
        let settings = self.settings();
        let is_on =
            settings.has(ECHO) || (bytes == b"\n" && settings.has(ECHONL) && settings.has(ICANON));
        if is_on && self.output.borrow().len() < 2 * OUTPUT_BYTES {
            self.show(bytes);
        }
    }

    fn echo_key(&self, byte: u8) {
        match self.is_shown_as_control(byte) {
            true => self.echo(&[b'^', byte ^ 0x40]),
            false => self.echo(&[byte]),
        }
    }

    /// Removes the last characters of the line for as long as `erases` says so.
    fn erase(&self, line: &mut Vec<u8>, mut erases: impl FnMut(u8) -> bool) {
        let starts = |&byte: &u8| self.settings().input & IUTF8 == 0 || byte & 0xc0 != 0x80;
        while let Some(start) = line
            .iter()
            .rposition(starts)
            .filter(|&start| erases(line[start]))
        {
            (0..=u8::from(self.is_shown_as_control(line[start])))
                .for_each(|_| self.echo(b"\x08 \x08"));
            line.truncate(start);
        }
    }

    fn edit(&self, input: &mut Input, byte: u8) {
        let settings = self.settings();
        let is_key = |key| settings.is_key(key, byte);
        if is_key(VERASE) {
            let mut is_first = true;
            self.erase(&mut input.edited, |_| core::mem::take(&mut is_first));
        } else if is_key(VKILL) {
            self.erase(&mut input.edited, |_| true);
        } else if is_key(VWERASE) && settings.has(IEXTEN) {
            self.erase(&mut input.edited, |byte| !byte.is_ascii_alphanumeric());
            self.erase(&mut input.edited, |byte| {
                byte.is_ascii_alphanumeric() || byte == b'_'
            });
        } else if is_key(VLNEXT) && settings.has(IEXTEN) {
            input.is_quoting = true;
        } else if is_key(VEOF) || byte == b'\n' || is_key(VEOL) || is_key(VEOL2) {
            if !is_key(VEOF) {
                input.edited.push(byte);
                self.echo_key(byte);
            }
            input.lines.push_back(input.edited.len());
            input.bytes.extend(input.edited.drain(..));
        } else {
            self.append(input, byte);
        }
    }

    fn append(&self, input: &mut Input, byte: u8) {
        if input.edited.len() < INPUT_BYTES - 1 {
            input.edited.push(byte);
            self.echo_key(byte);
        }
    }

    fn receive_one(&self, byte: u8) {
        let (settings, mut input) = (self.settings(), self.input.borrow_mut());
        if core::mem::take(&mut input.is_quoting) {
            return self.append(&mut input, byte);
        }
        let signals = [(VINTR, SIGINT), (VQUIT, SIGQUIT), (VSUSP, SIGTSTP)];
        let is_typed = |&(key, _): &(u32, u32)| settings.has(ISIG) && settings.is_key(key, byte);
        if let Some((_, signal)) = signals.into_iter().find(is_typed) {
            if !settings.has(NOFLSH) {
                *input = Input::default();
                self.output.borrow_mut().clear();
            }
            self.echo_key(byte);
            return signal_group(self.foreground.get(), signal);
        }
        let byte = match byte {
            b'\r' if settings.input & IGNCR != 0 => return,
            b'\r' if settings.input & ICRNL != 0 => b'\n',
            b'\n' if settings.input & INLCR != 0 => b'\r',
            byte => byte,
        };
        if settings.has(ICANON) {
            return self.edit(&mut input, byte);
        }
        input.bytes.push_back(byte);
        self.echo_key(byte);
    }

    pub fn has_input_room(&self) -> bool {
        let input = self.input.borrow();
        input.bytes.len().max(input.lines.len()) < INPUT_BYTES
    }

    /// Takes keys, as far as there is room.
    pub fn receive(&self, keys: &mut Buffers) -> Result<()> {
        ensure(self.has_input_room(), EAGAIN)?;
        let bytes = keys.peek(256)?;
        bytes.iter().for_each(|&byte| self.receive_one(byte));
        keys.skip(bytes.len());
        self.queue.notify(ALL_EVENTS);
        Ok(())
    }

    /// The bytes of the next read, if one would not wait.
    pub fn readable(&self) -> Option<usize> {
        let input = self.input.borrow();
        match self.settings().has(ICANON) {
            true => input.lines.front().copied(),
            false => Some(input.bytes.len()).filter(|&count| count != 0),
        }
    }

    pub fn read_input(&self, buffers: &mut Buffers) -> Result<()> {
        let count = self.readable().ok_or(EAGAIN)?;
        let mut input = self.input.borrow_mut();
        let (taken, outcome) = drain_into(&mut input.bytes, count, buffers);
        if let Some(rest) = input
            .lines
            .pop_front()
            .map(|line| line - taken)
            .filter(|&rest| rest != 0)
        {
            input.lines.push_front(rest);
        }
        self.queue.notify(ALL_EVENTS);
        outcome
    }

    pub fn has_output_room(&self) -> bool {
        self.output.borrow().len() < OUTPUT_BYTES
    }

    pub fn unread_output(&self) -> usize {
        self.output.borrow().len()
    }

    pub fn write_output(&self, buffers: &mut Buffers) -> Result<()> {
        ensure(self.has_output_room(), EAGAIN)?;
        let bytes = buffers.peek(PAGE_SIZE)?;
        self.show(&bytes);
        buffers.skip(bytes.len());
        self.queue.notify(ALL_EVENTS);
        Ok(())
    }

    pub fn read_output(&self, buffers: &mut Buffers) -> Result<()> {
        ensure(self.unread_output() != 0, EAGAIN)?;
        self.queue.notify(ALL_EVENTS);
        drain_into(&mut self.output.borrow_mut(), usize::MAX, buffers).1
    }
}

/// Moves up to `most` bytes, and returns how many and any error.
pub fn drain_into(
    bytes: &mut VecDeque<u8>,
    most: usize,
    buffers: &mut Buffers,
) -> (usize, Result<()>) {
    let (before, count) = (buffers.done(), most.min(bytes.len()));
    let outcome = buffers.put(&bytes.make_contiguous()[..count]);
    (bytes.drain(..buffers.done() - before).len(), outcome)
}

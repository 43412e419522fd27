//! The kernel's debug console.

use crate::syscall::{self, Batch, Invocation, direct};
use crate::{Result, boot};
use core::fmt::{self, Write};
use core::pin::pin;
use rel4_sys::extension::MAX_CONSOLE_BYTES;
use rel4_sys::label::Label;
use rel4_sys::message::{MAX_WORDS, MessageInfo};
use rel4_sys::syscall::Syscall;
use rel4_sys::syscall_buffer::request;
use rel4_sys::trap;
use zerocopy::IntoBytes;

/// Prints to the console. On our kernel, up to 960 bytes come out with nothing between them.
#[macro_export]
macro_rules! print {
    ($($argument:tt)*) => { $crate::__private::print(::core::format_args!($($argument)*)) };
}

/// Prints a line to the console, like [`print!`].
#[macro_export]
macro_rules! println {
    () => { $crate::print!("\n") };
    ($($argument:tt)*) => { $crate::print!("{}\n", ::core::format_args!($($argument)*)) };
}

/// Prints one byte, through the syscall ring.
pub async fn put_char(byte: u8) -> Result<()> {
    put_bytes(&[byte]).await
}

/// The blocking twin of [`put_char`].
pub fn put_char_blocking(byte: u8) {
    syscall::drain();
    trap::put_char(byte);
}

/// Prints text, through the syscall ring.
pub async fn put_string(text: &str) -> Result<()> {
    put_bytes(text.as_bytes()).await
}

/// The blocking twin of [`put_string`].
pub fn put_string_blocking(text: &str) {
    print(format_args!("{text}"));
}

async fn put_bytes(bytes: &[u8]) -> Result<()> {
    if syscall::queue().is_none() {
        let mut output = Output::new();
        output.push(bytes);
        return Ok(());
    }
    let batch = pin!(Batch::new());
    for piece in bytes.chunks(request::MAX_CONSOLE_BYTES) {
        let mut words = [0; request::MAX_WORDS];
        words[0] = piece.len();
        words[1..].as_mut_bytes()[..piece.len()].copy_from_slice(piece);
        batch.as_ref().submit(Invocation {
            cptr: 0,
            label: Label::ConsoleWrite,
            caps: [],
            words,
        });
    }
    batch.into_ref().finish().await.map(drop)
}

/// Carries out by a trap a request that was meant for the ring.
#[cold]
pub(crate) fn write_request(words: &[usize; request::MAX_WORDS]) {
    Output::new().push(&words[1..].as_bytes()[..words[0]]);
}

/// Gathers bytes, so that one syscall prints them. It prints what is left when it is dropped.
struct Output {
    words: [usize; MAX_WORDS],
    length: usize,
}

impl Output {
    fn new() -> Self {
        Self {
            words: [0; _],
            length: 0,
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.length == MAX_CONSOLE_BYTES {
                self.flush();
            }
            self.words.as_mut_bytes()[self.length] = byte;
            self.length += 1;
        }
    }

    fn flush(&mut self) {
        let length = core::mem::take(&mut self.length);
        syscall::drain();
        if boot::has_extensions() {
            let words = &self.words[..length.div_ceil(size_of::<usize>())];
            direct::exchange(
                Syscall::ConsoleWrite,
                0,
                MessageInfo::new(length, 0, words.len()),
                &[],
                words,
            );
        } else {
            self.words.as_bytes()[..length]
                .iter()
                .copied()
                .for_each(trap::put_char);
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

#[doc(hidden)]
pub fn print(arguments: fmt::Arguments) {
    #[cfg(not(target_os = "none"))]
    std::print!("{arguments}");
    #[cfg(target_os = "none")]
    let _ = Output::new().write_fmt(arguments);
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        println!("[{} {}] {}", record.level(), record.target(), record.args());
    }

    fn flush(&self) {}
}

pub(crate) fn install_logger() {
    _ = log::set_logger(&Logger);
    log::set_max_level(log::LevelFilter::Info);
}

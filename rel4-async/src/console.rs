//! The kernel's debug console.

use crate::Result;
use crate::base::task::consume_budget;
use crate::syscall::console::{Output, requests};
use crate::syscall::{self, Batch, Queue};
use core::fmt;
use core::pin::pin;
use rel4_sys::trap;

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
    if Queue::active().is_none() || bytes.is_empty() {
        Output::new().push(bytes);
        consume_budget().await;
        return Ok(());
    }
    let batch = pin!(Batch::new());
    requests(bytes).for_each(|request| batch.as_ref().submit(request));
    batch.into_ref().finish().await.map(drop)
}

#[doc(hidden)]
pub fn print(arguments: fmt::Arguments) {
    #[cfg(not(target_os = "none"))]
    std::print!("{arguments}");
    #[cfg(target_os = "none")]
    let _ = fmt::write(&mut Output::new(), arguments);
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

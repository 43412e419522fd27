//! Reads some pages of the file, and writes its own mark to a few. It does not notice the faults.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use pager::{NAME, PAGES, PagerClient, READ_STEP, WRITE_STEP, content};
use rel4::memory::PAGE_SIZE;
use rel4::{Env, Error, Result};

/// Atomics, since the pager changes them.
#[repr(align(4096))]
struct Page([AtomicU8; PAGE_SIZE]);

static FILE: [Page; PAGES] = [const { Page([const { AtomicU8::new(0) }; _]) }; _];

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let mark = env.args().first().and_then(|text| text.parse().ok());
    let mark = mark.ok_or(Error::InvalidInput("expected a mark from 0 to 255"))?;
    let pager = PagerClient::connect(NAME).await?;
    assert!(pager.map_file(FILE.as_ptr().expose_provenance()).await?);

    for (number, Page(bytes)) in FILE.iter().enumerate().step_by(READ_STEP) {
        // Another worker may have written here, but only to its own copy.
        assert_eq!(bytes[0].load(Relaxed), content(number));
    }
    for (number, Page(bytes)) in FILE.iter().enumerate().step_by(WRITE_STEP) {
        bytes[0].store(mark, Relaxed);
        assert_eq!(bytes[0].load(Relaxed), mark);
        assert_eq!(bytes[PAGE_SIZE - 1].load(Relaxed), content(number));
    }
    Ok(())
}

//! A file about a run, such as a profile, that is written once QEMU has ended.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};

/// A recording is written when its machine is dropped, where no error can be returned.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Whether any could not be written.
pub fn has_failed() -> bool {
    HAS_FAILED.load(Relaxed)
}

pub struct Recording(Box<dyn FnOnce() + Send>);

impl Recording {
    /// Creates the file now, so that a bad path costs no run. `write` returns a summary for the user.
    pub fn new(
        what: &'static str,
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> Result<String> + Send + 'static,
    ) -> Result<Self> {
        let path = path.to_owned();
        let file = File::create(&path)
            .with_context(|| format!("cannot create the {what} {}", path.display()))?;
        Ok(Self(Box::new(move || {
            let (mut out, path) = (BufWriter::new(file), path.display());
            match write(&mut out).and_then(|summary| Ok(out.flush().map(|()| summary)?)) {
                Ok(summary) => eprintln!("Wrote the {what} {path}: {summary}"),
                Err(error) => {
                    eprintln!("error: cannot write the {what} {path}: {error:#}");
                    HAS_FAILED.store(true, Relaxed);
                }
            }
        })))
    }

    pub fn finish(self) {
        (self.0)();
    }
}

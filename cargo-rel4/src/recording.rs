//! A file about a run, such as a profile, that is written once QEMU has ended.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};

/// A recording is written when its machine is dropped, where no error can be returned.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Whether any could not be written.
pub fn has_failed() -> bool {
    HAS_FAILED.load(Relaxed)
}

pub struct Recording(Box<dyn FnOnce() + Send>);

impl Recording {
    /// Opens the file now, so that a bad path costs no run. What it holds stays until `write` has
    /// succeeded. That returns a summary for the user.
    pub fn new(
        what: &'static str,
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> Result<String> + Send + 'static,
    ) -> Result<Self> {
        let path = path.to_owned();
        let file = open(what, &path)?;
        Ok(Self(Box::new(move || {
            let (mut contents, path) = (Vec::new(), path.display());
            let summary = write(&mut contents);
            match summary.and_then(|summary| replace(file, &contents).map(|()| summary)) {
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

/// Fails if the two paths lead to one file, in which the second recording would replace the first.
pub fn check_distinct(profile: &Path, trace: &Path) -> Result<()> {
    let identity = |what, path| {
        let metadata = open(what, path)?.metadata()?;
        anyhow::Ok((metadata.dev(), metadata.ino()))
    };
    ensure!(
        identity("profile", profile)? != identity("trace", trace)?,
        "`profile` and `trace` name the same file"
    );
    Ok(())
}

fn open(what: &str, path: &Path) -> Result<File> {
    (File::options().create(true).append(true).open(path))
        .with_context(|| format!("cannot create the {what} {}", path.display()))
}

fn replace(mut file: File, contents: &[u8]) -> Result<()> {
    // A pipe or a device has no length.
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok(file.write_all(contents)?)
}

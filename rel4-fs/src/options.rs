//! How a file is opened.

use crate::{Error, Result};
use serde::{Deserialize, Serialize};

/// Options for [`Dir::open_with`](crate::Dir::open_with), as in `std::fs`. All are off at first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OpenOptions {
    pub(crate) read: bool,
    write: bool,
    pub(crate) append: bool,
    pub(crate) truncate: bool,
    create: bool,
    pub(crate) create_new: bool,
}

impl OpenOptions {
    /// With every option off.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows reading.
    pub fn read(&mut self, read: bool) -> &mut Self {
        self.read = read;
        self
    }

    /// Allows writing.
    pub fn write(&mut self, write: bool) -> &mut Self {
        self.write = write;
        self
    }

    /// Allows writing, and makes every write go to the end of the file.
    pub fn append(&mut self, append: bool) -> &mut Self {
        self.append = append;
        self
    }

    /// Empties the file.
    pub fn truncate(&mut self, truncate: bool) -> &mut Self {
        self.truncate = truncate;
        self
    }

    /// Makes the file if it is missing.
    pub fn create(&mut self, create: bool) -> &mut Self {
        self.create = create;
        self
    }

    /// Makes the file, and fails if its name is taken, also by a symbolic link.
    pub fn create_new(&mut self, create_new: bool) -> &mut Self {
        self.create_new = create_new;
        self
    }

    pub(crate) fn writes(&self) -> bool {
        self.write || self.append
    }

    pub(crate) fn creates(&self) -> bool {
        self.create || self.create_new
    }

    pub(crate) fn check(&self) -> Result<()> {
        let fault = if !self.read && !self.writes() {
            "a file is opened with `read`, `write` or `append`"
        } else if !self.writes() && (self.creates() || self.truncate) {
            "`create` and `truncate` need `write` or `append`"
        } else if self.append && self.truncate && !self.create_new {
            "`append` and `truncate` do not go together"
        } else {
            return Ok(());
        };
        Err(Error::invalid(fault))
    }
}

//! Small workspaces that the tool writes for builds of its own.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Returns a folder in `parent` with these names and texts. It is named after them and appears whole,
/// since several runs may want it at once.
pub fn write_generated(parent: &Path, files: &[(&str, String)]) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    files.hash(&mut hasher);
    let folder = parent.join(format!("{:016x}", hasher.finish()));
    let create = || {
        fs::create_dir_all(parent)?;
        let draft = tempfile::tempdir_in(parent)?;
        for (name, text) in files {
            fs::write(draft.path().join(name), text)?;
        }
        fs::rename(draft.path(), &folder)
    };
    if !folder.exists()
        && let Err(error) = create()
        && !folder.exists()
    {
        return Err(error).with_context(|| format!("cannot write {}", folder.display()));
    }
    Ok(folder)
}

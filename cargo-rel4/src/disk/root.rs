//! The disk of the setting `linux-root`: an ext4 image as it is, or one that is made from a folder.

use std::cmp::Reverse;
use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::e2fsprogs;
use super::tree::Tree;
use crate::process::inherited_path;
use crate::qemu::{Drive, Role, Writes};
use crate::settings::Settings;

/// The image of a folder with more than this is kept, since making it would delay each start.
const CACHE_FROM_BYTES: u64 = 48 << 20;
const CACHED_IMAGES: usize = 4;

const CURE: &str = "name a folder or an ext4 image";

/// An image that is ready for QEMU.
pub struct Root {
    path: PathBuf,
    writes: Writes,
    /// A temporary image has no name, so that nothing can leave it behind. QEMU must inherit it.
    pub file: Option<OwnedFd>,
}

/// Checks what can be checked quickly, before any time goes into a build.
pub fn check(settings: &Settings) -> Result<()> {
    let Some(path) = &settings.linux_root else {
        return Ok(());
    };
    let check = || {
        ensure!(path.try_exists()?, "it does not exist: {CURE}");
        if path.is_dir() {
            return e2fsprogs::find("mke2fs").map(drop);
        }
        super::check(path, CURE)?;
        let identity = |path: &Path| path.metadata().map(|own| (own.dev(), own.ino())).ok();
        ensure!(
            settings.lasting_disk().and_then(identity) != identity(path),
            "it is the `disk` too, and one image cannot be mounted twice"
        );
        Ok(())
    };
    check().with_context(|| cannot_use(path))
}

fn cannot_use(path: &Path) -> String {
    format!("cannot use {} as the Linux root", path.display())
}

impl Root {
    /// The root for one run, if the settings have one. The images of large folders are kept in `cache`.
    pub fn for_run(settings: &Settings, cache: Option<&Path>) -> Result<Option<Self>> {
        Self::open(settings, |tree| {
            match cache.filter(|cache| tree.bytes >= CACHE_FROM_BYTES && !tree.contains(cache)) {
                Some(cache) => Self::cached(tree, settings.disk_mib, cache),
                None => Self::temporary(tree, settings.disk_mib),
            }
        })
    }

    /// The root for a QEMU that the user starts. The image of a folder is written to `path`.
    pub fn for_image(settings: &Settings, path: &Path) -> Result<Option<Self>> {
        Self::open(settings, |tree| {
            write_image(tree, settings.disk_mib, path)?;
            Ok(Self::named(path.into(), Writes::Discarded))
        })
    }

    pub fn drive(&self) -> Drive<'_> {
        Drive {
            file: &self.path,
            role: Role::LinuxRoot,
            writes: self.writes,
        }
    }

    fn open(
        settings: &Settings,
        from_folder: impl FnOnce(&Tree) -> Result<Self>,
    ) -> Result<Option<Self>> {
        check(settings)?;
        let Some(path) = &settings.linux_root else {
            return Ok(None);
        };
        let open = || {
            if path.is_dir() {
                return from_folder(&Tree::survey(path)?);
            }
            super::check_unused(path, "copy the image")?;
            Ok(Self::named(path::absolute(path)?, Writes::Kept))
        };
        open().map(Some).with_context(|| cannot_use(path))
    }

    fn named(path: PathBuf, writes: Writes) -> Self {
        Self {
            path,
            writes,
            file: None,
        }
    }

    fn temporary(tree: &Tree, room_mib: u64) -> Result<Self> {
        ensure!(
            !tree.contains(&env::temp_dir()),
            "the temporary folder is inside it: set TMPDIR to another"
        );
        let file = tempfile::tempfile().context("cannot create a temporary file")?;
        e2fsprogs::fill(&file, tree, room_mib)?;
        Ok(Self {
            path: inherited_path(&file),
            writes: Writes::Unflushed,
            file: Some(file.into()),
        })
    }

    fn cached(tree: &Tree, room_mib: u64, cache: &Path) -> Result<Self> {
        let mut hasher = DefaultHasher::new();
        (tree.fingerprint, room_mib, e2fsprogs::OPTIONS).hash(&mut hasher);
        let path = cache.join(format!("{:016x}.img", hasher.finish()));
        // An image's time is that of its last use.
        if (File::open(&path).and_then(|file| file.set_modified(SystemTime::now()))).is_err() {
            fs::create_dir_all(cache)
                .with_context(|| format!("cannot make {}", cache.display()))?;
            remove_oldest(cache);
            write_image(tree, room_mib, &path)?;
        }
        Ok(Self::named(path, Writes::Discarded))
    }
}

/// The file appears whole, since several runs may want it at once.
fn write_image(tree: &Tree, room_mib: u64, path: &Path) -> Result<()> {
    let (folder, name) = (path.with_file_name(""), path.display());
    ensure!(
        !tree.contains(&folder),
        "its image {name} would be inside it"
    );
    let cannot_write = || format!("cannot write {name}");
    let draft = NamedTempFile::with_prefix_in(".rel4-root-", folder).with_context(cannot_write)?;
    e2fsprogs::fill(draft.as_file(), tree, room_mib)?;
    draft.persist(path).map(drop).with_context(cannot_write)
}

/// Makes room for one more image. The drafts of runs that were killed go the same way.
fn remove_oldest(cache: &Path) {
    let entries = fs::read_dir(cache).into_iter().flatten().flatten();
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_cached_key(|own| Reverse(own.metadata().and_then(|own| own.modified()).ok()));
    for entry in entries.iter().skip(CACHED_IMAGES - 1) {
        // Another run may have been faster.
        _ = fs::remove_file(entry.path());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_folders_image_is_kept_until_the_folder_changes() {
        let [folder, cache] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let large = File::create(folder.path().join("large")).unwrap();
        large.set_len(CACHE_FROM_BYTES).unwrap();
        let settings = Settings {
            linux_root: Some(folder.path().into()),
            ..Settings::default()
        };
        let open = |cache| Root::for_run(&settings, Some(cache)).unwrap().unwrap();
        let image = || {
            let path = open(cache.path()).path;
            (path.metadata().unwrap().ino(), path)
        };
        let mut last = image();
        assert_eq!(image(), last);
        for name in 0..CACHED_IMAGES {
            File::create(folder.path().join(name.to_string())).unwrap();
            assert_ne!(std::mem::replace(&mut last, image()).1, last.1);
        }
        assert_eq!(fs::read_dir(&cache).unwrap().count(), CACHED_IMAGES);

        let inside = folder.path().join("target");
        assert!(open(&inside).file.is_some() && !inside.exists());
    }
}

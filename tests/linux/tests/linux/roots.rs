//! The C programs, Debian's programs, and roots that hold them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs};

use rel4_disk_tests::{e2fsprogs, succeed};
use tempfile::TempDir;

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");
const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/linux");

/// Debian's programs. Without its mirror there are none, and the test that asks must end. Under CI
/// it fails instead.
pub fn debian() -> Option<&'static Path> {
    static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let folder = Path::new(BUILT).join("debian");
        let mut script = Command::new(Path::new(PACKAGE).join("../../.ci/linux-root"));
        script.arg("--remake").arg(&folder).arg("musl-dev=");
        let output = script.stdin(Stdio::null()).output().unwrap();
        if output.status.code() == Some(3) && env::var_os("CI").is_none() {
            // Unlike `eprintln!`, this is shown for a test that passes.
            let notice =
                b"Skipped: the tests with Debian's programs, as no mirror serves Debian 13.\n";
            std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
            return None;
        }
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script:?}:\n{errors}");
        Some(folder)
    });
    FOLDER.as_deref()
}

/// Builds `PROGRAM-LINKING` once, where both parts are arguments of `build-c`.
pub fn c_program(name: &str) -> PathBuf {
    static DONE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    let (program, linking) = name.split_once('-').unwrap();
    let musl_root = (linking == "musl").then(|| debian().unwrap());
    let file = Path::new(BUILT).join(name);
    let mut done = DONE.lock().unwrap_or_else(PoisonError::into_inner);
    if !done.contains(&file) {
        fs::create_dir_all(BUILT).unwrap();
        let mut script = Command::new(Path::new(PACKAGE).join("build-c"));
        succeed(script.args([program, linking]).arg(&file).args(musl_root));
        done.push(file.clone());
    }
    file
}

pub fn script(name: &str) -> PathBuf {
    Path::new(PACKAGE).join("scripts").join(name)
}

/// A root for one test, and a place beside it for other files.
pub struct Root {
    pub folder: PathBuf,
    pub outside: TempDir,
}

impl Root {
    /// One with no programs.
    pub fn bare() -> Self {
        let outside = tempfile::tempdir().unwrap();
        let folder = outside.path().join("a root");
        for name in ["dev", "mnt", "proc", "sys", "tmp"] {
            fs::create_dir_all(folder.join(name)).unwrap();
        }
        Self { folder, outside }
    }

    /// A copy of [`debian`].
    pub fn debian() -> Option<Self> {
        let (source, root) = (debian()?.join("."), Self::bare());
        succeed(Command::new("cp").arg("-a").arg(source).arg(&root.folder));
        Some(root)
    }

    /// Copies a file to the top of the root.
    pub fn add(&self, file: &Path) {
        fs::copy(file, self.folder.join(file.file_name().unwrap())).unwrap();
    }

    /// Makes an ext4 image of it.
    pub fn image(&self) -> PathBuf {
        let image = self.outside.path().join("root.img");
        let mut mke2fs = e2fsprogs("mke2fs");
        mke2fs.args(["-q", "-t", "ext4", "-b", "4096", "-d"]);
        succeed(mke2fs.arg(&self.folder).arg(&image).arg("128M"));
        image
    }
}

//! Checking a disk image with e2fsprogs.

use std::path::Path;
use std::process::Command;

/// A program of e2fsprogs, which is not on every user's PATH.
pub fn e2fsprogs(name: &str) -> Command {
    let file = Path::new("/usr/sbin").join(name);
    Command::new(if file.exists() {
        &file
    } else {
        Path::new(name)
    })
}

/// Runs a command, and returns its output.
///
/// # Panics
/// If it fails.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{text}",
        output.status
    );
    text
}

/// Replays the journal, and repairs nothing.
#[track_caller]
pub fn replay_journal(image: &Path) {
    succeed(
        e2fsprogs("e2fsck")
            .args(["-p", "-E", "journal_only"])
            .arg(image),
    );
}

/// Checks that the journal is empty, and that `e2fsck` finds nothing to repair.
#[track_caller]
pub fn assert_sound(image: &Path) {
    let report = succeed(e2fsprogs("e2fsck").arg("-fn").arg(image));
    // It offers some repairs without failing, and some changes that repair nothing.
    let is_sound = report.matches("? no").count() == report.matches("Optimize? no").count();
    assert!(
        is_sound && !report.contains("skipping journal recovery"),
        "{report}"
    );
}

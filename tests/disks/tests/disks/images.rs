//! Disks that `mke2fs` has made and filled.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, symlink};
use std::process::Command;

use rel4_disk_tests::{assert_sound, e2fsprogs, succeed};

use crate::pattern::pattern;
use crate::{Disk, option, run, run_well, with_drive};

/// A disk with files of every kind.
pub fn make(options: &[&str], size: &str) -> Disk {
    let disk = Disk::new();
    let files = disk.path("files");
    fs::create_dir_all(files.join("many")).unwrap();
    for index in 0..150 {
        fs::write(files.join(format!("many/{index:0100}")), [1]).unwrap();
    }
    fs::write(files.join("small"), "small").unwrap();
    fs::write(files.join(OsStr::from_bytes(b"not \xff text")), [1; 70_000]).unwrap();
    fs::write(files.join("gap"), [1, 2, 2]).unwrap();
    let sparse = File::create(files.join("sparse")).unwrap();
    (0..10).for_each(|index| sparse.write_all_at(&[1], index * 100_000).unwrap());
    symlink("/small", files.join("link")).unwrap();
    succeed(Command::new("mkfifo").arg(files.join("fifo")));
    let mut mke2fs = e2fsprogs("mke2fs");
    succeed(
        mke2fs
            .args(["-q", "-t", "ext4", "-d"])
            .arg(files)
            .args(options)
            .arg(&disk.image)
            .arg(size),
    );
    // It gives `many` an index, as Linux would have. It may say that it has changed something.
    e2fsprogs("e2fsck")
        .arg("-fyD")
        .arg(&disk.image)
        .output()
        .unwrap();
    disk
}

#[track_caller]
pub fn assert_has(console: &str, lines: &[&str]) {
    for line in lines {
        assert!(console.contains(line), "no `{line}` in:\n{console}");
    }
}

fn assert_whole(survey: &str) {
    let lines = [
        "/small: Ok((5, 537))",
        "/not \\xff text: Ok((70000, 70000))",
        "/sparse: Ok((900001, 10))",
        "/link -> Ok(\"/small\")",
        "/fifo: Err(Unsupported)",
    ];
    assert_has(survey, &lines);
    assert_eq!(survey.matches(": Ok((1, 1))").count(), 150);
}

fn read_and_change(options: &[&str], size: &str) {
    let disk = make(options, size);
    assert_whole(&run_well(&disk.attached(), &["survey"]));
    // As a power cut can leave it: the bytes of an append without its length.
    succeed(
        e2fsprogs("debugfs")
            .args(["-w", "-R", "set_inode_field gap size 1"])
            .arg(&disk.image),
    );
    let console = run_well(&disk.attached(), &["change"]);
    assert_has(&console, &["gap: Ok([1, 0, 0, 3])"]);
    assert_has(
        &console,
        &["write: Ok(())", "sync: Ok(())", "remove: Ok(())"],
    );
    assert_sound(&disk.image);
    let header = succeed(e2fsprogs("dumpe2fs").arg("-h").arg(&disk.image));
    assert!(
        header.contains(" clean\n") && !header.contains("not clean"),
        "{header}"
    );
    let mut cat = e2fsprogs("debugfs");
    let large = cat
        .args(["-R", "cat made/large"])
        .arg(&disk.image)
        .output()
        .unwrap();
    assert!(large.stdout == pattern(1, 0..300_000));
}

#[test]
fn a_default_image_is_read_and_changed() {
    read_and_change(&[], "32M");
}

#[test]
fn a_read_only_disk_is_read_and_left_alone() {
    let disk = make(&["-b", "4096"], "32M");
    let settings = with_drive(&format!(
        "format=raw,readonly=on,file={}",
        option(&disk.image)
    ));
    assert_whole(&run_well(&settings, &["survey"]));
    let console = run_well(&settings, &["change"]);
    assert_has(
        &console,
        &["write: Err(ReadOnlyFilesystem)", "sync: Ok(())"],
    );
}

#[test]
fn a_feature_that_is_not_supported_is_refused_and_nothing_is_changed() {
    for features in ["inline_data, casefold", "quota"] {
        let disk = make(&["-O", features], "32M");
        let before = fs::read(&disk.image).unwrap();
        assert_has(
            &run(&disk.attached(), &["mount"]).1,
            &[&format!("features: {features}"), "start: Unsupported"],
        );
        assert!(fs::read(&disk.image).unwrap() == before);
    }
}

#[test]
fn two_disks_are_served_at_once_and_keep_special_files_owners_and_times() {
    let (first, second) = (Disk::formatted(32), Disk::formatted(32));
    let drive = format!(
        "if=none,id=second,format=raw,file={}",
        option(&second.image)
    );
    let device = "virtio-blk-device,drive=second,serial=second";
    let settings = cargo_rel4::Settings {
        cores: 2,
        qemu_arguments: ["-drive", &drive, "-device", device].map(Into::into).into(),
        ..first.attached()
    };
    run_well(&settings, &["two-disks"]);
    let ask = |disk: &Disk, request: &str| {
        succeed(e2fsprogs("debugfs").args(["-R", request]).arg(&disk.image))
    };
    assert_sound(&first.image);
    assert_has(&ask(&first, "cat own"), &["the first disk"]);
    assert_sound(&second.image);
    let files = [
        (
            "block",
            "Type: block special    Mode:  0660",
            "number: 291:284280",
        ),
        (
            "char",
            "Type: character special    Mode:  0666",
            "number: 01:03",
        ),
        ("dir", "Type: directory    Mode:  03770", "Links: 2"),
        ("fifo", "Type: FIFO    Mode:  0600", "Links: 1"),
        ("file", "Type: regular    Mode:  06755", "Links: 1"),
        ("link", "Type: symlink    Mode:  0777", "\"../target\""),
        ("socket", "Type: socket    Mode:  0700", "Links: 1"),
    ];
    for (name, mode, detail) in files {
        let stat = ask(&second, &format!("stat {name}"));
        assert_has(&stat, &[mode, detail, "User: 100000   Group: 70001"]);
        assert_has(&stat, &["atime: 0x00001000", "mtime: 0x00002000"]);
    }
}

mod slow {
    use super::*;

    #[test]
    fn an_unoptimised_server_works() {
        let disk = Disk::formatted(32);
        let settings = cargo_rel4::Settings {
            debug: true,
            ..disk.attached()
        };
        run_well(&settings, &["workload", "1", "1"]);
        assert_sound(&disk.image);
    }

    #[test]
    fn a_large_image_is_read_and_changed() {
        read_and_change(&["-E", "lazy_itable_init,lazy_journal_init"], "64G");
    }

    #[test]
    fn images_without_a_journal_or_extents_are_read_and_changed() {
        read_and_change(&["-O", "^has_journal", "-b", "2048"], "32M");
        read_and_change(&["-O", "^extent,^64bit", "-b", "4096"], "32M");
    }
}

//! Disks that are missing, damaged or failing.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rel4_disk_tests::{assert_sound, e2fsprogs, replay_journal, succeed};

use crate::images::{assert_has, make};
use crate::{Disk, option, run, run_well, settings, with_drive};

const BLOCK: u64 = 4096;

fn sample() -> Disk {
    make(&["-b", "4096"], "32M")
}

fn debugfs(disk: &Disk, request: &str) -> String {
    succeed(
        e2fsprogs("debugfs")
            .args(["-w", "-R", request])
            .arg(&disk.image),
    )
}

/// Where a block of a file is on the disk, in bytes.
fn offset_of(disk: &Disk, file: &str, block: u64) -> u64 {
    let answer = debugfs(disk, &format!("bmap {file} {block}"));
    answer.lines().next().unwrap().parse::<u64>().unwrap() * BLOCK
}

fn overwrite(disk: &Disk, offset: u64, bytes: &[u8]) {
    let file = File::options().write(true).open(&disk.image).unwrap();
    file.write_all_at(bytes, offset).unwrap();
}

/// The disk, on which requests of this kind fail if they touch the byte at `offset`.
fn failing(disk: &Disk, kind: &str, offset: u64) -> cargo_rel4::Settings {
    let rule = format!("event=none,iotype={kind},errno=5,sector={}", offset / 512);
    let rule = Vec::from_iter(rule.split(',').map(|part| format!("inject-error.0.{part}")));
    let image = option(&disk.image);
    with_drive(&format!(
        "driver=blkdebug,image.filename={image},werror=report,{}",
        rule.join(",")
    ))
}

#[test]
fn a_missing_disk_is_named_with_the_setting_that_adds_one() {
    let (status, console) = run(&settings(), &["mount"]);
    assert_eq!(status, 1);
    assert_has(&console, &["set `disk` or `scratch-disk`"]);
}

#[test]
fn a_disk_without_a_sound_superblock_is_refused_and_left_alone() {
    let (other, damaged) = (Disk::new(), sample());
    fs::write(&other.image, "other data".repeat(1 << 12)).unwrap();
    overwrite(&damaged, 1024, &[0xff; 4]);
    for disk in [other, damaged] {
        let before = fs::read(&disk.image).unwrap();
        let settings = with_drive(&format!("format=raw,file={}", option(&disk.image)));
        assert_has(&run(&settings, &["mount"]).1, &["start: Damaged"]);
        assert!(fs::read(&disk.image).unwrap() == before);
    }
}

#[test]
fn damage_to_some_files_leaves_the_others_readable() {
    let disk = sample();
    debugfs(&disk, "set_inode_field sparse block[4] 4000000");
    overwrite(&disk, offset_of(&disk, "many", 1) + 100, &[0xff; 8]);
    let console = run_well(&disk.attached(), &["survey"]);
    assert_has(
        &console,
        &[
            "/sparse: Err(Damaged)",
            "/many: Damaged",
            "/small: Ok((5, 537))",
        ],
    );
}

#[test]
fn a_failed_read_fails_only_its_file() {
    let disk = sample();
    let console = run_well(
        &failing(&disk, "read", offset_of(&disk, "small", 0)),
        &["survey"],
    );
    assert_has(&console, &["/small: Err(Io)", "/sparse: Ok((900001, 10))"]);
}

#[test]
fn after_a_failed_write_no_sync_succeeds_and_the_disk_stays_sound() {
    let (disk, twin) = (sample(), Disk::new());
    // The same changes put the file in the same place.
    fs::copy(&disk.image, &twin.image).unwrap();
    run_well(&twin.attached(), &["change"]);
    let (status, console) = run(
        &failing(&disk, "write", offset_of(&twin, "made/large", 9)),
        &["change"],
    );
    assert_eq!(status, 1);
    assert_has(
        &console,
        &["sync: Err(Io)", "remove: Err(Io)", "read: Ok(\"small\")"],
    );
    replay_journal(&disk.image);
    assert_sound(&disk.image);
}

mod slow {
    use super::*;

    /// Without checksums, the damage reaches the code that reads each structure.
    #[test]
    fn random_damage_gives_errors_and_no_crash() {
        let disk = make(&["-b", "4096", "-O", "^metadata_csum", "-N", "256"], "16M");
        let sound = fs::read(&disk.image).unwrap();
        let used = Vec::from_iter(
            (2048..sound.len())
                .step_by(4)
                .filter(|&at| sound[at] > 1 && sound[at] != b'0'),
        );
        for seed in 0..4 {
            let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), sound.clone());
            (0..20).for_each(|_| {
                bytes[used[random.usize(..used.len())] + random.usize(..4)] = random.u8(..)
            });
            fs::write(&disk.image, bytes).unwrap();
            for job in ["survey", "change"] {
                let (status, console) = run(&disk.attached(), &[job]);
                assert!(
                    status <= 1 && !console.contains("panicked"),
                    "seed {seed}:\n{console}"
                );
            }
        }
    }
}

//! What a power cut leaves of the workload of `files-peer`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use cargo_rel4::{Event, Settings};
use fastrand::Rng;
use rel4_disk_tests::{assert_sound, e2fsprogs, replay_journal, succeed};

use crate::pattern::{pattern, version};
use crate::write_log::{self, Request};
use crate::{Disk, option, run_well, start, with_drive};

/// The highest number that the guest has reported as synced, for each file.
#[derive(Debug, Default)]
struct Synced(BTreeMap<String, u64>);

impl Synced {
    fn read(&mut self, text: &str) {
        for report in text.split("synced ").skip(1) {
            let report = report
                .split_once(';')
                .and_then(|(report, _)| report.split_once(' '));
            if let Some((name, Ok(number))) = report.map(|(name, number)| (name, number.parse())) {
                let highest = self.0.entry(name.into()).or_default();
                *highest = u64::max(*highest, number);
            }
        }
    }

    /// Each file has at least what was synced, and nothing that was never written to it.
    fn check(&self, image: &Path) {
        assert_sound(image);
        for (name, index) in ["log0", "log1", "value0", "value1"].into_iter().zip(0..) {
            let mut cat = e2fsprogs("debugfs");
            let bytes = cat
                .args(["-R", &format!("cat {name}")])
                .arg(image)
                .output()
                .unwrap()
                .stdout;
            let (number, expected) = match bytes
                .first_chunk()
                .map(|&first| u64::from_le_bytes(first))
            {
                Some(number) if name.starts_with("value") => (number, version(number % (1 << 31))),
                _ => (bytes.len() as u64, pattern(index, 0..bytes.len() as u64)),
            };
            assert!(bytes == expected, "{name} has wrong bytes, at {number}");
            let synced = self.0.get(name).copied().unwrap_or(0);
            assert!(
                number >= synced,
                "{name} is at {number}, but {synced} was synced"
            );
        }
    }
}

/// Kills QEMU at random moments, each time on the disk that the last run has left.
fn kill_repeatedly(disk: &Disk, cores: usize, cuts: u64) {
    let (mut random, mut synced) = (Rng::new(), Synced::default());
    println!("seed {}", random.get_seed());
    let settings = Settings {
        cores,
        ..disk.attached()
    };
    for cut in 0..cuts {
        let mut machine = start(
            &settings,
            &["workload", &random.u32(..).to_string(), "1000000"],
        );
        let (mut console, reports) = (String::new(), random.usize(1..40));
        while console.matches(';').count() < reports {
            match machine.next_event().unwrap() {
                Event::Output(bytes) => console += &String::from_utf8_lossy(&bytes),
                event => panic!("{event:?}:\n{console}"),
            }
        }
        std::thread::sleep(Duration::from_micros(random.u64(..50_000)));
        synced.read(&(console + &String::from_utf8_lossy(&machine.kill())));
        // Every other time the replay is left to the server.
        let copy = disk.path("copy.img");
        fs::copy(&disk.image, &copy).unwrap();
        let checked = if cut % 2 == 0 { &copy } else { &disk.image };
        replay_journal(checked);
        synced.check(checked);
    }
    run_well(&settings, &["mount"]);
    assert!(!synced.0.is_empty());
    synced.check(&disk.image);
    let listing = succeed(e2fsprogs("debugfs").args(["-R", "ls"]).arg(&disk.image));
    assert!(!listing.contains("removed"), "{listing}");
}

/// A killed QEMU loses nothing that the host has. A disk loses any of the writes since its last flush.
/// So this records one run, and checks such a disk for every `step`th flush.
fn lose_unflushed_writes(disk: &Disk, rounds: &str, step: usize) {
    let (log, flushed, cut) = (
        disk.path("log"),
        disk.path("flushed.img"),
        disk.path("cut.img"),
    );
    fs::copy(&disk.image, &flushed).unwrap();
    File::create(&log).unwrap();
    let (image, log_file) = (option(&disk.image), option(&log));
    let drive = format!("driver=blklogwrites,file.filename={image},log.filename={log_file}");
    run_well(&with_drive(&drive), &["workload", "1", rounds]);
    assert_sound(&disk.image);

    let log = fs::read(log).unwrap();
    let requests = write_log::parse(&log);
    let (mut random, mut synced) = (Rng::with_seed(1), Synced::default());
    let mut cuts = 0;
    let batches = requests.split(|request| matches!(request, Request::Flush));
    for (index, batch) in batches.filter(|batch| !batch.is_empty()).enumerate() {
        let writes = Vec::from_iter(batch.iter().filter_map(|request| match *request {
            Request::Write { offset, bytes } => Some((offset, bytes)),
            Request::Flush => None,
        }));
        // The guest wrote each report after its sync had returned.
        (writes.iter()).for_each(|(_, bytes)| synced.read(&String::from_utf8_lossy(bytes)));
        if index % step == 0 {
            fs::copy(&flushed, &cut).unwrap();
            let file = File::options().write(true).open(&cut).unwrap();
            let blocks = (writes.iter())
                .flat_map(|&(offset, bytes)| (offset..).step_by(4096).zip(bytes.chunks(4096)));
            (blocks.filter(|_| random.bool()))
                .for_each(|(offset, bytes)| file.write_all_at(bytes, offset).unwrap());
            println!("a cut in batch {index}");
            replay_journal(&cut);
            synced.check(&cut);
            cuts += 1;
        }
        let file = File::options().write(true).open(&flushed).unwrap();
        (writes.iter()).for_each(|&(offset, bytes)| file.write_all_at(bytes, offset).unwrap());
    }
    assert!(cuts >= 20 && synced.0.len() == 4, "{cuts} cuts, {synced:?}");
    assert!(fs::read(flushed).unwrap() == fs::read(&disk.image).unwrap());
}

#[test]
fn what_was_synced_survives_a_killed_qemu() {
    kill_repeatedly(&Disk::formatted(64), 1, 3);
}

#[test]
fn what_was_synced_survives_the_loss_of_unflushed_writes() {
    lose_unflushed_writes(&Disk::formatted(32), "4", 1);
}

mod slow {
    use super::*;
    use crate::images::make;

    #[test]
    fn it_survives_many_kills_on_four_cores() {
        kill_repeatedly(&make(&["-b", "4096"], "64M"), 4, 8);
    }

    /// The run is long enough for the journal to be emptied and used again.
    #[test]
    fn it_survives_unflushed_writes_in_a_long_run_with_small_blocks() {
        lose_unflushed_writes(&make(&["-b", "1024"], "24M"), "40", 7);
    }
}

//! The file server, on disks that the host prepares and checks.

extern crate alloc;

mod faults;
mod images;
#[path = "../../../files/src/pattern.rs"]
mod pattern;
mod power_cuts;
mod write_log;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use cargo_rel4::{Ending, Event, Job, Machine, Settings, System};
use rel4_network_tests::{build, chosen_qemu};
use tempfile::TempDir;

static OPTIMISED: LazyLock<System> = LazyLock::new(|| peer(false));
static UNOPTIMISED: LazyLock<System> = LazyLock::new(|| peer(true));

fn peer(debug: bool) -> System {
    build(
        "files-peer",
        &Settings {
            debug,
            ..Settings::default()
        },
    )
    .unwrap()
}

/// A disk image in a folder of its own.
struct Disk {
    folder: TempDir,
    image: PathBuf,
}

impl Disk {
    /// Its file does not exist yet.
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let image = folder.path().join("disk.img");
        Self { folder, image }
    }

    /// As the tool makes one.
    fn formatted(mebibytes: u64) -> Self {
        let disk = Self::new();
        cargo_rel4::prepare_disk(&disk.image, mebibytes).unwrap();
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// With the setting `disk`.
    fn attached(&self) -> Settings {
        Settings {
            disk: Some(self.image.clone()),
            ..settings()
        }
    }
}

fn settings() -> Settings {
    Settings {
        timeout: Some(Duration::from_secs(240)),
        ..chosen_qemu().unwrap().settings()
    }
}

/// Attaches a disk with these options of QEMU's `-drive`, past the tool's checks.
fn with_drive(options: &str) -> Settings {
    let drive = format!("if=none,id=disk,{options}");
    Settings {
        qemu_arguments: ["-drive", &drive, "-device", "virtio-blk-device,drive=disk"]
            .map(Into::into)
            .into(),
        ..settings()
    }
}

/// A path as the value of one of QEMU's options.
fn option(path: &Path) -> String {
    path.to_str().unwrap().replace(',', ",,")
}

fn start(settings: &Settings, arguments: &[&str]) -> Machine<'static> {
    let job = Job {
        arguments: &Vec::from_iter(arguments.iter().map(ToString::to_string)),
        ..Job::default()
    };
    let system = if settings.debug {
        &UNOPTIMISED
    } else {
        &OPTIMISED
    };
    Machine::start(system, settings, job).unwrap()
}

/// Runs a job of `files-peer` to its end, and returns its status and its output.
fn run(settings: &Settings, arguments: &[&str]) -> (u8, String) {
    let (mut machine, mut console) = (start(settings, arguments), String::new());
    loop {
        match machine.next_event().unwrap() {
            Event::Output(bytes) => console += &String::from_utf8_lossy(&bytes).replace('\r', ""),
            Event::Ended(Ending::Exited(status)) => return (status, console),
            Event::Ended(ending) => panic!("the guest {ending}:\n{console}"),
            _ => {}
        }
    }
}

#[track_caller]
fn run_well(settings: &Settings, arguments: &[&str]) -> String {
    let (status, console) = run(settings, arguments);
    assert_eq!(status, 0, "{console}");
    console
}

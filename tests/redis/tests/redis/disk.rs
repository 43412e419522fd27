//! A disk image, as e2fsprogs sees it.

use std::fs;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rel4_disk_tests::{assert_sound, e2fsprogs, replay_journal, succeed};
use rel4_network_tests::PATIENCE;
use tempfile::TempDir;

use crate::server::Server;

const IMAGE: &str = "disk.img";
const BLOCK: usize = 4096;

pub struct Disk {
    folder: TempDir,
    path: String,
    size: &'static str,
}

impl Disk {
    /// The first boot creates it.
    pub fn new(size: &'static str) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join(IMAGE).to_str().unwrap().into();
        Self { folder, path, size }
    }

    pub fn settings(&self) -> [(&str, &str); 2] {
        [("disk", &self.path), ("disk-size", self.size)]
    }

    pub fn boot(&self, cores: &str) -> Server {
        Server::start(&[&self.settings()[..], &[("cores", cores)]].concat())
    }

    /// Boots with a slow disk, which also fails the first write to the last block of this file.
    pub fn boot_faulty(&self, name: &str, bytes_per_second: usize, arguments: &[&str]) -> Server {
        let request = format!("bmap {name} {}", self.read(name).len() / BLOCK);
        let answer = self.run("debugfs", &["-R", &request, IMAGE]);
        let block = answer.lines().next().unwrap().parse::<usize>().unwrap();
        let sector = format!("sector={}", block * BLOCK / 512);
        let rule = ["event=none", "iotype=write", "errno=5", "once=on", &sector];
        let drive = format!(
            "if=none,id=disk,driver=blkdebug,image.filename={},werror=report,\
             throttling.bps-write={bytes_per_second},inject-error.0.{}",
            self.path.replace(',', ",,"),
            rule.join(",inject-error.0."),
        );
        let qemu = format!("-drive '{drive}' -device virtio-blk-device,drive=disk");
        Server::try_start(&[("qemu-arg", &qemu)], arguments).unwrap()
    }

    /// Waits until the image has this text anywhere.
    pub fn until_written(&self, text: &str) {
        let (start, mut grep) = (Instant::now(), Command::new("grep"));
        grep.env("LC_ALL", "C").args(["-qzF", text, &self.path]);
        while !grep.status().unwrap().success() {
            assert!(start.elapsed() < PATIENCE, "no `{text}`");
            thread::sleep(Duration::from_millis(50));
        }
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        succeed(e2fsprogs(program).current_dir(&self.folder).args(arguments))
    }

    pub fn assert_clean(&self) {
        let header = self.run("dumpe2fs", &["-h", IMAGE]);
        assert!(!header.contains("needs_recovery"), "{header}");
        assert_sound(self.path.as_ref());
    }

    /// It works on a copy, so that the next boot has to replay the journal too.
    pub fn assert_clean_after_replay(&self) {
        let copy = self.folder.path().join("copy.img");
        succeed(
            Command::new("cp")
                .args(["--sparse=always", &self.path])
                .arg(&copy),
        );
        replay_journal(&copy);
        assert_sound(&copy);
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        self.run("debugfs", &["-R", &format!("dump {name} dumped"), IMAGE]);
        fs::read(self.folder.path().join("dumped")).unwrap()
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.folder.path().join("new"), bytes).unwrap();
        for request in [format!("rm {name}"), format!("write new {name}")] {
            self.run("debugfs", &["-w", "-R", &request, IMAGE]);
        }
    }

    pub fn free_bytes(&self) -> usize {
        let header = self.run("dumpe2fs", &["-h", IMAGE]);
        let blocks = header
            .lines()
            .find_map(|line| line.strip_prefix("Free blocks:"));
        blocks.unwrap().trim().parse::<usize>().unwrap() * BLOCK
    }
}

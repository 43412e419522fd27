//! A disk image, as e2fsprogs sees it.

use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::server::{Server, output};

const IMAGE: &str = "disk.img";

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

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let path = env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
        let mut command = Command::new(program);
        output((command.env("PATH", path).current_dir(&self.folder)).args(arguments))
    }

    pub fn assert_clean(&self) {
        let header = self.run("dumpe2fs", &["-h", IMAGE]);
        assert!(!header.contains("needs_recovery"), "{header}");
        self.check(IMAGE);
    }

    /// It works on a copy, so that the next boot has to replay the journal too.
    pub fn assert_clean_after_replay(&self) {
        self.run("cp", &["--sparse=always", IMAGE, "copy.img"]);
        self.run("e2fsck", &["-p", "-E", "journal_only", "copy.img"]);
        self.check("copy.img");
    }

    fn check(&self, image: &str) {
        // Its status is 0 even after some questions. An offer to optimise a sound file is no fault.
        let report = self.run("e2fsck", &["-fn", image]);
        let is_fault = |line: &str| line.ends_with("? no") && !line.ends_with("Optimize? no");
        assert!(!report.lines().any(is_fault), "{report}");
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
        blocks.unwrap().trim().parse::<usize>().unwrap() * 4096
    }
}

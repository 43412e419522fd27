//! Running the tool as a user would, and judging what it printed.
#![allow(dead_code, reason = "each test binary uses a part")]

pub mod terminal;
pub mod tree;

use std::env;
use std::fs;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use cargo_rel4::TARGET;
use tempfile::TempDir;

pub const TOOL: &str = env!("CARGO_BIN_EXE_cargo-rel4");

pub fn guest_source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/guests")
        .join(name)
}

/// A command that finds the tool on its PATH, and none of the developer's own settings.
pub fn command(program: &str, directory: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("REL4_"))
    {
        command.env_remove(name);
    }
    let path = env::var_os("PATH").unwrap();
    let folders = [Path::new(TOOL).with_file_name("")]
        .into_iter()
        .chain(env::split_paths(&path));
    command.env("PATH", env::join_paths(folders).unwrap());
    command.current_dir(directory);
    command
}

/// The tool, in this repository.
pub fn tool() -> Command {
    command(TOOL, Path::new(env!("CARGO_MANIFEST_DIR")))
}

pub fn plain_root_task() -> (TempDir, PathBuf) {
    build_guest("plain.rs", &[])
}

/// Builds one file of `guests`, with these absolute symbols, each as `NAME=VALUE`.
pub fn build_guest(source: &str, symbols: &[&str]) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("plain task.elf");
    let mut rustc = Command::new("rustc");
    rustc
        .args(["--edition=2024", "--target", TARGET, "-o"])
        .arg(&file);
    rustc.args((symbols.iter()).map(|symbol| format!("-Clink-arg=--defsym={symbol}")));
    run(rustc.arg(guest_source(source))).exits(0);
    (folder, file)
}

/// Different ports of 127.0.0.1 that were free a moment ago, for TCP and UDP.
pub fn free_ports<const N: usize>() -> [u16; N] {
    let attempt = |_| {
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        UdpSocket::bind(tcp.local_addr().unwrap())
            .is_ok()
            .then_some(tcp)
    };
    let listeners = [(); N].map(|()| (0..100).find_map(attempt).unwrap());
    listeners.map(|tcp| tcp.local_addr().unwrap().port())
}

pub fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Ends the tool, and with it QEMU.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    Outcome {
        status: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(
            self.status,
            Some(status),
            "\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Standard output holds these, in this order.
    #[track_caller]
    pub fn prints(&self, texts: &[&str]) -> &Self {
        let mut rest = self.stdout.as_str();
        for text in texts {
            let Some((_, after)) = rest.split_once(text) else {
                panic!("{text:?} is missing or out of order in:\n{}", self.stdout);
            };
            rest = after;
        }
        self
    }

    /// The tool gave up with one line that holds all of these.
    #[track_caller]
    pub fn refuses(&self, texts: &[&str]) {
        self.exits(2);
        assert_eq!(self.stderr.lines().count(), 1, "{self:?}");
        assert!(self.stderr.starts_with("error: "), "{self:?}");
        assert!(
            texts.iter().all(|text| self.stderr.contains(text)),
            "{self:?}"
        );
    }
}

//! Running a Linux program on the server, or under qemu-user.

use std::env;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Child, Command};

pub const TOOL: &str = env!("CARGO_BIN_EXE_linux-tests-tool");

/// Lets the C programs run the cases that are only for the server.
pub const ALLOW_SERVER_CASES: &str = "--env=REL4_LINUX_TESTS=1";

/// A command that has, of the developer's own settings, only the choice of QEMU.
pub fn command(program: &str, directory: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("REL4_") && text != "REL4_QEMU" && text != "REL4_FIRMWARE" {
            command.env_remove(name);
        }
    }
    command.current_dir(directory);
    command
}

/// `linux ROOT FLAGS -- PROGRAM`.
pub fn linux(root: &Path, flags: &[&str], program: &[&str]) -> Command {
    let mut tool = command(TOOL, env!("CARGO_MANIFEST_DIR").as_ref());
    tool.arg("linux").arg(root).arg("--timeout=300");
    tool.args(flags).arg("--").args(program);
    tool
}

/// Runs `program` in `directory`, with the libraries of `root`.
pub fn qemu_user(program: &Path, root: Option<&Path>, directory: &Path) -> Command {
    let folders = env::var_os("PATH").unwrap();
    let emulator = env::split_paths(&folders)
        .map(|folder| folder.join("qemu-riscv64"))
        .find(|file| file.exists())
        .expect("qemu-riscv64 is not installed: Debian has it in qemu-user");
    let mut command = Command::new(&emulator);
    command.env_clear().env("EMULATOR", emulator);
    command.envs(root.map(|root| ("QEMU_LD_PREFIX", root)));
    command.arg(program).current_dir(directory);
    command
}

/// Ends the tool, and with it QEMU.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub struct Outcome {
    status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Outcome {
    run_with_input(command, b"")
}

pub fn run_with_input(command: &mut Command, input: &[u8]) -> Outcome {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    let output = command.stdin(file).output().unwrap();
    Outcome {
        status: output.status.code(),
        stdout: output.stdout,
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

impl Outcome {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into()
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        self.check(self.status == Some(status), &format!("status {status}"))
    }

    /// Its standard output is exactly `text`.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        self.check(self.text() == text, &format!("this output:\n{text}"))
    }

    /// Its standard error contains `text`.
    #[track_caller]
    pub fn reports(&self, text: &str) -> &Self {
        self.check(self.stderr.contains(text), &format!("an error with {text}"))
    }

    #[track_caller]
    fn check(&self, holds: bool, expected: &str) -> &Self {
        let (status, output, errors) = (self.status, self.text(), &self.stderr);
        assert!(
            holds,
            "expected {expected}\n--- status: {status:?}\n--- output:\n{output}\n--- errors:\n{errors}"
        );
        self
    }
}

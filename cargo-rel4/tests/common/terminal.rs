//! A pseudo-terminal to run the tool on.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::tcgetattr;

use super::{Running, TOOL, command};

/// A script of `sh` on a pseudo-terminal of its own, in which `$0` is the tool.
pub struct Terminal {
    pub shell: Running,
    master: File,
    settings: String,
    /// What it has shown after the last text that was expected.
    shown: String,
}

impl Terminal {
    pub fn start(script: &str) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC);
        let master = File::from(master.unwrap());
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let name = ptsname(&master, []).unwrap().into_string().unwrap();
        let mut options = fs::OpenOptions::new();
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, nix::libc::O_NOCTTY);
        let slave = options.read(true).write(true).open(name).unwrap();
        let slave = || slave.try_clone().unwrap();
        let settings = format!("{:?}", tcgetattr(&master).unwrap());

        let mut shell = command("setsid", Path::new(env!("CARGO_MANIFEST_DIR")));
        shell.args(["--ctty", "sh", "-c", script, TOOL]);
        shell.stdin(slave()).stdout(slave()).stderr(slave());
        Self {
            shell: Running(shell.spawn().unwrap()),
            master,
            settings,
            shown: String::new(),
        }
    }

    /// Types the keys, and returns what is shown before `text`.
    #[track_caller]
    pub fn expect(&mut self, keys: &str, text: &str) -> String {
        self.master.write_all(keys.as_bytes()).unwrap();
        loop {
            if let Some((before, after)) = self.shown.clone().split_once(text) {
                self.shown = after.into();
                return before.into();
            }
            let mut bytes = [0; 1024];
            let count = self.master.read(&mut bytes).unwrap_or(0);
            assert!(count > 0, "{text:?} is not in {:?}", self.shown);
            self.shown += &String::from_utf8_lossy(&bytes[..count]);
        }
    }

    /// Waits for the script, which must leave the terminal's settings as they were.
    #[track_caller]
    pub fn finish(mut self) -> std::process::ExitStatus {
        let status = self.shell.0.wait().unwrap();
        let settings = format!("{:?}", tcgetattr(&self.master).unwrap());
        assert_eq!(settings, self.settings);
        status
    }
}

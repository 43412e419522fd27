//! A child process that never outlives the tool.
//!
//! Dropping it ends it, and so does an interrupt or a termination request to the tool. On Linux the
//! kernel ends it when the tool dies in any other way.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempPath;

use crate::recording::Recording;

struct Entry {
    child: Child,
    /// The files that it has yet to open.
    files: Vec<TempPath>,
    recordings: Vec<Recording>,
}

static CHILDREN: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

fn children() -> MutexGuard<'static, Vec<Entry>> {
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Process {
    id: u32,
    /// Its standard output, and when each piece came. A thread reads ahead without limit, as QEMU
    /// drops what a full pipe refuses.
    pub output: Receiver<(Vec<u8>, Instant)>,
    errors: Option<JoinHandle<String>>,
}

impl Process {
    /// Starts `command`. `files` are for it to open, and are removed when it ends.
    /// It inherits `sockets` under their present numbers. `recordings` are written when it has ended.
    pub fn spawn(
        mut command: Command,
        files: Vec<TempPath>,
        sockets: Vec<OwnedFd>,
        recordings: Vec<Recording>,
    ) -> io::Result<Self> {
        static WATCH: Once = Once::new();
        WATCH.call_once(end_children_on_signal);

        // In a group of its own it misses Ctrl-C, on which QEMU would exit as if the guest had passed.
        command.process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let parent = std::process::id();
        // SAFETY: the closure allocates nothing, and makes only async-signal-safe calls.
        unsafe { command.pre_exec(move || prepare_child(parent, &sockets)) };

        let (started, start) = mpsc::channel();
        let (sender, output) = mpsc::channel();
        // Linux ties the child to the thread that spawned it, and this one lives as long as the child.
        thread::spawn(move || {
            let mut child = match command.spawn() {
                Ok(child) => child,
                Err(error) => return drop(started.send(Err(error))),
            };
            // It holds this process's copies of the sockets, which would hide the child's end.
            drop(command);
            let mut stdout = child.stdout.take().expect("it is piped");
            let stderr = child.stderr.take().expect("it is piped");
            let id = child.id();
            children().push(Entry {
                child,
                files,
                recordings,
            });
            let _ = started.send(Ok((id, stderr)));
            let mut buffer = [0; 4096];
            loop {
                match stdout.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Ok(0) | Err(_) => break,
                    Ok(length) => drop(sender.send((buffer[..length].to_vec(), Instant::now()))),
                }
            }
            drop(sender);
            // The end of this thread would kill a child that is still exiting.
            while is_running(id) {
                thread::sleep(Duration::from_millis(1));
            }
        });
        let (id, stderr) = start.recv().expect("the thread answers before it ends")?;
        let errors = thread::spawn(|| io::read_to_string(stderr).unwrap_or_default());
        Ok(Self {
            id,
            output,
            errors: Some(errors),
        })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Removes its files early, so that a tool that is killed does not leave them behind.
    pub fn remove_files(&self) {
        with_child(self.id, |entry| entry.files.clear());
    }

    /// Ends it with SIGKILL, and waits until it is gone.
    pub fn kill(&self) {
        (children().extract_if(.., |entry| entry.child.id() == self.id)).for_each(end);
    }

    pub fn is_running(&self) -> bool {
        is_running(self.id)
    }

    /// Call it once `output` has closed. Returns the status and the standard error.
    pub fn wait(&mut self) -> io::Result<(ExitStatus, String)> {
        let status = with_child(self.id, |entry| entry.child.wait());
        let status = status.ok_or_else(|| io::Error::other("the process has been killed"))??;
        let errors = self.errors.take().and_then(|reader| reader.join().ok());
        Ok((status, errors.unwrap_or_default()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn with_child<T>(id: u32, action: impl FnOnce(&mut Entry) -> T) -> Option<T> {
    let mut children = children();
    (children.iter_mut().find(|entry| entry.child.id() == id)).map(action)
}

fn is_running(id: u32) -> bool {
    matches!(
        with_child(id, |entry| entry.child.try_wait()),
        Some(Ok(None))
    )
}

fn end(mut entry: Entry) {
    // Both fail only if it is gone already.
    let _ = entry.child.kill();
    let _ = entry.child.wait();
    entry.recordings.into_iter().for_each(Recording::finish);
}

fn end_children_on_signal() {
    let mut signals = Signals::new([SIGINT, SIGTERM]).expect("both signals may be handled");
    thread::spawn(move || {
        for signal in &mut signals {
            // The lock stays taken, so that nobody reports these deaths as failures.
            let mut children = children();
            children.drain(..).for_each(end);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
}

/// Runs in the child, between `fork` and `exec`.
fn prepare_child(parent: u32, sockets: &[OwnedFd]) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    // The tool may have died before the request took effect.
    if std::os::unix::process::parent_id() != parent {
        return Err(io::ErrorKind::Interrupted.into());
    }
    for socket in sockets {
        rustix::io::fcntl_setfd(socket, rustix::io::FdFlags::empty())?;
    }
    Ok(())
}

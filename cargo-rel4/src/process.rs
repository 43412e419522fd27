//! A child process that never outlives the tool.
//!
//! Dropping it ends it, and so does an interrupt, a hang-up or a termination request to the tool. On
//! Linux the kernel ends it when the tool dies in any other way.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::ptr;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::libc;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempPath;

use crate::recording::Recording;
use crate::terminal::Terminal;

/// What a process gets, and what has to happen at its end.
#[derive(Default)]
pub struct Belongings {
    /// It inherits them under their present numbers.
    pub descriptors: Vec<OwnedFd>,
    /// The files that it has yet to open. They are removed.
    pub files: Vec<TempPath>,
    /// They are written.
    pub recordings: Vec<Recording>,
    /// It is restored.
    pub terminal: Option<Arc<Terminal>>,
}

/// The path by which a process opens a file that is among its descriptors.
pub fn inherited_path(file: &impl AsRawFd) -> PathBuf {
    format!("/dev/fd/{}", file.as_raw_fd()).into()
}

/// Bytes from the process.
pub enum Arrival {
    /// A piece of its standard output, and when it came.
    Stdout(Vec<u8>, Instant),
    /// What the guest has written to the stream with this index.
    Stream(usize, Vec<u8>),
}

struct Entry {
    child: Child,
    belongings: Belongings,
}

static CHILDREN: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

fn children() -> MutexGuard<'static, Vec<Entry>> {
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Process {
    id: u32,
    /// It closes with the standard output. A thread reads that ahead without limit, as QEMU drops what
    /// a full pipe refuses.
    pub output: Receiver<Arrival>,
    /// The way into `output` for other threads, which does not keep it open.
    pub sender: Weak<Sender<Arrival>>,
    errors: Option<JoinHandle<String>>,
}

impl Process {
    pub fn spawn(mut command: Command, mut belongings: Belongings) -> io::Result<Self> {
        static WATCH: Once = Once::new();
        WATCH.call_once(end_children_on_signal);

        // In a group of its own it misses Ctrl-C, on which QEMU would exit as if the guest had passed.
        command.process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let parent = std::process::id();
        let descriptors = mem::take(&mut belongings.descriptors);
        // SAFETY: the closure allocates nothing, and makes only async-signal-safe calls.
        unsafe { command.pre_exec(move || prepare_child(parent, &descriptors)) };

        let (started, start) = mpsc::channel();
        let (sender, output) = mpsc::channel();
        let sender = Arc::new(sender);
        let weak_sender = Arc::downgrade(&sender);
        // Linux ties the child to the thread that spawned it, and this one lives as long as the child.
        thread::spawn(move || {
            let mut child = match command.spawn() {
                Ok(child) => child,
                Err(error) => return drop(started.send(Err(error))),
            };
            // It holds this process's copies of the descriptors, which would hide the child's end.
            drop(command);
            let mut stdout = child.stdout.take().expect("it is piped");
            let stderr = child.stderr.take().expect("it is piped");
            let id = child.id();
            children().push(Entry { child, belongings });
            let _ = started.send(Ok((id, stderr)));
            let mut buffer = [0; 4096];
            loop {
                match stdout.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Ok(0) | Err(_) => break,
                    Ok(length) => {
                        _ = sender.send(Arrival::Stdout(buffer[..length].into(), Instant::now()))
                    }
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
            sender: weak_sender,
            errors: Some(errors),
        })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Removes its files early, so that a tool that is killed does not leave them behind.
    pub fn remove_files(&self) {
        with_child(self.id, |entry| entry.belongings.files.clear());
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
    let Belongings {
        recordings,
        terminal,
        ..
    } = entry.belongings;
    terminal.inspect(|terminal| terminal.release());
    recordings.into_iter().for_each(Recording::finish);
}

fn end_children_on_signal() {
    // `nohup` has the tool ignore a hang-up, and a shell does that for SIGQUIT in a background job.
    let optional = [SIGHUP, SIGQUIT]
        .into_iter()
        .filter(|&own| !is_ignored(own));
    let mut signals = Signals::new(optional.chain([SIGINT, SIGTERM])).expect("they may be handled");
    thread::spawn(move || {
        for signal in &mut signals {
            // The lock stays taken, so that nobody reports these deaths as failures.
            let mut children = children();
            children.drain(..).for_each(end);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
}

fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::uninit();
    // SAFETY: without a new action the call changes nothing, and it has filled `action` if it gives 0.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init_ref().sa_sigaction == libc::SIG_IGN
    }
}

/// Runs in the child, between `fork` and `exec`.
fn prepare_child(parent: u32, descriptors: &[OwnedFd]) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    // The tool may have died before the request took effect.
    if std::os::unix::process::parent_id() != parent {
        return Err(io::ErrorKind::Interrupted.into());
    }
    for descriptor in descriptors {
        rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::empty())?;
    }
    Ok(())
}

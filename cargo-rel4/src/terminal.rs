//! The terminal that is a guest's input and output, and its raw mode.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr};

pub struct Terminal {
    device: OwnedFd,
    state: Mutex<State>,
    /// A byte goes in at one end when the guest asks for a mode, and wakes the reader of the other.
    changes: (UnixStream, UnixStream),
}

#[derive(Default)]
struct State {
    wants_raw: bool,
    /// The settings to restore, while it is raw.
    original: Option<Termios>,
    /// The run is over, so a late request must change nothing.
    is_released: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Original,
    Raw,
    /// It is to be raw, but the tool is a background job.
    Deferred,
}

impl Terminal {
    pub fn new(device: OwnedFd) -> io::Result<Self> {
        let changes = UnixStream::pair()?;
        changes.0.set_nonblocking(true)?;
        Ok(Self {
            device,
            state: Mutex::default(),
            changes,
        })
    }

    /// Becomes readable when the mode may have changed.
    pub fn changes(&self) -> &UnixStream {
        &self.changes.1
    }

    pub fn set_raw(&self, raw: bool) -> io::Result<()> {
        self.state().wants_raw = raw;
        // A full socket wakes its reader too.
        _ = (&self.changes.0).write(&[0]);
        self.update().map(drop)
    }

    /// Restores it for good.
    pub fn release(&self) {
        self.state().is_released = true;
        // It fails only if the terminal is gone.
        _ = self.update();
    }

    pub fn is_raw(&self) -> bool {
        self.state().original.is_some()
    }

    /// Gives it the mode that is wanted, if the tool may.
    pub fn update(&self) -> io::Result<Mode> {
        let mut state = self.state();
        if !state.wants_raw || state.is_released {
            (state.original.take()).map_or(Ok(()), |original| self.apply(&original))?;
            return Ok(Mode::Original);
        }
        if state.original.is_none() {
            // Only the controlling terminal has a foreground.
            if tcgetpgrp(&self.device).is_ok_and(|group| group != rustix::process::getpgrp()) {
                return Ok(Mode::Deferred);
            }
            let original = tcgetattr(&self.device)?;
            let mut raw = original.clone();
            raw.make_raw();
            self.apply(&raw)?;
            state.original = Some(original);
        }
        Ok(Mode::Raw)
    }

    fn apply(&self, settings: &Termios) -> io::Result<()> {
        // A tool that has gone to the background meanwhile would be stopped, and could not end.
        let mask = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let applied = tcsetattr(&self.device, OptionalActions::Now, settings);
        mask.thread_set_mask()?;
        Ok(applied?)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! Pseudo-terminals, and job control. The server's console is the master of one.

use super::terminal::{Settings, Terminal};
use crate::abi::*;
use crate::base::credentials::Credentials;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use crate::file::{READABLE, Stream, WRITABLE};
use crate::fs::inode::{Content, Inode};
use crate::fs::mounts::new_root;
use crate::fs::volume::Volume;
use crate::memory::buffers::Buffers;
use crate::process::signals::signal_group;
use crate::process::task::Task;
use crate::process::{Process, table};
use alloc::rc::Rc;
use alloc::string::ToString;
use core::cell::Cell;
use linux_raw_sys::ioctl::*;

const MAJOR: u32 = 136;
const MAX_TERMINALS: u32 = 256;
const GROUP: u32 = 5;
/// The speeds that follow the settings in a `termios2`.
const SPEEDS: [u32; 2] = [38_400; 2];

pub struct Pty {
    pub terminal: Terminal,
    number: u32,
    /// That of the slave, in `/dev/pts`.
    pub inode: Rc<Inode>,
    has_master: Cell<bool>,
    /// `None` before the first is opened.
    slaves: Cell<Option<usize>>,
    is_locked: Cell<bool>,
}

pub struct Master(pub Rc<Pty>);
pub struct Slave(pub Rc<Pty>);

rel4::thread_local! {
    static DIRECTORY: Rc<Inode> = new_root(&Volume::in_memory("devpts", 0), 0o755);
}

/// `/dev/pts`.
pub fn directory() -> Rc<Inode> {
    DIRECTORY.with(Rc::clone)
}

/// A process's controlling terminal.
pub fn of_process(process: &Process) -> Option<Rc<Pty>> {
    let pty: Rc<Pty> = process.terminal.borrow().clone()?.downcast().ok()?;
    (pty.terminal.session == process.session).then_some(pty)
}

pub fn open_by_device(process: &Process, device: u64, flags: u32) -> Result<Rc<Slave>> {
    let (major, number) = device_parts(device);
    let inode = directory()
        .known_child(number.to_string().as_bytes())
        .flatten();
    let pty = inode
        .filter(|_| major == MAJOR)
        .and_then(|inode| inode.attached::<Pty>());
    let slave = Slave::open(pty.ok_or(ENXIO)?)?;
    if flags & O_NOCTTY == 0 {
        _ = slave.0.control(process);
    }
    Ok(slave)
}

impl Pty {
    /// Makes it the controlling terminal of a session's leader.
    pub fn control(self: &Rc<Self>, process: &Process) -> Result<()> {
        let is_leader = process.session.get() == process.id;
        if is_leader && self.terminal.session.get() == process.id {
            return Ok(());
        }
        ensure(
            is_leader && of_process(process).is_none() && self.terminal.session.get() == 0,
            EPERM,
        )?;
        self.terminal.session.set(process.id);
        self.terminal.foreground.set(process.group.get());
        process.terminal.replace(Some(self.clone()));
        Ok(())
    }

    /// Takes it from its session.
    pub fn release(&self) {
        self.terminal.session.set(0);
        let foreground = self.terminal.foreground.take();
        [SIGHUP, SIGCONT]
            .into_iter()
            .for_each(|signal| signal_group(foreground, signal));
    }

    fn controls(&self, process: &Process) -> bool {
        of_process(process).is_some_and(|own| core::ptr::eq(&*own, self))
    }

    /// Stops the caller's group with `signal` if that is in the background.
    fn check_foreground(&self, signal: u32) -> Result<()> {
        let task = table::current()?;
        let (process, group) = (&task.process, task.process.group.get());
        if !self.controls(process) || group == self.terminal.foreground.get() {
            return Ok(());
        }
        if process.ignores(signal) || task.mask.get() & signal_bit(signal) != 0 {
            return ensure(signal == SIGTTOU, EIO);
        }
        ensure(!table::is_orphaned(group), EIO)?;
        signal_group(group, signal);
        Err(RESTART)
    }

    pub fn ioctl(
        self: &Rc<Self>,
        task: &Task,
        is_master: bool,
        request: u32,
        address: usize,
    ) -> Result<()> {
        let (terminal, user, process) = (&self.terminal, &task.user, &task.process);
        let is_own = || ensure(is_master || self.controls(process), ENOTTY);
        match request {
            TCGETS => user.write(address, &terminal.settings()),
            TCGETS2 => {
                user.write(address, &terminal.settings())?;
                user.write(address + size_of::<Settings>(), &SPEEDS)
            }
            // The output is converted as it is written, so there is nothing to wait for.
            TCSETS | TCSETSW | TCSETSF | TCSETS2 | TCSETSW2 | TCSETSF2 => {
                let settings = user.read(address)?;
                self.check_foreground(SIGTTOU)?;
                if matches!(request, TCSETSF | TCSETSF2) {
                    terminal.discard_input();
                }
                terminal.set_settings(settings);
                Ok(())
            }
            TCSBRK | TCSBRKP => Ok(()),
            TCFLSH => {
                ensure(address as u32 <= TCIOFLUSH, EINVAL)?;
                (address as u32 != TCOFLUSH).then(|| terminal.discard_input());
                Ok(())
            }
            TIOCOUTQ => user.write(address, &0),
            TIOCGWINSZ => user.write(address, &terminal.size.get()),
            TIOCSWINSZ => user.read(address).map(|size| terminal.set_size(size)),
            TIOCGPGRP => is_own().and_then(|()| user.write(address, &terminal.foreground.get())),
            TIOCGSID => is_own().and_then(|()| user.write(address, &terminal.session.get())),
            TIOCSPGRP => {
                ensure(self.controls(process), ENOTTY)?;
                let group: i32 = user.read(address)?;
                self.check_foreground(SIGTTOU)?;
                let member = table::group(u32::try_from(group).map_err(|_| EINVAL)?).pop();
                ensure(member.ok_or(ESRCH)?.session == process.session, EPERM)?;
                terminal.foreground.set(group as u32);
                Ok(())
            }
            TIOCSCTTY => self.control(process),
            TIOCNOTTY => {
                ensure(self.controls(process), ENOTTY)?;
                process.terminal.take();
                (process.session.get() == process.id).then(|| self.release());
                Ok(())
            }
            TIOCGPTN if is_master => user.write(address, &self.number),
            TIOCSPTLCK if is_master => user
                .read::<i32>(address)
                .map(|lock| self.is_locked.set(lock != 0)),
            _ => Err(ENOTTY),
        }
    }
}

impl Master {
    pub fn new(owner: &Credentials) -> Result<Rc<Self>> {
        let directory = directory();
        let is_free = |number: &u32| {
            matches!(
                directory.known_child(number.to_string().as_bytes()),
                Some(None)
            )
        };
        let (number, mode) = (
            (0..MAX_TERMINALS).find(is_free).ok_or(ENOSPC)?,
            S_IFCHR | 0o620,
        );
        let owner = (owner.user.effective, GROUP);
        let inode = Rc::new(Inode::new(
            &directory.volume,
            mode,
            owner,
            Content::new(mode, b""),
        ));
        inode.device.set(device_number(MAJOR, number));
        directory.set_entry(number.to_string().as_bytes(), Some(&inode));
        let pty = Rc::new(Pty {
            terminal: Terminal::default(),
            number,
            inode,
            has_master: Cell::new(true),
            slaves: Cell::new(None),
            is_locked: Cell::new(true),
        });
        pty.inode.attach(&pty);
        Ok(Rc::new(Self(pty)))
    }

    pub fn unlock(&self) {
        self.0.is_locked.set(false);
    }

    fn has_lost_slaves(&self) -> bool {
        self.0.slaves.get() == Some(0)
    }
}

impl Stream for Master {
    fn read(&self, buffers: &mut Buffers) -> Result<()> {
        match self.0.terminal.read_output(buffers) {
            Err(EAGAIN) if self.has_lost_slaves() => Err(EIO),
            outcome => outcome,
        }
    }

    fn write(&self, buffers: &mut Buffers) -> Result<()> {
        self.0.terminal.receive(buffers)
    }

    fn poll(&self) -> u32 {
        let terminal = &self.0.terminal;
        (if terminal.unread_output() != 0 {
            READABLE
        } else {
            0
        }) | if terminal.has_input_room() {
            WRITABLE
        } else {
            0
        } | if self.has_lost_slaves() { POLLHUP } else { 0 }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.terminal.queue)
    }

    fn unread(&self) -> Result {
        Ok(self.0.terminal.unread_output())
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        let pty = &self.0;
        pty.has_master.set(false);
        directory().set_entry(pty.number.to_string().as_bytes(), None);
        _ = table::process(pty.terminal.session.get()).map(|leader| leader.signal(SIGHUP));
        pty.release();
        pty.terminal.queue.notify(ALL_EVENTS);
    }
}

impl Slave {
    pub fn open(pty: Rc<Pty>) -> Result<Rc<Self>> {
        ensure(pty.has_master.get() && !pty.is_locked.get(), EIO)?;
        pty.slaves.update(|slaves| Some(slaves.unwrap_or(0) + 1));
        Ok(Rc::new(Self(pty)))
    }

    /// In tenths of a second, if a read that finds nothing gives up.
    fn read_timeout(&self) -> Option<u64> {
        let settings = self.0.terminal.settings();
        let gives_up = !settings.has(ICANON) && settings.keys[VMIN as usize] == 0;
        gives_up.then(|| settings.keys[VTIME as usize].into())
    }
}

impl Stream for Slave {
    fn read(&self, buffers: &mut Buffers) -> Result<()> {
        self.0.check_foreground(SIGTTIN)?;
        match self.0.terminal.read_input(buffers) {
            Err(EAGAIN) if !self.0.has_master.get() => Ok(()),
            outcome => outcome,
        }
    }

    fn write(&self, buffers: &mut Buffers) -> Result<()> {
        ensure(self.0.has_master.get(), EIO)?;
        if self.0.terminal.settings().has(TOSTOP) {
            self.0.check_foreground(SIGTTOU)?;
        }
        self.0.terminal.write_output(buffers)
    }

    fn poll(&self) -> u32 {
        let terminal = &self.0.terminal;
        (if terminal.readable().is_some() {
            READABLE
        } else {
            0
        }) | if terminal.has_output_room() {
            WRITABLE
        } else {
            0
        } | if self.0.has_master.get() {
            0
        } else {
            READABLE | POLLERR | POLLHUP
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.terminal.queue)
    }

    fn unread(&self) -> Result {
        Ok(self.0.terminal.readable().unwrap_or(0))
    }

    fn timed_out(&self) -> Result<()> {
        Ok(())
    }

    fn time_limit(&self, is_write: bool) -> Option<u64> {
        Some(self.read_timeout().filter(|_| !is_write)? * (NANOS_PER_SECOND / 10))
    }
}

impl Drop for Slave {
    fn drop(&mut self) {
        self.0.slaves.update(|slaves| Some(slaves? - 1));
        self.0.terminal.queue.notify(ALL_EVENTS);
    }
}

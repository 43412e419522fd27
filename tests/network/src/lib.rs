//! A server on QEMU with a port of 127.0.0.1, for the network tests and the TCP benchmark.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use cargo_rel4::{Ending, Event, Job, Machine, Overrides, Settings, System, Workspace};

/// How long anything may take before it counts as stuck.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Where a guest is reached.
#[derive(Clone, Copy)]
pub struct Address(pub SocketAddr);

impl Address {
    /// Opens a connection whose reads and writes time out.
    pub fn connect(self) -> std::io::Result<TcpStream> {
        let stream = TcpStream::connect_timeout(&self.0, PATIENCE)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(stream)
    }
}

/// A guest that has said `listening`. Dropping it ends QEMU, and in a panic shows the console.
pub struct Guest<'a> {
    machine: Machine<'a>,
    /// What it has printed so far.
    pub console: String,
    /// Its forwarded port.
    pub address: Address,
}

impl<'a> Guest<'a> {
    /// Boots `system` with these of the tool's settings, and these arguments.
    pub fn start(
        system: &'a System,
        settings: &[(&str, &str)],
        arguments: &[&str],
    ) -> Result<Self> {
        // Until QEMU has bound the port, nobody else may look for a free one.
        static STARTING: Mutex<()> = Mutex::new(());
        let _starting = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        let address = free_address()?;
        let mut overrides = chosen_qemu()?;
        overrides.push("port", &address.port().to_string())?;
        for (name, value) in settings {
            overrides.push(name, value)?;
        }
        let job = Job {
            arguments: &Vec::from_iter(arguments.iter().map(ToString::to_string)),
            ..Job::default()
        };
        let settings = Settings {
            // A test is in `deps`, and Cargo puts the package's programs one folder up.
            relay: Some(std::env::current_exe()?.with_file_name("../network-relay")),
            ..overrides.settings()
        };
        let mut guest = Self {
            machine: Machine::start(system, &settings, job)?,
            console: String::new(),
            address: Address(address),
        };
        let start = Instant::now();
        while !(guest.console.contains("listening") && guest.console.ends_with('\n')) {
            let in_time = start.elapsed() < PATIENCE && guest.follow(PATIENCE)?;
            ensure!(in_time, "the guest does not listen:\n{}", guest.console);
        }
        Ok(guest)
    }

    /// QEMU's process ID.
    pub fn process_id(&self) -> u32 {
        self.machine.process_id()
    }

    /// Cuts the power: ends QEMU at once with SIGKILL, and waits until it has released the disk.
    pub fn kill(&mut self) {
        self.console += &String::from_utf8_lossy(&self.machine.kill());
    }

    /// Waits for the guest to end by itself.
    pub fn wait(&mut self) -> Result<Ending> {
        let give_up = Instant::now() + PATIENCE;
        while let Some(patience) = give_up.checked_duration_since(Instant::now()) {
            match self.machine.next_event_within(patience)? {
                Some(Event::Output(bytes)) => self.console += &String::from_utf8_lossy(&bytes),
                Some(Event::Ended(ending)) => return Ok(ending),
                _ => {}
            }
        }
        bail!("the guest does not end:\n{}", self.console)
    }

    /// Fails with the console's text if the guest has ended.
    pub fn check(&mut self) -> Result<()> {
        while self.follow(Duration::from_millis(10))? {}
        Ok(())
    }

    fn follow(&mut self, patience: Duration) -> Result<bool> {
        match self.machine.next_event_within(patience)? {
            Some(Event::Output(bytes)) => self.console += &String::from_utf8_lossy(&bytes),
            Some(Event::Ended(ending)) => bail!("the guest {ending}:\n{}", self.console),
            Some(_) => {}
            None => return Ok(false),
        }
        Ok(true)
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            match self.check() {
                Ok(()) => eprintln!("the guest printed:\n{}", self.console),
                Err(error) => eprintln!("{error:#}"),
            }
        }
    }
}

/// Of the developer's own settings, only the choice of QEMU holds for a test.
pub fn chosen_qemu() -> Result<Overrides> {
    let mut overrides = Overrides::default();
    for (name, variable) in [("qemu", "REL4_QEMU"), ("firmware", "REL4_FIRMWARE")] {
        if let Ok(file) = std::env::var(variable) {
            overrides.push(name, &file)?;
        }
    }
    Ok(overrides)
}

/// Builds a program of this workspace, with its children.
pub fn build(program: &str, settings: &Settings) -> Result<System> {
    let workspace = Workspace::open(env!("CARGO_MANIFEST_DIR").as_ref())?;
    workspace.system(workspace.find(Some(program))?, settings)
}

/// A port of 127.0.0.1 that is free for TCP and UDP, and that this process has not had lately.
///
/// It lies below the ephemeral ports, which any socket could be given before the caller binds it.
pub fn free_address() -> Result<SocketAddr> {
    const PORTS: Range<u32> = 20_000..32_000;
    static TRIED: AtomicU32 = AtomicU32::new(0);
    for _ in 0..100 {
        // Processes that were started one after the other begin far apart.
        let index =
            (std::process::id().wrapping_mul(499)).wrapping_add(TRIED.fetch_add(1, Relaxed));
        let port = PORTS.start + index % (PORTS.end - PORTS.start);
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port as u16));
        if TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok() {
            return Ok(address);
        }
    }
    bail!("no port of 127.0.0.1 is free for both TCP and UDP")
}

//! One boot of a system on QEMU.

use std::collections::VecDeque;
use std::fmt;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rel4_sys::tool::report::{DumpText, Exit, Report};
use tempfile::NamedTempFile;

use crate::console::{Console, Piece};
use crate::crash::Dumps;
use crate::disk::root::Root;
use crate::process::{Arrival, Belongings, Process};
use crate::qemu::ports::Ports;
use crate::qemu::{Attached, Chardevs, Drive, Role, Writes};
use crate::settings::{Board, Settings};
use crate::streams::Streams;
use crate::system::{Job, System};
use crate::terminal::Terminal;
use crate::{disk, input, output, profile, qemu, recording, shell_word, trace};

/// The longest that an SDK program gets, past its time limit, to say what its tasks wait on.
const STALL_REPORT_TIME: Duration = Duration::from_secs(15);
/// The silence that ends that report.
const STALL_REPORT_END: Duration = Duration::from_secs(2);

/// Something that the guest did.
#[derive(Debug)]
pub enum Event {
    /// It printed this. A crash record arrives as the text of its backtrace.
    Output(Vec<u8>),
    /// It reported on a test, in a line that [`Report::parse`] accepts.
    Test(String),
    /// The boot is over.
    Ended(Ending),
}

/// An event, or what only `--until` needs to know.
pub(crate) enum Progress {
    Event(Event),
    /// These bytes have gone to the file of the stream with this index.
    Written(usize, Vec<u8>),
}

/// How a boot ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The guest exited with this status.
    Exited(u8),
    /// It was still running at this time limit.
    TimedOut(Duration),
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(out, "exited with status {status}"),
            Self::TimedOut(limit) => write!(out, "timed out after {} s", limit.as_secs_f64()),
        }
    }
}

/// A running QEMU. Dropping it ends QEMU.
pub struct Machine<'a> {
    system: &'a System,
    qemu: PathBuf,
    ports: Ports,
    process: Process,
    console: Console,
    events: VecDeque<Progress>,
    /// Whether the guest's streams go to files, and not into events.
    has_output_files: bool,
    terminal: Option<Arc<Terminal>>,
    dumps: Dumps,
    time_limit: Option<Duration>,
    /// When the boot or the current test began.
    started: Instant,
    last_output: Option<Instant>,
    /// Whether the guest has begun to report on its stall.
    time_is_up: bool,
    /// Whether an [`Exit`] line ends the boot. Any process can print one, so it counts only on a
    /// board that has no other way to end.
    ends_by_report: bool,
}

impl<'a> Machine<'a> {
    /// Boots `system`, with an empty input.
    pub fn start(system: &'a System, settings: &Settings, job: Job) -> Result<Self> {
        Self::start_with_input(system, settings, job, None)
    }

    /// Boots `system`. `source` is read only when the guest asks for input.
    pub fn start_with_input(
        system: &'a System,
        settings: &Settings,
        job: Job,
        source: Option<OwnedFd>,
    ) -> Result<Self> {
        let streams = Streams {
            input: source,
            ..Streams::default()
        };
        Self::start_with_streams(system, settings, job, streams)
    }

    /// Boots `system`, with these files for `rel4_console`. It closes them soon after QEMU has ended.
    pub fn start_with_streams(
        system: &'a System,
        settings: &Settings,
        job: Job,
        streams: Streams,
    ) -> Result<Self> {
        qemu::check_board(settings)?;
        // Without the extensions the console takes a byte at a time, so pieces would be garbled.
        let decode_dumps = !settings.stock_abi;
        let image = system.image(
            settings,
            Job {
                decode_dumps,
                ..job
            },
        )?;
        let mut chardevs = Chardevs::default();
        let ports = Ports::open(settings, &mut chardevs)?;
        let root = Root::for_run(settings, system.root_cache.as_deref())?;
        let has_virtio = settings.board != Board::SifiveU;
        let terminal = streams.terminal()?.filter(|_| system.writes_output());
        // The guest finds the output's device by its place beside the input's.
        if has_virtio && (system.reads_input() || system.writes_output()) {
            input::serve(chardevs.add(qemu::INPUT)?, streams.input, terminal.clone());
        }
        let output_socket = (has_virtio && system.writes_output()).then(output::socket_pair);
        let output_socket =
            (output_socket.transpose()?).map(|pair| chardevs.add_pair(qemu::OUTPUT, pair));
        let mut file =
            NamedTempFile::with_prefix("rel4-image-").context("cannot create a temporary file")?;
        file.write_all(&image)
            .context("cannot write the image to a temporary file")?;
        let scratch = (settings.scratch_disk).then(|| disk::scratch(settings.disk_mib));
        let scratch = scratch.transpose()?;
        let lasting = settings.lasting_disk().map(|path| {
            let path = disk::prepare(path, settings.disk_mib)?;
            disk::check_unused(&path, "choose another with `--disk`").map(|()| path)
        });
        let lasting = lasting.transpose()?;
        let drive = (scratch.as_deref().or(lasting.as_deref())).map(|file| Drive {
            file,
            role: Role::Disk,
            writes: Writes::Kept,
        });
        if let (Some(profile), Some(trace)) = (&settings.profile, &settings.trace) {
            recording::check_distinct(profile, trace)?;
        }
        let mut recordings = Vec::new();
        if let Some(path) = &settings.profile {
            let socket = chardevs.add(qemu::PROFILER)?;
            recordings.push(profile::start(path, system, settings.cores, socket)?);
        }
        let trace = (settings.trace.as_deref()).map(|path| trace::prepare(path, system));
        let (ram, recording) = trace.transpose()?.unzip();
        recordings.extend(recording);
        let attached = Attached {
            ram: ram.as_deref(),
            tcp: &ports.tcp,
            drive,
            linux_root: root.as_ref().map(Root::drive),
            chardevs: &chardevs,
        };
        let mut command = qemu::command(system, settings, file.path(), &attached)?;
        command.env(qemu::relay::TOOL_VARIABLE, std::process::id().to_string());
        let files = Vec::from_iter(
            scratch
                .into_iter()
                .chain(ram)
                .chain([file.into_temp_path()]),
        );
        let mut descriptors = chardevs.into_sockets();
        descriptors.extend(root.and_then(|root| root.file));
        let belongings = Belongings {
            descriptors,
            files,
            recordings,
            terminal: terminal.clone(),
        };
        let process = Process::spawn(command, belongings).or_else(|error| {
            qemu::check_version(&settings.qemu)?;
            Err(error).context("cannot start QEMU")
        })?;
        let has_output_files = streams.output.is_some();
        if let Some(guest) = output_socket {
            let (sender, wants_copy) = (
                process.sender.clone(),
                streams.is_watched || !has_output_files,
            );
            let server = output::Server {
                guest,
                files: streams.output,
                terminal: terminal.clone(),
            };
            server.start(move |stream, bytes| {
                if let Some(sender) = sender.upgrade().filter(|_| wants_copy) {
                    _ = sender.send(Arrival::Stream(stream, bytes.into()));
                }
            });
        }
        if settings.gdb {
            explain_debugging(system, settings.gdb_port);
        }
        Ok(Self {
            system,
            qemu: settings.qemu.clone(),
            ports,
            process,
            console: Console::default(),
            events: VecDeque::new(),
            has_output_files,
            terminal,
            dumps: Dumps::default(),
            time_limit: job.time_limit(settings),
            started: Instant::now(),
            last_output: None,
            time_is_up: false,
            ends_by_report: settings.board == Board::SifiveU,
        })
    }

    /// QEMU's process ID.
    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// The terminal that the guest may make raw.
    pub(crate) fn terminal(&self) -> Option<Arc<Terminal>> {
        self.terminal.clone()
    }

    /// Ends QEMU at once with SIGKILL, which is a power cut to the guest, and waits until it has
    /// released the disk and the ports. Returns the output that no event has delivered yet.
    pub fn kill(&mut self) -> Vec<u8> {
        self.process.kill();
        self.ports = Ports::default();
        while let Ok(arrival) = self.process.output.recv() {
            match arrival {
                Arrival::Stdout(bytes, time) => self.receive(&bytes, time),
                Arrival::Stream(stream, bytes) => self.receive_written(stream, bytes),
            }
        }
        let outputs = self.events.drain(..).filter_map(|event| match event {
            Progress::Event(Event::Output(bytes)) => Some(bytes),
            _ => None,
        });
        outputs.flatten().collect()
    }

    /// Waits for the next event. An error is QEMU's own failure.
    pub fn next_event(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.next_event_within(Duration::from_secs(3600))? {
                return Ok(event);
            }
        }
    }

    /// Waits for the next event, but no longer than `patience`.
    pub fn next_event_within(&mut self, patience: Duration) -> Result<Option<Event>> {
        Ok(match self.progress_within(patience)? {
            Some(Progress::Event(event)) => Some(event),
            _ => None,
        })
    }

    pub(crate) fn progress_within(&mut self, patience: Duration) -> Result<Option<Progress>> {
        let give_up = Instant::now() + patience;
        while self.events.is_empty() {
            let deadline = self.deadline();
            let wake = deadline.map_or(give_up, |(deadline, _)| deadline.min(give_up));
            let wake = self.dumps.deadline().map_or(wake, |dump| dump.min(wake));
            let now = Instant::now();
            // A backtrace takes the tool a while, and the rest of another dump may have come meanwhile.
            let mut read_up_to = now;
            match (
                self.process
                    .output
                    .recv_timeout(wake.saturating_duration_since(now)),
                deadline,
            ) {
                (Err(RecvTimeoutError::Disconnected), _) => {
                    let status = self.exit_status()?;
                    self.end(Ending::Exited(status));
                }
                // Checked before the output, or a guest that never stops printing would never time out.
                (_, Some((deadline, limit))) if now >= deadline => {
                    self.end(Ending::TimedOut(limit))
                }
                (Ok(Arrival::Stream(stream, bytes)), _) => {
                    // The console's bytes may be waiting behind these.
                    self.receive_written(stream, bytes);
                    continue;
                }
                (Ok(Arrival::Stdout(bytes, arrival)), _) => {
                    read_up_to = arrival;
                    self.receive(&bytes, arrival);
                }
                (Err(RecvTimeoutError::Timeout), _) if now >= give_up => break,
                (Err(RecvTimeoutError::Timeout), _) => {}
            }
            let overdue = self.dumps.take_overdue(read_up_to);
            self.show(overdue);
        }
        Ok(self.events.pop_front())
    }

    /// When to give up on the guest, and the limit that it has then passed.
    fn deadline(&self) -> Option<(Instant, Duration)> {
        let limit = self.time_limit?;
        let grace = if self.system.root.uses_sdk() {
            STALL_REPORT_TIME
        } else {
            Duration::ZERO
        };
        let latest = self.started + limit + grace;
        let last_report = self.last_output.filter(|_| self.time_is_up);
        let end = last_report.map_or(latest, |last| latest.min(last + STALL_REPORT_END));
        Some((end, limit))
    }

    fn receive(&mut self, bytes: &[u8], arrival: Instant) {
        self.last_output = Some(Instant::now());
        let pieces = self.console.feed(bytes);
        if self.console.has_booted {
            self.process.remove_files();
        }
        let backlog = (self.ports).raise_backlog(self.process.id(), self.console.has_booted);
        // A guest may have ended as soon as it began.
        if let Err(error) = backlog
            && self.process.is_running()
        {
            eprintln!(
                "warning: simultaneous connects to a forwarded port will be slow, \
                 since QEMU's backlog of 1 cannot be raised: {error:#}"
            );
        }
        for piece in pieces {
            match piece {
                Piece::Output(bytes) => self.show(bytes),
                Piece::Report(line) => self.interpret(line, arrival),
            }
        }
    }

    fn receive_written(&mut self, stream: usize, bytes: Vec<u8>) {
        match self.has_output_files {
            true => self.events.push_back(Progress::Written(stream, bytes)),
            false => self.show(bytes),
        }
    }

    fn push(&mut self, event: Event) {
        self.events.push_back(Progress::Event(event));
    }

    fn show(&mut self, output: impl Into<Vec<u8>>) {
        let output = Some(output.into()).filter(|bytes| !bytes.is_empty());
        self.events
            .extend(output.map(Event::Output).map(Progress::Event));
    }

    fn interpret(&mut self, line: String, arrival: Instant) {
        if let Some(text) = DumpText::parse(&line) {
            return self.dumps.add_text(text, arrival);
        }
        if let Some(Exit(status)) = Exit::parse(&line).filter(|_| self.ends_by_report) {
            return self.end(Ending::Exited(status));
        }
        match Report::parse(&line, &mut [0; _]) {
            Some(Report::Crash {
                id,
                program,
                registers,
            }) => self.dumps.add_registers(id, program, registers),
            Some(Report::Stack { id, address, words }) => self.dumps.add_stack(id, address, words),
            Some(Report::CrashEnd { id }) => {
                let dump = self.dumps.finish(id, self.system);
                self.show(dump);
            }
            Some(Report::TimeUp) => self.time_is_up = true,
            Some(Report::Started(_)) => {
                self.started = Instant::now();
                self.push(Event::Test(line));
            }
            Some(Report::Test { .. } | Report::Passed | Report::Skipped(_)) => {
                self.push(Event::Test(line));
            }
            None => {}
        }
    }

    fn end(&mut self, ending: Ending) {
        let (rest, unfinished) = (self.console.finish(), self.dumps.finish_all(self.system));
        self.show(rest);
        self.show(unfinished);
        self.push(Event::Ended(ending));
    }

    fn exit_status(&mut self) -> Result<u8> {
        let (status, errors) = self.process.wait()?;
        let errors = qemu::uintc::without_start_up_lines(&errors);
        self.terminal
            .as_deref()
            .inspect(|terminal| terminal.release());
        // QEMU exits with status 0 when someone asks it to terminate.
        let by_guest = self.last_output.is_some() && !errors.contains("terminating on signal");
        if let Some(code) = status.code().filter(|_| by_guest) {
            eprint!("{errors}");
            return Ok(code as u8);
        }
        qemu::check_version(&self.qemu)?;
        match Vec::from_iter(errors.lines()).join("; ").as_str() {
            "" => bail!("QEMU ended before the guest did ({status})"),
            errors => bail!("QEMU ended before the guest did: {errors}"),
        }
    }
}

fn explain_debugging(system: &System, port: u16) {
    let path = |file: &crate::executable::Executable| shell_word(&file.path.to_string_lossy());
    eprintln!("Waiting for a debugger. Attach with:");
    eprintln!(
        "  gdb-multiarch {} -ex 'target remote 127.0.0.1:{port}'",
        path(&system.root)
    );
    eprintln!("Then set a breakpoint and `continue`. For the kernel's symbols:");
    eprintln!("  add-symbol-file {}", path(&system.kernel));
    for (name, file) in &system.children {
        eprintln!("For those of `{name}`:\n  symbol-file {}", path(file));
    }
}

//! Everything that one boot loads, and the image that holds it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rel4_sys::label::Abi;
use rel4_sys::tool::bundle::{self, Contents, Program, TESTS_SECTION, TestAction};
use rel4_sys::tool::image::{HIGH_LOAD_ADDRESS, IMAGE_MAGIC, ImageHeader};
use rel4_sys::tool::{input, output};
use zerocopy::IntoBytes;

use crate::executable::{Executable, assemble};
use crate::qemu::RAM_ADDRESS;
use crate::settings::{Board, Settings, Uintr, abi_name};

/// The kernel's absolute symbol whose value is its version of the ABI.
const VERSION_SYMBOL: &str = "rel4_abi_version";
/// The one that is 1 if it was built for [`Abi::SingleCore`]. Older kernels lack it.
const SINGLE_CORE_SYMBOL: &str = "rel4_single_core";
/// The same for [`Abi::Mcs`].
const MCS_SYMBOL: &str = "rel4_mcs";

/// The RAM that the firmware and the device tree take.
const FIRMWARE_BYTES: u64 = 4 << 20;

/// What the root program is to do in one boot.
#[derive(Clone, Copy, Default)]
pub struct Job<'a> {
    /// Its arguments.
    pub arguments: &'a [String],
    /// What it does if it is a test binary.
    pub test_action: TestAction,
    /// The tests to run.
    pub tests: &'a [&'a str],
    /// Whether it prints dumps for the tool to put together, and not as plain text.
    pub decode_dumps: bool,
}

impl Job<'_> {
    pub(crate) fn time_limit(&self, settings: &Settings) -> Option<Duration> {
        settings.time_limit(Duration::from_secs(match self.test_action {
            TestAction::RunAll => 300,
            TestAction::List | TestAction::RunNamed => 60,
        }))
    }
}

/// A kernel, a root task and its child programs, checked against each other.
pub struct System {
    pub(crate) kernel: Executable,
    pub(crate) root: Executable,
    pub(crate) name: String,
    pub(crate) children: Vec<(String, Executable)>,
    /// Where the images of large folders are kept, for the setting `linux-root`.
    pub(crate) root_cache: Option<PathBuf>,
}

impl System {
    /// Checks that `root` can run under `settings`, before any time goes into building a kernel.
    pub(crate) fn check_root(root: &Executable, settings: &Settings) -> Result<()> {
        root.check_program()?;
        let (abi, cores) = (abi_name(settings.abi), settings.cores);
        ensure!(
            settings.abi != Abi::SingleCore || !root.uses_sdk(),
            "`abi` is `{abi}`, which is for plain seL4 root tasks, but {} uses the SDK: \
             leave `abi` at `smp`, which runs on one core too",
            root.path.display()
        );
        ensure!(
            !(root.uses_sdk() && settings.stock_abi && settings.abi == Abi::Mcs),
            "under `abi = \"mcs\"` the SDK needs the kernel's extensions: \
             turn `stock-abi` off, or leave `abi` at `smp`"
        );
        ensure!(
            settings.abi != Abi::SingleCore || cores == 1,
            "`abi` is `{abi}`, but `cores` is {cores}: \
             set `cores` to 1, or build the root task for SMP and leave `abi` at `smp`"
        );
        ensure!(
            !(root.uses_sdk() && settings.stock_abi && settings.board == Board::SifiveU),
            "with `stock-abi` the SDK's timers need an RTC, and the machine sifive_u has none: \
             turn `stock-abi` off, or set `machine` to `plic`"
        );
        Ok(())
    }

    /// `root` must have passed [`Self::check_root`].
    pub(crate) fn new(kernel: &Path, abi: Abi, name: &str, root: Executable) -> Result<Self> {
        let kernel = Executable::read(kernel)?;
        let path = kernel.path.display();
        let value_of = |symbol| {
            let found = kernel.symbols().find(|(name, _)| *name == symbol);
            found.map(|(_, symbol)| symbol.st_value)
        };
        let Some(version) = value_of(VERSION_SYMBOL) else {
            bail!("{path} is not a rel4 kernel: it has no symbol `{VERSION_SYMBOL}`");
        };
        ensure!(
            version == bundle::VERSION,
            "the kernel does not match the SDK: {path} has version {version} of the ABI, not {}: \
             take rel4-kernel, rel4-async and cargo-rel4 from the same source",
            bundle::VERSION
        );
        let built_for = match [SINGLE_CORE_SYMBOL, MCS_SYMBOL].map(value_of) {
            [Some(1..), _] => Abi::SingleCore,
            [_, Some(1..)] => Abi::Mcs,
            _ => Abi::Smp,
        };
        ensure!(
            built_for == abi,
            "the kernel {path} was built for the ABI `{}`, but `abi` is `{}`: \
             change `abi`, or leave out --kernel to have the right one built",
            abi_name(built_for),
            abi_name(abi)
        );
        Ok(Self {
            kernel,
            root,
            name: name.into(),
            children: Vec::new(),
            root_cache: None,
        })
    }

    pub(crate) fn add_child(&mut self, name: &str, path: &Path) -> Result<()> {
        let child = Executable::read(path)?;
        child.check_program()?;
        self.children.push((name.into(), child));
        Ok(())
    }

    /// Whether the root program can list and run `#[rel4::test]` functions.
    pub(crate) fn has_tests(&self) -> bool {
        self.root.section(TESTS_SECTION).is_some()
    }

    /// Whether the root program can open the console's input.
    pub(crate) fn reads_input(&self) -> bool {
        self.root.section(input::SECTION).is_some()
    }

    /// Whether the root program can open the console's output.
    pub(crate) fn writes_output(&self) -> bool {
        self.root.section(output::SECTION).is_some()
    }

    /// The file of the program that goes by this name.
    pub(crate) fn program(&self, name: &str) -> Option<&Executable> {
        let child = self.children.iter().find(|(child, _)| child == name);
        child
            .map(|(_, file)| file)
            .or((name == self.name).then_some(&self.root))
    }

    /// The root task's file, with the settings, the arguments and the child programs in it.
    pub(crate) fn root_task(&self, settings: &Settings, job: Job) -> Vec<u8> {
        self.root.packed(&self.bundle(settings, job))
    }

    /// The bytes that the firmware loads.
    pub(crate) fn image(&self, settings: &Settings, job: Job) -> Result<Vec<u8>> {
        ensure!(
            self.root.uses_sdk() || job.arguments.is_empty(),
            "{} is a plain seL4 root task, and takes no arguments",
            self.root.path.display()
        );
        let bundle = self.bundle(settings, job);
        let root_task = self.root.packed(&bundle);
        let header = ImageHeader {
            magic: IMAGE_MAGIC,
            root_task_length: root_task.len() as u64,
        };

        let address = self.kernel.load_address();
        let is_high = address == HIGH_LOAD_ADDRESS as u64;
        ensure!(
            is_high || !settings.microkit,
            "the kernel {} was not built with its feature `high`, so it lies in RAM that a Microkit \
             system may use: leave out --kernel to have the right one built",
            self.kernel.path.display()
        );
        let below = if is_high { address - RAM_ADDRESS } else { 0 };

        // The kernel loads the root task out of the image, so both are in memory at once.
        let extent = self.root.extent();
        let needed = below
            + FIRMWARE_BYTES
            + (root_task.len() + bundle.len()) as u64
            + (extent.end - extent.start);
        let memory_mib = settings.memory_mib;
        let room = (memory_mib << 20).saturating_sub(needed);
        let kernel = self.kernel.flat(room).with_context(|| {
            let kernel = self.kernel.extent();
            let cause = settings.trace.as_ref().map_or("", |_| " with the trace");
            format!(
                "{} does not fit in {memory_mib}M of memory: it needs over {}M{cause}, so raise `memory`",
                self.root.path.display(),
                (needed + (kernel.end - kernel.start)) >> 20
            )
        })?;
        let image = [&kernel, header.as_bytes(), &root_task].concat();
        // Plain bytes do not say where they go, so QEMU would put them after the firmware.
        Ok(match is_high {
            true => assemble(address, &[(address, &image)]),
            false => image,
        })
    }

    fn bundle(&self, settings: &Settings, job: Job) -> Vec<u8> {
        let files = Vec::from_iter(
            self.children
                .iter()
                .map(|(name, file)| (name, file.stripped())),
        );
        let contents = Contents {
            settings: bundle::Settings {
                uintr: match settings.uintr {
                    Uintr::Auto => bundle::Uintr::Auto,
                    Uintr::Aia => bundle::Uintr::Aia,
                    Uintr::Uintc | Uintr::Notify => bundle::Uintr::Notify,
                },
                test_action: job.test_action,
                time_limit: job.time_limit(settings),
            },
            name: &self.name,
            arguments: &Vec::from_iter(job.arguments.iter().map(String::as_str)),
            tests: job.tests,
            programs: &Vec::from_iter(files.iter().map(|(name, elf)| Program { name, elf })),
        };
        let mut bytes = Vec::new();
        contents.write(|piece| bytes.extend_from_slice(piece));
        if settings.uintr == Uintr::Uintc {
            bytes.extend(bundle::ASKS_FOR_UINTC);
        }
        if job.decode_dumps {
            bytes.extend(bundle::DECODES_DUMPS);
        }
        bytes
    }
}

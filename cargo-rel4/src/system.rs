//! Everything that one boot loads, and the image that holds it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rel4_sys::bundle::{self, Contents, Program, TESTS_SECTION, TestAction};
use rel4_sys::image::{IMAGE_MAGIC, ImageHeader};
use zerocopy::IntoBytes;

use crate::executable::Executable;
use crate::settings::Settings;

/// The kernel's absolute symbol whose value is its version of the ABI.
const VERSION_SYMBOL: &str = "rel4_abi_version";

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
    name: String,
    pub(crate) children: Vec<(String, Executable)>,
}

impl System {
    /// `root` must have passed [`Executable::check_program`].
    pub(crate) fn new(kernel: &Path, name: &str, root: Executable) -> Result<Self> {
        let kernel = Executable::read(kernel)?;
        let path = kernel.path.display();
        let Some((_, version)) = kernel.symbols().find(|(name, _)| *name == VERSION_SYMBOL) else {
            bail!("{path} is not a rel4 kernel: it has no symbol `{VERSION_SYMBOL}`");
        };
        ensure!(
            version.st_value == bundle::VERSION,
            "the kernel does not match the SDK: {path} has version {} of the ABI, not {}: \
             take rel4-kernel, rel4-async and cargo-rel4 from the same source",
            version.st_value,
            bundle::VERSION
        );
        Ok(Self {
            kernel,
            root,
            name: name.into(),
            children: Vec::new(),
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

        // The kernel loads the root task out of the image, so both are in memory at once.
        let extent = self.root.extent();
        let needed =
            FIRMWARE_BYTES + (root_task.len() + bundle.len()) as u64 + (extent.end - extent.start);
        let memory_mib = settings.memory_mib;
        let room = (memory_mib << 20).saturating_sub(needed);
        let kernel = self.kernel.flat(room).with_context(|| {
            format!(
                "{} does not fit in {memory_mib}M of memory: it needs over {}M, so raise `memory`",
                self.root.path.display(),
                needed >> 20
            )
        })?;
        Ok([&kernel, header.as_bytes(), &root_task].concat())
    }

    fn bundle(&self, settings: &Settings, job: Job) -> Vec<u8> {
        let files = Vec::from_iter(
            self.children
                .iter()
                .map(|(name, file)| (name, file.stripped())),
        );
        let contents = Contents {
            settings: bundle::Settings {
                uintr: settings.uintr,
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
        if job.decode_dumps {
            bytes.extend(bundle::DECODES_DUMPS);
        }
        bytes
    }
}

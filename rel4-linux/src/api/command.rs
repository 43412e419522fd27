//! How a program is started.

use super::child::{self, Child};
use super::{Error, Linux, Result};
use crate::abi::{self, ENOENT, O_RDWR, S_IFCHR};
use crate::exec::Refusal;
use crate::file::{File, Kind};
use crate::fs::inode::Inode;
use crate::server::console;
use crate::server::spawn::Program;
use crate::streams::devices;
use alloc::boxed::Box;
use alloc::format;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::pin::Pin;
use rel4::sync::oneshot;

const ENVIRONMENT: [&str; 2] = [
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME=/root",
];

type Open = fn(usize) -> Pin<Box<dyn Future<Output = abi::Result<Rc<File>>>>>;

/// What a program gets as its standard input, output or error.
#[derive(Clone, Copy, Debug)]
pub struct Stdio(Option<Open>);

impl Stdio {
    /// `/dev/null`, which is the default.
    pub fn null() -> Self {
        Self(Some(|_| {
            let inode = Inode::unnamed(S_IFCHR | 0o666, &Default::default());
            inode.device.set(devices::NULL);
            Box::pin(core::future::ready(Ok(File::new(
                inode,
                Kind::Stream(devices::null()),
                O_RDWR,
            ))))
        }))
    }

    /// A pipe, whose other end is in the [`Child`].
    pub fn piped() -> Self {
        Self(None)
    }

    /// The tool's own, through [`rel4_console`]. In a program that uses this, `println!` goes to the
    /// tool's standard error.
    pub fn console() -> Self {
        Self(Some(|number| Box::pin(console::file(number))))
    }
}

/// A program to start, as with `std::process::Command`. It runs as the user 0, in a session of its own.
#[derive(Clone, Debug)]
#[must_use]
pub struct Command {
    linux: Linux,
    program: Program,
    streams: [Stdio; 3],
}

impl Linux {
    /// A program by its path, or by a name to look for in its `PATH`.
    pub fn command(&self, program: impl AsRef<[u8]>) -> Command {
        Command {
            linux: self.clone(),
            program: Program {
                arguments: Vec::from([program.as_ref().into()]),
                environment: ENVIRONMENT.map(Vec::from).into(),
                directory: b"/".into(),
            },
            streams: [Stdio::null(); 3],
        }
    }
}

impl Command {
    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<[u8]>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        self.program.arguments.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().into()),
        );
        self
    }

    /// Sets a variable. At first there are `PATH` and `HOME`.
    pub fn env(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        let start = [name.as_ref(), b"="].concat();
        self.program
            .environment
            .retain(|variable| !variable.starts_with(&start));
        self.program
            .environment
            .push([&start, value.as_ref()].concat());
        self
    }

    /// Its working directory; `/` by default.
    pub fn current_dir(mut self, path: impl AsRef<[u8]>) -> Self {
        self.program.directory = path.as_ref().into();
        self
    }

    /// Its standard input.
    pub fn stdin(mut self, stdio: Stdio) -> Self {
        self.streams[0] = stdio;
        self
    }

    /// Its standard output.
    pub fn stdout(mut self, stdio: Stdio) -> Self {
        self.streams[1] = stdio;
        self
    }

    /// Its standard error.
    pub fn stderr(mut self, stdio: Stdio) -> Self {
        self.streams[2] = stdio;
        self
    }

    /// Starts it. If the future is dropped, it may still start.
    pub async fn spawn(self) -> Result<Child> {
        let mut texts = self
            .program
            .arguments
            .iter()
            .chain(&self.program.environment);
        if texts.any(|text| text.contains(&0)) {
            return Err(
                rel4::Error::InvalidInput("an argument or a variable has a zero byte").into(),
            );
        }
        self.linux.clone().run(false, move || self.start()).await?
    }

    /// On the server's thread.
    async fn start(self) -> Result<Child> {
        let refuse = |refusal: Refusal| {
            let text = format!(
                "cannot run `{}`: {}",
                self.program.arguments[0].escape_ascii(),
                refusal.describe()
            );
            if refusal.errno == ENOENT {
                Error::NotFound(text)
            } else {
                Error::NotExecutable(text)
            }
        };
        let (stdin, input) = child::input_pipe();
        let ((stdout, output), (stderr, errors)) = (child::output_pipe(), child::output_pipe());
        let mut files = [input, output, errors];
        for (number, stdio) in self.streams.into_iter().enumerate() {
            if let Some(open) = stdio.0 {
                files[number] = open(number).await.or(Err(rel4::Error::NotFound(
                    "console: it needs the tool to run it",
                )))?;
            }
        }
        let process = self.program.start(files).await.map_err(refuse)?;
        let (report, status) = oneshot::channel();
        process.on_exit.set(Some(report));
        let mut child = Child::new(self.linux.clone(), process.id, status);
        let is_piped = self.streams.map(|stdio| stdio.0.is_none());
        (child.stdin, child.stdout, child.stderr) = (
            is_piped[0].then_some(stdin),
            is_piped[1].then_some(stdout),
            is_piped[2].then_some(stderr),
        );
        Ok(child)
    }
}

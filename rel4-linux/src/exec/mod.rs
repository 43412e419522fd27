//! Loading a program into a new address space.

mod image;
mod stack;
mod vdso;

use crate::abi::*;
use crate::base::credentials::{Credentials, MAY_EXECUTE};
use crate::file::regular::read_at;
use crate::fs::inode::{Content, Inode};
use crate::fs::path::Walker;
use crate::memory::user::UserMemory;
use crate::memory::{END, MAPPINGS_TOP, Memory};
use crate::process::frame::{PC, SP};
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;
use image::Elf;
use rel4::foreign::Registers;

/// What Linux reads of a file's start.
const FIRST_BYTES: usize = 256;
const MAX_SCRIPTS: usize = 4;
/// Where a position-independent program goes.
const PIE_BASE: usize = 0x2a_aaaa_a000;

/// The strings for a program's stack, each followed by a zero byte.
#[derive(Default)]
pub struct Strings(pub Vec<u8>);

impl Strings {
    pub fn push(&mut self, text: &[u8]) {
        self.0.extend(text);
        self.0.push(0);
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split_inclusive(|&byte| byte == 0)
    }
}

pub struct Request {
    pub walker: Walker,
    pub directory: Rc<Inode>,
    pub program: Rc<Inode>,
    /// The program's path, as it was given.
    pub path: Vec<u8>,
    pub arguments: Strings,
    pub environment: Strings,
    pub stack_limit: usize,
    /// Whether a set-user-ID or set-group-ID bit counts.
    pub may_change_user: bool,
}

pub struct Loaded {
    pub memory: Rc<Memory>,
    pub registers: Registers,
    pub program: Rc<Inode>,
    pub credentials: Credentials,
    pub name: [u8; 16],
}

/// Why a program cannot run.
pub struct Refusal {
    pub errno: Errno,
    /// More than the number says, if there is more.
    pub reason: Option<String>,
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self {
            errno,
            reason: None,
        }
    }
}

impl Refusal {
    fn new(errno: Errno, reason: impl Display) -> Self {
        let reason = Some(alloc::format!("{reason}"));
        Self { errno, reason }
    }

    pub fn describe(&self) -> String {
        self.reason.clone().unwrap_or_else(|| match self.errno {
            ENOENT => "there is no such file".into(),
            EACCES => "it is not an executable file".into(),
            errno => alloc::format!("{errno:?}"),
        })
    }
}

type Outcome<T> = core::result::Result<T, Refusal>;

async fn first_bytes(file: &Rc<Inode>, credentials: &Credentials) -> Result<Vec<u8>> {
    ensure(matches!(file.content, Content::File(_)), EACCES)?;
    file.check_access(credentials, MAY_EXECUTE)?;
    read_at(file, 0, FIRST_BYTES).await
}

/// The interpreter of a script, and its argument.
fn script_line(first: &[u8]) -> Outcome<(&[u8], &[u8])> {
    let line = first[2..]
        .split(|&byte| matches!(byte, b'\n' | 0))
        .next()
        .unwrap_or_default();
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let trim = |text: &'_ [u8]| {
        let start = text
            .iter()
            .position(|byte| !is_blank(byte))
            .unwrap_or(text.len());
        start
            ..text
                .iter()
                .rposition(|byte| !is_blank(byte))
                .map_or(start, |last| last + 1)
    };
    let words = &line[trim(line)];
    let (name, rest) = words.split_at(words.iter().position(is_blank).unwrap_or(words.len()));
    let is_cut = rest.is_empty() && line.len() == FIRST_BYTES - 2;
    match name.is_empty() || is_cut {
        true => Err(Refusal::new(ENOEXEC, "its `#!` line names no interpreter")),
        false => Ok((name, &rest[trim(rest)])),
    }
}

impl Request {
    async fn interpreter(&self, path: &[u8]) -> Outcome<(Rc<Inode>, Vec<u8>)> {
        let open = async {
            let file = self.walker.find(self.directory.clone(), path).await?;
            let first = first_bytes(&file, &self.walker.credentials).await?;
            Ok((file, first))
        };
        open.await
            .map_err(|errno: Errno| about_interpreter(path, errno.into()))
    }

    /// Goes from a script to its interpreter, and returns the first bytes of the ELF file.
    async fn follow_scripts(&mut self) -> Outcome<Vec<u8>> {
        let mut first = first_bytes(&self.program, &self.walker.credentials).await?;
        let mut script = self.path.clone();
        for _ in 0..=MAX_SCRIPTS {
            if !first.starts_with(b"#!") {
                return Ok(first);
            }
            let (name, argument) = script_line(&first)?;
            let mut arguments = Strings::default();
            [name, argument, &script]
                .iter()
                .filter(|word| !word.is_empty())
                .for_each(|word| arguments.push(word));
            arguments.0.extend(self.arguments.iter().skip(1).flatten());
            (self.arguments, script) = (arguments, name.into());
            (self.program, first) = self.interpreter(&script).await?;
        }
        Err(ELOOP.into())
    }

    fn new_credentials(&self) -> Credentials {
        let mut new = Credentials::clone(&self.walker.credentials);
        let (mode, (user, group)) = (self.program.mode.get(), self.program.owner.get());
        if self.may_change_user && mode & S_ISUID != 0 {
            new.user.effective = user;
        }
        if self.may_change_user && mode & (S_ISGID | S_IXGRP) == S_ISGID | S_IXGRP {
            new.group.effective = group;
        }
        (new.user.saved, new.group.saved) = (new.user.effective, new.group.effective);
        new
    }

    /// Nothing of the calling process changes.
    pub async fn load(mut self) -> Outcome<Loaded> {
        let first = self.follow_scripts().await?;
        let program = Elf::read(&self.program, &first).await?;
        let memory = Memory::new(self.stack_limit.min(END - MAPPINGS_TOP))?;
        let user = UserMemory::new(memory.clone());
        let vdso = memory.with(vdso::map)?;
        let mapped = program.map(&user, Some(PIE_BASE)).await?;
        memory.with(|state| state.heap = mapped.end..mapped.end);
        let mut interpreter = None;
        if let Some(path) = program.interpreter().await? {
            let (file, first) = self.interpreter(&path).await?;
            let load = async { Elf::read(&file, &first).await?.map(&user, None).await };
            let refuse = |refusal: Refusal| Refusal {
                errno: refusal.errno.replace(ENOEXEC, ELIBBAD),
                ..about_interpreter(&path, refusal)
            };
            interpreter = Some(load.await.map_err(refuse)?);
        }
        let credentials = self.new_credentials();
        let facts = stack::Facts {
            program: &mapped,
            interpreter_base: interpreter.as_ref().map_or(0, |own| own.base),
            vdso,
            credentials: &credentials,
        };
        let mut registers = Registers::default();
        registers.integer[SP] = stack::build(&user, &self, &facts)?;
        registers.integer[PC] = interpreter.unwrap_or(mapped).entry;
        let last_name = self
            .path
            .rsplit(|&byte| byte == b'/')
            .next()
            .unwrap_or_default();
        let mut name = [0; 16];
        name[..15]
            .iter_mut()
            .zip(last_name)
            .for_each(|(own, &byte)| *own = byte);
        Ok(Loaded {
            memory,
            registers,
            program: self.program,
            credentials,
            name,
        })
    }
}

fn about_interpreter(path: &[u8], refusal: Refusal) -> Refusal {
    let (name, reason) = (path.escape_ascii(), refusal.describe());
    Refusal::new(
        refusal.errno,
        format_args!("it needs the interpreter `{name}`: {reason}"),
    )
}

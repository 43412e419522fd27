//! Starting a program for the root.

use crate::abi::*;
use crate::exec::{Refusal, Request, Strings};
use crate::file::File;
use crate::file::table::Table;
use crate::fs::inode::Inode;
use crate::fs::mounts;
use crate::fs::path::Walker;
use crate::process::task::{Directories, Resources, Task};
use crate::process::{INIT, Process, table};
use crate::streams::pty::Slave;
use crate::syscalls::adopt_program;
use alloc::format;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The first names the program.
    pub arguments: Vec<Vec<u8>>,
    /// Each is `NAME=VALUE`.
    pub environment: Vec<Vec<u8>>,
    pub directory: Vec<u8>,
}

fn strings(texts: &[Vec<u8>]) -> Strings {
    let mut strings = Strings::default();
    texts.iter().for_each(|text| strings.push(text));
    strings
}

impl Program {
    /// The program's file and path. A name without a slash is looked for in `PATH`.
    async fn find(
        &self,
        walker: &Walker,
        directory: &Rc<Inode>,
    ) -> core::result::Result<(Rc<Inode>, Vec<u8>), Refusal> {
        let name = &self.arguments[0];
        if name.contains(&b'/') {
            return Ok((walker.find(directory.clone(), name).await?, name.clone()));
        }
        let folders = self
            .environment
            .iter()
            .find_map(|variable| variable.strip_prefix(b"PATH="))
            .unwrap_or_default();
        let mut refusal = Refusal {
            errno: ENOENT,
            reason: Some(format!(
                "there is no such program in {}",
                folders.escape_ascii()
            )),
        };
        for folder in folders.split(|&byte| byte == b':') {
            let path = [if folder.is_empty() { b"." } else { folder }, b"/", name].concat();
            match walker.find(directory.clone(), &path).await {
                Ok(file) if file.kind() == S_IFREG && file.mode.get() & 0o111 != 0 => {
                    return Ok((file, path));
                }
                Ok(file) if !file.is_directory() => refusal = EACCES.into(),
                _ => {}
            }
        }
        Err(refusal)
    }

    /// Starts it in a session of its own, with these as its first descriptors.
    pub async fn start(&self, files: [Rc<File>; 3]) -> core::result::Result<Rc<Process>, Refusal> {
        let root = mounts::roots().swap_remove(0);
        let walker = Walker {
            root: root.clone(),
            credentials: Rc::default(),
            process: INIT,
        };
        let directory = walker
            .find(root.clone(), &self.directory)
            .await
            .ok()
            .filter(|found| found.is_directory());
        let directory = directory.ok_or_else(|| Refusal {
            errno: ENOTDIR,
            reason: Some(format!(
                "there is no directory {} to run it in",
                self.directory.escape_ascii()
            )),
        })?;
        let (program, path) = self.find(&walker, &directory).await?;
        let request = Request {
            walker,
            directory: directory.clone(),
            program,
            path,
            arguments: strings(&self.arguments),
            environment: strings(&self.environment),
            stack_limit: Process::new(INIT).limit(RLIMIT_STACK),
            may_change_user: true,
        };
        let loaded = request.load().await?;

        let process = Rc::new(Process::new(table::new_id(
            true,
            &loaded.credentials,
            usize::MAX,
        )?));
        let (terminal, descriptors) = (files[0].stream_as::<Slave>(), Table::default());
        (files.into_iter().enumerate())
            .for_each(|(number, file)| descriptors.set(number, file, false));
        let directories = Directories {
            root: RefCell::new(root),
            current: RefCell::new(directory),
            umask: Cell::new(0o022),
        };
        let resources = Resources {
            memory: loaded.memory.clone(),
            files: Rc::new(descriptors),
            directories: Rc::new(directories),
        };
        let task = Task::new(process.id, &process, resources)?;
        _ = terminal.map(|slave| slave.0.control(&process));
        task.start(loaded.registers);
        adopt_program(&task, loaded);
        Ok(process)
    }
}

//! Starting threads, processes and programs, ending them, and waiting for them.

use super::Caller;
use super::open::inode_at;
use super::time::usage;
use crate::abi::*;
use crate::base::budget;
use crate::base::wait::ALL_EVENTS;
use crate::exec::{Loaded, Request, Strings};
use crate::file::table::Descriptor;
use crate::memory::user::UserMemory;
use crate::process::Process;
use crate::process::frame::{A0, ECALL_BYTES, PC, SP, TP};
use crate::process::signals::CONTINUED;
use crate::process::table::{self, table};
use crate::process::task::{Resources, Task};
use alloc::rc::Rc;
use core::future::poll_fn;
use core::pin::Pin;
use core::task::Poll;
use rel4::foreign::Registers;
use rel4::sync::oneshot;

const MAX_STRING: usize = 32 * PAGE_SIZE;
const MAX_STRINGS: usize = 2 << 20;
const CLONE_FLAGS: u32 = CLONE_VM
    | CLONE_FS
    | CLONE_FILES
    | CLONE_SIGHAND
    | CLONE_VFORK
    | CLONE_PARENT
    | CLONE_THREAD
    | CLONE_SYSVSEM
    | CLONE_SETTLS
    | CLONE_PARENT_SETTID
    | CLONE_CHILD_CLEARTID
    | CLONE_DETACHED
    | CLONE_UNTRACED
    | CLONE_CHILD_SETTID
    | CLONE_IO;

structs! {
    /// The first version of `clone_args`.
    pub struct CloneArguments {
        flags: u64,
        descriptor: usize,
        child_id: usize,
        parent_id: usize,
        exit_signal: u64,
        stack: usize,
        stack_size: usize,
        thread_pointer: usize,
    }
}

pub async fn clone(
    task: Caller<'_>,
    flags: u32,
    stack: usize,
    parent_id: usize,
    thread_pointer: usize,
    child_id: usize,
) -> Result<u32> {
    let arguments = CloneArguments {
        flags: (flags & !CSIGNAL).into(),
        exit_signal: (flags & CSIGNAL).into(),
        stack,
        parent_id,
        thread_pointer,
        child_id,
        ..CloneArguments::default()
    };
    start_child(task, arguments).await
}

pub async fn clone3(task: Caller<'_>, address: usize, size: usize) -> Result<u32> {
    ensure(size <= PAGE_SIZE, E2BIG)?;
    let later = size
        .checked_sub(size_of::<CloneArguments>())
        .ok_or(EINVAL)?;
    let arguments: CloneArguments = task.user.read(address)?;
    let later = task
        .user
        .read_array::<u8>(address + size_of::<CloneArguments>(), later)?;
    let is_plain =
        later.iter().all(|&byte| byte == 0) && arguments.exit_signal <= MAX_SIGNAL.into();
    ensure(
        is_plain && (arguments.stack == 0) == (arguments.stack_size == 0),
        EINVAL,
    )?;
    start_child(task, arguments).await
}

async fn start_child(task: Caller<'_>, arguments: CloneArguments) -> Result<u32> {
    let has = |flag: u32| arguments.flags & u64::from(flag) != 0;
    let clears_handlers = arguments.flags & CLONE_CLEAR_SIGHAND != 0;
    ensure(
        arguments.flags & !(u64::from(CLONE_FLAGS) | CLONE_CLEAR_SIGHAND) == 0,
        EINVAL,
    )?;
    // Only threads share their handlers.
    ensure(
        has(CLONE_THREAD) == has(CLONE_SIGHAND)
            && (!has(CLONE_THREAD) || (has(CLONE_VM) && !clears_handlers)),
        EINVAL,
    )?;
    let copied = if has(CLONE_VM) {
        0
    } else {
        task.user.memory().with(|state| state.heap_bytes())
    };
    let wanted = copied + task.table().extent() * size_of::<Descriptor>();
    ensure(
        budget::has_heap_for(wanted, || wanted > 1 << 20 || !task.credentials().is_root()),
        EAGAIN,
    )?;
    let own = &task.process;
    let id = table::new_id(
        !has(CLONE_THREAD),
        &task.credentials(),
        own.limit(RLIMIT_NPROC),
    )?;
    let (memory, files, directories) = (task.user.memory(), task.table(), &task.directories);
    let resources = Resources {
        memory: if has(CLONE_VM) {
            memory
        } else {
            memory.fork()?
        },
        files: if has(CLONE_FILES) {
            files
        } else {
            Rc::new(files.duplicate())
        },
        directories: if has(CLONE_FS) {
            directories.clone()
        } else {
            Rc::new((**directories).clone())
        },
    };
    let process = if has(CLONE_THREAD) {
        own.clone()
    } else {
        Rc::new(own.fork(id))
    };
    let child = Task::new(id, &process, resources)?;
    if !has(CLONE_THREAD) {
        match has(CLONE_PARENT) {
            true => (
                process.parent.set(own.parent.get()),
                process.exit_signal.set(own.exit_signal.get()),
            ),
            false => ((), process.exit_signal.set(arguments.exit_signal as u32)),
        };
        _ = table::process(process.parent.get())
            .map(|parent| parent.children.borrow_mut().push(process.clone()));
        clears_handlers.then(|| process.reset_handlers());
    }
    child.mask.set(task.mask.get());
    child.name.set(task.name.get());
    child.affinity.set(task.affinity.get());
    if !has(CLONE_VM) || has(CLONE_VFORK) {
        child.signal_stack.set(task.signal_stack.get());
    }
    // As on Linux, a bad address is no error here.
    for (flag, user, address) in [
        (CLONE_PARENT_SETTID, &task.user, arguments.parent_id),
        (CLONE_CHILD_SETTID, &child.user, arguments.child_id),
    ] {
        _ = has(flag).then(|| user.write(address, &id));
    }
    child.clear_address.set(if has(CLONE_CHILD_CLEARTID) {
        arguments.child_id
    } else {
        0
    });

    let mut registers = Registers::default();
    task.thread.read_registers(&mut registers);
    let integer = &mut registers.integer;
    (integer[PC], integer[A0]) = (integer[PC] + ECALL_BYTES, 0);
    if arguments.stack != 0 {
        integer[SP] = arguments.stack.wrapping_add(arguments.stack_size);
    }
    if has(CLONE_SETTLS) {
        integer[TP] = arguments.thread_pointer;
    }
    let done = has(CLONE_VFORK).then(|| {
        let (sender, receiver) = oneshot::channel();
        child.vfork.set(Some(sender));
        receiver
    });
    child.start(registers);
    if let Some(mut done) = done {
        poll_fn(|own| {
            if task.is_killed.get() {
                Poll::Ready(())
            } else {
                Pin::new(&mut done).poll(own).map(drop)
            }
        })
        .await;
    }
    Ok(id)
}

/// Reads a list of strings, which a null pointer ends. `room` is what the lists may still take.
async fn read_strings(user: &UserMemory, list: usize, room: &mut usize) -> Result<Strings> {
    ensure(list != usize::MAX, EFAULT)?;
    let mut strings = Strings::default();
    for place in (list..usize::MAX)
        .step_by(size_of::<usize>())
        .take_while(|_| list != 0)
    {
        let read = || {
            (user
                .read_optional::<usize>(place)?
                .filter(|&text| text != 0))
            .map(|text| user.read_string(text, MAX_STRING))
            .transpose()
        };
        let Some(text) = user
            .with_pages(read)
            .await
            .map_err(|error| error.replace(ENAMETOOLONG, E2BIG))?
        else {
            break;
        };
        *room = room
            .checked_sub(text.len() + 1 + size_of::<usize>())
            .ok_or(E2BIG)?;
        ensure(budget::has_heap(|| strings.0.len() > MAX_STRING), ENOMEM)?;
        strings.push(&text);
    }
    Ok(strings)
}

pub async fn execve(
    task: Caller<'_>,
    path: usize,
    arguments: usize,
    environment: usize,
) -> Result<()> {
    execveat(task, AT_FDCWD, path, arguments, environment, 0).await
}

pub async fn execveat(
    task: Caller<'_>,
    directory: i32,
    path: usize,
    arguments: usize,
    environment: usize,
    flags: u32,
) -> Result<()> {
    ensure(flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) == 0, EINVAL)?;
    ensure(budget::has_heap(|| false), ENOMEM)?;
    let program = inode_at(task, directory, path, flags).await?;
    ensure(program.kind() != S_IFLNK, ELOOP)?;
    let (mut path, process) = (task.user.read_path(path)?, &task.process);
    if directory != AT_FDCWD && !path.starts_with(b"/") {
        let separator = if path.is_empty() { "" } else { "/" };
        path.splice(
            ..0,
            alloc::format!("/dev/fd/{directory}{separator}").into_bytes(),
        );
    }
    let stack_limit = process.limit(RLIMIT_STACK);
    let mut room = (stack_limit / 4).clamp(MAX_STRING, MAX_STRINGS);
    let mut arguments = read_strings(&task.user, arguments, &mut room).await?;
    if arguments.0.is_empty() {
        arguments.push(b"");
    }
    let environment = read_strings(&task.user, environment, &mut room).await?;
    let request = Request {
        walker: task.walker(),
        directory: task.directories.current.borrow().clone(),
        program,
        path,
        arguments,
        environment,
        stack_limit,
        may_change_user: !process.gains_no_privileges.get(),
    };
    let loaded = request.load().await.map_err(|refusal| refusal.errno)?;

    // From here on it cannot fail, unless another thread ends this one.
    ensure(!task.is_killed.get(), RESTART)?;
    for other in process
        .tasks
        .borrow()
        .iter()
        .filter(|other| other.token != task.token)
    {
        other.is_killed.set(true);
        other.wake();
    }
    let _subscription = task.watch(&process.changed, ALL_EVENTS);
    while process.tasks.borrow().len() > 1 {
        task.park(None).await;
    }
    task.leave_memory().await;
    table()
        .tasks
        .borrow_mut()
        .remove(&task.id.replace(process.id));
    table().tasks.borrow_mut().insert(process.id, task.clone());
    task.unshare_files();
    task.table()
        .close_where(0..=usize::MAX, |descriptor| descriptor.closes_on_exec);
    process.reset_handlers();
    process.timers.borrow_mut().split_off(&0);
    process.has_executed.set(true);
    task.signal_stack.take();
    loaded
        .memory
        .with(|state| task.thread.set_space(&state.space));
    task.user.replace_memory(loaded.memory.clone());
    task.replace_registers(loaded.registers);
    adopt_program(task, loaded);
    Ok(())
}

/// Gives a thread's process the name, the file and the user of the program that it now runs.
pub fn adopt_program(task: &Task, loaded: Loaded) {
    let process = &task.process;
    process
        .is_dumpable
        .set(loaded.credentials.user.real == loaded.credentials.user.effective);
    process.credentials.replace(Rc::new(loaded.credentials));
    process.program.replace(Some(loaded.program));
    process.name.set(loaded.name);
    task.name.set(loaded.name);
}

fn status_of(code: u8) -> i32 {
    i32::from(code) << 8
}

pub fn exit(task: Caller, code: u8) -> Result<()> {
    if task.id.get() == task.process.id {
        task.process.leader_status.set(status_of(code));
    }
    task.is_killed.set(true);
    Ok(())
}

pub fn exit_group(task: Caller, code: u8) -> Result<()> {
    task.process.end_with(status_of(code));
    Ok(())
}

pub fn set_tid_address(task: Caller, address: usize) -> Result<u32> {
    task.clear_address.set(address);
    Ok(task.id.get())
}

/// A child that `is_wanted` and has a change to report, with its status. `None` under `WNOHANG`.
async fn wait(
    task: Caller<'_>,
    is_wanted: impl Fn(&Process) -> bool,
    options: u32,
) -> Result<Option<(Rc<Process>, i32)>> {
    let (has, own) = (|option: u32| options & option != 0, &task.process);
    let is_candidate = |child: &&Rc<Process>| {
        is_wanted(child) && (has(__WALL) || (child.exit_signal.get() != SIGCHLD) == has(__WCLONE))
    };
    let change_of = |child: &Rc<Process>| match child.has_ended() {
        true => child.status.get().filter(|_| has(WEXITED)),
        false => child.report.get().filter(|&status| {
            has(if status == CONTINUED {
                WCONTINUED
            } else {
                WSTOPPED
            })
        }),
    };
    let find = || {
        let children = own.children.borrow();
        let mut candidates = children.iter().filter(is_candidate).peekable();
        candidates.peek().ok_or(ECHILD)?;
        let found = candidates.find_map(|child| Some((child.clone(), change_of(child)?)));
        ensure(found.is_some() || has(WNOHANG), EAGAIN).map(|()| found)
    };
    let found = task
        .wait_for((&own.changed, ALL_EVENTS), None, find)
        .await?;
    if let Some((child, _)) = found.as_ref().filter(|_| !has(WNOWAIT)) {
        child.report.set(None);
        if child.has_ended() {
            own.children_time
                .update(|time| time + child.cpu_time() + child.children_time.get());
            child.reap();
        }
    }
    Ok(found)
}

fn report_usage(task: Caller, child: &Process, address: usize) -> Result<()> {
    task.user.write_optional(
        address,
        &usage(
            child.cpu_time() + child.children_time.get(),
            child.most_pages.get(),
        ),
    )
}

const WAIT_OPTIONS: u32 = WNOHANG | WSTOPPED | WCONTINUED | __WNOTHREAD | __WALL | __WCLONE;

pub async fn wait4(
    task: Caller<'_>,
    id: i32,
    status_address: usize,
    options: u32,
    usage_address: usize,
) -> Result<u32> {
    ensure(options & !WAIT_OPTIONS == 0, EINVAL)?;
    let group = if id == 0 {
        task.process.group.get()
    } else {
        id.unsigned_abs()
    };
    let is_wanted = |child: &Process| match id {
        -1 => true,
        1.. => child.id == id as u32,
        _ => child.group.get() == group,
    };
    let Some((child, status)) = wait(task, is_wanted, options | WEXITED).await? else {
        return Ok(0);
    };
    task.user.write_optional(status_address, &status)?;
    report_usage(task, &child, usage_address).map(|()| child.id)
}

pub async fn waitid(
    task: Caller<'_>,
    kind: u32,
    id: u32,
    info: usize,
    options: u32,
    usage_address: usize,
) -> Result<()> {
    ensure(
        options & !(WAIT_OPTIONS | WEXITED | WNOWAIT) == 0
            && options & (WEXITED | WSTOPPED | WCONTINUED) != 0,
        EINVAL,
    )?;
    ensure(kind <= P_PGID, EINVAL)?;
    let group = if id == 0 {
        task.process.group.get()
    } else {
        id
    };
    let is_wanted = |child: &Process| match kind {
        P_PID => child.id == id,
        P_PGID => child.group.get() == group,
        _ => true,
    };
    let Some((child, status)) = wait(task, is_wanted, options).await? else {
        return task.user.write_optional(info, &SigInfo::default().padded());
    };
    task.user
        .write_optional(info, &child.child_info(SIGCHLD, status).padded())?;
    report_usage(task, &child, usage_address)
}

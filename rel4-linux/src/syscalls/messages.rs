//! Sending and receiving on sockets.

use super::Caller;
use super::io::{TransferMode, transfer};
use super::sockets::{Output, Typed, find_unix, read_address};
use crate::abi::*;
use crate::file::{File, Stream};
use crate::memory::buffers::Buffers;
use crate::net::Received;
use crate::net::address::Address;
use crate::net::in_flight::Files;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::mem::offset_of;
use linux_raw_sys::net::*;
use zerocopy::{FromBytes, IntoBytes};

const MAX_CONTROL_BYTES: usize = 20 << 10;
const MAX_PASSED_FILES: usize = 253;

structs! {
    /// A `msghdr`.
    pub struct Message {
        name: usize,
        name_length: u32,
        padding: u32,
        parts: usize,
        part_count: usize,
        control: usize,
        control_length: usize,
        flags: u32,
        more_padding: u32,
    }

    /// A `cmsghdr`.
    pub struct Control {
        length: usize,
        level: u32,
        kind: u32,
    }
}

fn mode(file: &File, flags: u32, is_write: bool, is_whole: bool) -> TransferMode {
    TransferMode {
        is_write,
        may_wait: !file.has_flag(O_NONBLOCK) && flags & MSG_DONTWAIT == 0,
        is_whole,
        signals: is_write && flags & MSG_NOSIGNAL == 0,
    }
}

async fn send(
    task: Caller<'_>,
    file: &File,
    mut buffers: Buffers<'_>,
    to: Option<Address>,
    mut files: Files,
    flags: u32,
) -> Result {
    let socket = Typed::of(file)?;
    ensure(flags & MSG_OOB == 0, EOPNOTSUPP)?;
    let (kind, mut target) = (socket.any().options().kind, None);
    match (&socket, &to) {
        (Typed::Unix(_), Some(to)) if kind == SOCK_DGRAM => {
            target = Some(Box::pin(find_unix(task, to)).await?)
        }
        (Typed::Unix(own), Some(_)) if kind == SOCK_STREAM => {
            return Err(own.peer_identity().map_or(EOPNOTSUPP, |_| EISCONN));
        }
        (Typed::Udp(own), Some(_)) => _ = Box::pin(own.bound()).await?,
        _ => {}
    }
    let mode = mode(file, flags, true, true);
    let attempt = |buffers: &mut Buffers| match &socket {
        Typed::Unix(own) => own.send(buffers, target.as_ref(), &mut files),
        Typed::Tcp(own) => own.write(buffers),
        Typed::Udp(own) => own.send(buffers, to.as_ref()),
    };
    let count = transfer(task, socket.any(), mode, &mut buffers, attempt).await?;
    if let Typed::Udp(own) = &socket {
        // It has been sent in any case.
        _ = Box::pin(own.await_arrival(to.as_ref())).await;
    }
    Ok(count)
}

fn destination(task: Caller, address: usize, length: u32) -> Result<Option<Address>> {
    (address != 0 && length != 0)
        .then(|| read_address(task, address, length))
        .transpose()
}

pub async fn sendto(
    task: Caller<'_>,
    number: usize,
    address: usize,
    length: usize,
    flags: u32,
    to: usize,
    to_length: u32,
) -> Result {
    let (file, to) = (task.file(number)?, destination(task, to, to_length)?);
    send(
        task,
        &file,
        task.buffer(address, length),
        to,
        Files::default(),
        flags,
    )
    .await
}

/// The files that a message's control data passes.
fn passed_files(task: Caller, message: &Message) -> Result<Files> {
    ensure(message.control_length <= MAX_CONTROL_BYTES, ENOBUFS)?;
    let bytes = task
        .user
        .read_array::<u8>(message.control, message.control_length)?;
    let (mut rest, mut files) = (&bytes[..], Vec::new());
    while let Ok((control, _)) = Control::read_from_prefix(rest) {
        let data = rest
            .get(size_of::<Control>()..control.length)
            .ok_or(EINVAL)?;
        ensure(
            (control.level, control.kind) == (SOL_SOCKET, SCM_RIGHTS),
            EINVAL,
        )?;
        for &number in data.as_chunks().0 {
            files.push(
                task.table()
                    .descriptor(u32::from_le_bytes(number) as usize)?
                    .file,
            );
        }
        rest = rest
            .get(control.length.next_multiple_of(8)..)
            .unwrap_or_default();
    }
    ensure(files.len() <= MAX_PASSED_FILES, EINVAL)?;
    Files::new(files)
}

fn buffers_of<'a>(task: Caller<'a>, message: &Message) -> Result<Buffers<'a>> {
    ensure(message.part_count <= UIO_MAXIOV as usize, EMSGSIZE)?;
    task.buffers(message.parts, message.part_count)
}

pub async fn sendmsg(task: Caller<'_>, number: usize, address: usize, flags: u32) -> Result {
    let (file, message) = (task.file(number)?, task.user.read::<Message>(address)?);
    let to = destination(task, message.name, message.name_length)?;
    send(
        task,
        &file,
        buffers_of(task, &message)?,
        to,
        passed_files(task, &message)?,
        flags,
    )
    .await
}

pub async fn sendmmsg(
    task: Caller<'_>,
    number: usize,
    first: usize,
    count: u32,
    flags: u32,
) -> Result<u32> {
    for index in 0..count.min(UIO_MAXIOV) {
        let address = first.wrapping_add(index as usize * (size_of::<Message>() + 8));
        let sent = sendmsg(task, number, address, flags).await;
        if let Err(error) = sent.and_then(|length| {
            task.user
                .write(address + size_of::<Message>(), &(length as u32))
        }) {
            return ensure(index != 0, error).map(|()| index);
        }
    }
    Ok(count.min(UIO_MAXIOV))
}

/// Returns the syscall's result, and what came with the bytes.
async fn receive(
    task: Caller<'_>,
    file: &File,
    buffers: &mut Buffers<'_>,
    flags: u32,
) -> Result<(usize, Received)> {
    let socket = Typed::of(file)?;
    ensure(flags & MSG_OOB == 0, EINVAL)?;
    ensure(flags & MSG_ERRQUEUE == 0, EAGAIN)?;
    let (socket, peeks, mut received) = (socket.any(), flags & MSG_PEEK != 0, Received::default());
    let is_whole = flags & MSG_WAITALL != 0 && !peeks && socket.options().kind == SOCK_STREAM;
    // A message with files ends the receive, also under `MSG_WAITALL`.
    let attempt = |buffers: &mut Buffers| match received.files.is_empty() {
        true => socket.receive(buffers, peeks).map(|next| received = next),
        false => Ok(()),
    };
    let count = transfer(
        task,
        socket,
        mode(file, flags, false, is_whole),
        buffers,
        attempt,
    )
    .await?;
    Ok((
        received
            .length
            .filter(|_| flags & MSG_TRUNC != 0)
            .unwrap_or(count),
        received,
    ))
}

fn write_sender(task: Caller, output: Option<Output>, received: &Received) -> Result<()> {
    output.map_or(Ok(()), |output| {
        output.write(
            task,
            &received
                .sender
                .as_ref()
                .unwrap_or(&Address::Unspecified)
                .to_bytes(),
        )
    })
}

pub async fn recvfrom(
    task: Caller<'_>,
    number: usize,
    address: usize,
    length: usize,
    flags: u32,
    from: usize,
    from_length: usize,
) -> Result {
    let (file, output) = (
        task.file(number)?,
        Output::optional(task, from, from_length)?,
    );
    let (result, received) = receive(task, &file, &mut task.buffer(address, length), flags).await?;
    write_sender(task, output, &received).map(|()| result)
}

/// Gives descriptors to as many files as the control data has room for. Returns its length, and the count.
fn install(
    task: Caller,
    message: &Message,
    files: Vec<Rc<File>>,
    flags: u32,
) -> Result<(usize, usize)> {
    let room = message.control_length.saturating_sub(size_of::<Control>()) / size_of::<u32>();
    let closes = if flags & MSG_CMSG_CLOEXEC == 0 {
        0
    } else {
        O_CLOEXEC
    };
    let added = files
        .into_iter()
        .take(room)
        .map_while(|file| task.add_file(file, closes).ok());
    let numbers = Vec::from_iter(added.map(|number| number as u32));
    if numbers.is_empty() {
        return Ok((0, 0));
    }
    let length = size_of::<Control>() + numbers.as_bytes().len();
    let control = Control {
        length,
        level: SOL_SOCKET,
        kind: SCM_RIGHTS,
    };
    task.user.write_bytes(
        message.control,
        &[control.as_bytes(), numbers.as_bytes()].concat(),
    )?;
    Ok((
        length.next_multiple_of(8).min(message.control_length),
        numbers.len(),
    ))
}

pub async fn recvmsg(task: Caller<'_>, number: usize, address: usize, flags: u32) -> Result {
    let (file, message) = (task.file(number)?, task.user.read::<Message>(address)?);
    let output = Output::optional(
        task,
        message.name,
        address + offset_of!(Message, name_length),
    )?;
    let mut buffers = buffers_of(task, &message)?;
    let (result, received) = receive(task, &file, &mut buffers, flags).await?;
    write_sender(task, output, &received)?;
    let (is_cut, sent) = (
        received
            .length
            .is_some_and(|length| length > buffers.done()),
        received.files.len(),
    );
    let (control_length, installed) = install(task, &message, received.files, flags)?;
    let flags = if is_cut { MSG_TRUNC } else { 0 }
        | if installed < sent { MSG_CTRUNC } else { 0 }
        | flags & MSG_CMSG_CLOEXEC;
    task.user.write(
        address + offset_of!(Message, control_length),
        &control_length,
    )?;
    task.user
        .write(address + offset_of!(Message, flags), &flags)
        .map(|()| result)
}

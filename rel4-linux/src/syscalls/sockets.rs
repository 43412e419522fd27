//! Making, naming and connecting sockets.

use super::Caller;
use super::descriptors::{CREATION_FLAGS, add_pair};
use super::open::{create, follow};
use crate::abi::*;
use crate::base::clock;
use crate::base::credentials::MAY_WRITE;
use crate::base::wait::ALL_EVENTS;
use crate::file::{File, READABLE};
use crate::fs::path::LastLink;
use crate::net::address::{Address, MAX_ADDRESS_BYTES};
use crate::net::options::Options;
use crate::net::tcp::Tcp;
use crate::net::udp::Udp;
use crate::net::unix::{self, Unix};
use crate::net::{Socket, stack};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use linux_raw_sys::net::*;
use zerocopy::IntoBytes;

/// A socket's file, and the socket by its type.
pub enum Typed {
    Unix(Rc<Unix>),
    Tcp(Rc<Tcp>),
    Udp(Rc<Udp>),
}

impl Typed {
    #[inline]
    pub fn of(file: &File) -> Result<Self> {
        let other = || {
            file.stream_as()
                .map(Self::Unix)
                .or_else(|| file.stream_as().map(Self::Udp))
        };
        file.stream_as()
            .map(Self::Tcp)
            .or_else(other)
            .ok_or(ENOTSOCK)
    }

    #[inline]
    pub fn any(&self) -> &dyn Socket {
        match self {
            Self::Unix(socket) => &**socket,
            Self::Tcp(socket) => &**socket,
            Self::Udp(socket) => &**socket,
        }
    }
}

fn socket_of(task: Caller, number: usize) -> Result<Typed> {
    Typed::of(&*task.file(number)?)
}

pub fn read_address(task: Caller, address: usize, length: u32) -> Result<Address> {
    ensure(length as usize <= MAX_ADDRESS_BYTES, EINVAL)?;
    Address::parse(&task.user.read_array(address, length as usize)?)
}

/// Where a result of any length goes, with a word that has the room first and the length afterwards.
pub struct Output {
    address: usize,
    length: usize,
    room: usize,
}

impl Output {
    pub fn new(task: Caller, address: usize, length: usize) -> Result<Self> {
        let room = usize::try_from(task.user.read::<i32>(length)?).or(Err(EINVAL))?;
        Ok(Self {
            address,
            length,
            room,
        })
    }

    /// `None` for a null pointer.
    pub fn optional(task: Caller, address: usize, length: usize) -> Result<Option<Self>> {
        (address != 0)
            .then(|| Self::new(task, address, length))
            .transpose()
    }

    pub fn write(&self, task: Caller, bytes: &[u8]) -> Result<()> {
        task.user
            .write_bytes(self.address, &bytes[..bytes.len().min(self.room)])?;
        task.user.write(self.length, &(bytes.len() as u32))
    }
}

fn new_unix(task: Caller, kind: u32, protocol: u32) -> Result<Rc<Unix>> {
    let kind = if kind == SOCK_RAW { SOCK_DGRAM } else { kind };
    ensure(matches!(protocol, 0 | AF_UNIX), EPROTONOSUPPORT)?;
    ensure(
        matches!(kind, SOCK_STREAM | SOCK_DGRAM | SOCK_SEQPACKET),
        ESOCKTNOSUPPORT,
    )?;
    let credentials = task.credentials();
    let identity = [
        task.process.id,
        credentials.user.effective,
        credentials.group.effective,
    ];
    Ok(Unix::new(Options::new(AF_UNIX, kind), identity))
}

fn file_of(task: Caller, socket: Rc<dyn Socket>, flags: u32) -> Rc<File> {
    File::unnamed(socket, S_IFSOCK, &task.credentials(), flags)
}

fn kind_in(flags: u32) -> Result<u32> {
    Some(flags & !CREATION_FLAGS)
        .filter(|&kind| kind <= 10)
        .ok_or(EINVAL)
}

pub async fn socket(task: Caller<'_>, family: u32, flags: u32, protocol: u32) -> Result {
    let kind = kind_in(flags)?;
    let socket: Rc<dyn Socket> = match family {
        AF_UNIX => new_unix(task, kind, protocol)?,
        AF_INET | AF_INET6 => {
            stack::network().await?;
            let is = |wanted: u32| protocol == 0 || protocol == wanted;
            match kind {
                SOCK_STREAM if is(IPPROTO_TCP as u32) => Tcp::new(Options::new(family, kind)),
                SOCK_DGRAM if is(IPPROTO_UDP as u32) => Udp::new(Options::new(family, kind)),
                SOCK_STREAM | SOCK_DGRAM | SOCK_RAW => return Err(EPROTONOSUPPORT),
                _ => return Err(ESOCKTNOSUPPORT),
            }
        }
        _ => return Err(EAFNOSUPPORT),
    };
    task.add_file(file_of(task, socket, flags), flags)
}

pub fn socketpair(
    task: Caller,
    family: u32,
    flags: u32,
    protocol: u32,
    address: usize,
) -> Result<()> {
    let kind = kind_in(flags)?;
    ensure(
        family == AF_UNIX,
        if matches!(family, AF_INET | AF_INET6) {
            EOPNOTSUPP
        } else {
            EAFNOSUPPORT
        },
    )?;
    let pair = [
        new_unix(task, kind, protocol)?,
        new_unix(task, kind, protocol)?,
    ];
    pair[0].pair_with(&pair[1]);
    add_pair(
        task,
        pair.map(|socket| file_of(task, socket, flags)),
        flags,
        address,
    )
}

async fn bind_unix(task: Caller<'_>, socket: &Rc<Unix>, address: Address) -> Result<()> {
    let (Address::Unix(name), false) = (address, socket.is_bound()) else {
        return Err(EINVAL);
    };
    match name.first() {
        None => {
            let mut names = (0..1 << 20).map(|number| alloc::format!("\0{number:05x}"));
            names
                .find_map(|name| socket.bind(name.as_bytes(), None).ok())
                .ok_or(ENOSPC)
        }
        Some(0) => socket.bind(&name, None),
        Some(_) => {
            let place = follow(task, AT_FDCWD, name.clone(), LastLink::AlwaysKeep).await?;
            let inode = create(task, &place, S_IFSOCK | 0o777, 0, b"").await;
            socket.bind(
                &name,
                Some(inode.map_err(|error| error.replace(EEXIST, EADDRINUSE))?),
            )
        }
    }
}

pub async fn bind(task: Caller<'_>, number: usize, address: usize, length: u32) -> Result<()> {
    let (socket, address) = (
        socket_of(task, number)?,
        read_address(task, address, length)?,
    );
    let local = address
        .for_stack(socket.any().options().family)
        .and_then(|local| {
            ensure(
                !(1..1024).contains(&local.port()) || task.credentials().is_root(),
                EACCES,
            )
            .map(|()| local)
        });
    match &socket {
        Typed::Unix(socket) => bind_unix(task, socket, address).await,
        Typed::Tcp(socket) => socket.bind(local?).await.map(drop),
        Typed::Udp(socket) => socket.bind(local?).await,
    }
}

pub async fn listen(task: Caller<'_>, number: usize, backlog: u32) -> Result<()> {
    match socket_of(task, number)? {
        Typed::Unix(socket) => socket.listen(backlog as usize),
        Typed::Tcp(socket) => socket.listen(backlog as usize).await,
        Typed::Udp(_) => Err(EOPNOTSUPP),
    }
}

/// The Unix socket that has this name.
pub async fn find_unix(task: Caller<'_>, address: &Address) -> Result<Weak<Unix>> {
    let Address::Unix(name) = address else {
        return Err(EINVAL);
    };
    let socket = match name.first().ok_or(EINVAL)? {
        0 => unix::find_abstract(name),
        _ => {
            let inode = follow(task, AT_FDCWD, name.clone(), LastLink::Follow)
                .await?
                .existing()?
                .clone();
            inode.check_access(&task.credentials(), MAY_WRITE)?;
            inode.attached()
        }
    };
    socket.as_ref().map(Rc::downgrade).ok_or(ECONNREFUSED)
}

/// Runs `attempt`, and again after each of these events if the file may wait.
async fn repeat<T>(
    task: Caller<'_>,
    file: &File,
    events: u32,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let (Some(stream), Some(queue), false) =
        (file.stream(), file.queue(), file.has_flag(O_NONBLOCK))
    else {
        return attempt();
    };
    let deadline = stream.time_limit(events != READABLE).map(clock::after);
    let mut has_timed_out = true;
    let attempt = || attempt().inspect_err(|&error| has_timed_out = error == EAGAIN);
    match task.wait_for((queue, events), deadline, attempt).await {
        Err(ETIMEDOUT) if has_timed_out => Err(EAGAIN),
        Err(RESTART) if deadline.is_some() => Err(INTERRUPTED),
        outcome => outcome,
    }
}

pub async fn connect(task: Caller<'_>, number: usize, address: usize, length: u32) -> Result<()> {
    let file = task.file(number)?;
    let (socket, address) = (Typed::of(&file)?, read_address(task, address, length)?);
    match socket {
        Typed::Unix(socket) if address == Address::Unspecified => socket.disconnect(),
        Typed::Unix(socket) => {
            let target = find_unix(task, &address).await?;
            repeat(task, &file, ALL_EVENTS, || socket.connect(&target)).await
        }
        Typed::Udp(socket) => socket.connect(&address).await,
        Typed::Tcp(socket) if file.has_flag(O_NONBLOCK) => socket.connect(&address),
        Typed::Tcp(socket) => {
            let attempt = || {
                socket
                    .connect(&address)
                    .map_err(|error| error.replace(EINPROGRESS, EAGAIN).replace(EALREADY, EAGAIN))
            };
            repeat(task, &file, ALL_EVENTS, attempt)
                .await
                .map_err(|error| error.replace(EAGAIN, EINPROGRESS))
        }
    }
}

pub async fn accept(task: Caller<'_>, number: usize, address: usize, length: usize) -> Result {
    accept4(task, number, address, length, 0).await
}

pub async fn accept4(
    task: Caller<'_>,
    number: usize,
    address: usize,
    length: usize,
    flags: u32,
) -> Result {
    ensure(flags & !CREATION_FLAGS == 0, EINVAL)?;
    let file = task.file(number)?;
    let (listener, output) = (Typed::of(&file)?, Output::optional(task, address, length)?);
    let socket = repeat(task, &file, READABLE, || {
        task.free_descriptor(0)
            .and_then(|_| listener.any().accept())
    })
    .await?;
    if let Some(output) = output {
        output.write(task, &socket.peer_address()?.to_bytes())?;
    }
    task.add_file(file_of(task, socket, flags), flags)
}

pub fn shutdown(task: Caller, number: usize, how: u32) -> Result<()> {
    let socket = socket_of(task, number)?;
    ensure(how <= SHUT_RDWR, EINVAL)?;
    socket.any().shut_down(how != SHUT_WR, how != SHUT_RD)
}

pub fn getsockname(task: Caller, number: usize, address: usize, length: usize) -> Result<()> {
    let own = socket_of(task, number)?.any().own_address();
    Output::new(task, address, length)?.write(task, &own.to_bytes())
}

pub fn getpeername(task: Caller, number: usize, address: usize, length: usize) -> Result<()> {
    let peer = socket_of(task, number)?.any().peer_address()?;
    Output::new(task, address, length)?.write(task, &peer.to_bytes())
}

pub fn setsockopt(
    task: Caller,
    number: usize,
    level: u32,
    name: u32,
    address: usize,
    length: i32,
) -> Result<()> {
    let socket = socket_of(task, number)?;
    let bytes = task.user.read_array(
        address,
        usize::try_from(length)
            .or(Err(EINVAL))?
            .min(size_of::<Timeval>()),
    )?;
    socket.any().options().set((level, name), &bytes)?;
    socket.any().apply_options();
    Ok(())
}

pub fn getsockopt(
    task: Caller,
    number: usize,
    level: u32,
    name: u32,
    address: usize,
    length: usize,
) -> Result<()> {
    let (socket, output) = (
        socket_of(task, number)?,
        Output::new(task, address, length)?,
    );
    let mut bytes: Vec<u8> = match (level, name, &socket) {
        (SOL_SOCKET, SO_ERROR, _) => socket
            .any()
            .take_error()
            .map_or(0, |error| error.0)
            .as_bytes()
            .into(),
        (SOL_SOCKET, SO_ACCEPTCONN, _) => u32::from(socket.any().is_listening()).as_bytes().into(),
        (SOL_SOCKET, SO_PEERCRED, Typed::Unix(socket)) => socket
            .peer_identity()
            .unwrap_or([0, u32::MAX, u32::MAX])
            .as_bytes()
            .into(),
        _ => socket.any().options().get((level, name))?,
    };
    bytes.truncate(output.room);
    output.write(task, &bytes)
}

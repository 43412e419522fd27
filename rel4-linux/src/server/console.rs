//! The tool's standard input, output and error, as files. If they are a terminal, so are the files.

use crate::abi::*;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use crate::file::{File, Kind, READABLE, Stream, WRITABLE};
use crate::fs::inode::Inode;
use crate::memory::buffers::Buffers;
use crate::streams::pty::{Master, Slave};
use crate::streams::terminal::{Size, drain_into};
use crate::syscalls::open::Reopen;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use rel4::sync::Notify;
use rel4::time::{Duration, timeout};
use rel4_console::{Input, Output, Stream as Target};

const CAPACITY: usize = 64 << 10;
/// The tool does not say when its terminal gets another size.
const SIZE_PERIOD: Duration = Duration::from_millis(500);

/// What waits to be written. Both streams are in one queue, so that they keep their order.
#[derive(Default)]
struct Outbox {
    pieces: RefCell<VecDeque<(Target, Vec<u8>)>>,
    /// With those that the tool is writing.
    bytes: Cell<usize>,
    closed: RefCell<Vec<Target>>,
    queue: WaitQueue,
}

struct Writer(Rc<Outbox>, Target);

/// The tool reads its input only when a program asks for some.
#[derive(Default)]
struct Reader {
    bytes: RefCell<VecDeque<u8>>,
    is_wanted: Cell<bool>,
    wanted: Notify,
    has_ended: Cell<bool>,
    queue: WaitQueue,
}

struct Console {
    files: [Rc<File>; 3],
    outbox: Rc<Outbox>,
    master: Option<Rc<Master>>,
    /// The inodes hold these only weakly.
    _reopen: Vec<Rc<Reopen>>,
}

rel4::thread_local! {
    static CONSOLE: RefCell<Option<Rc<Console>>> = RefCell::default();
}

impl Stream for Writer {
    fn write(&self, buffers: &mut Buffers) -> Result<()> {
        let Self(outbox, target) = self;
        ensure(!outbox.closed.borrow().contains(target), EPIPE)?;
        ensure(outbox.bytes.get() < CAPACITY, EAGAIN)?;
        let (bytes, mut pieces) = (buffers.peek(CAPACITY)?, outbox.pieces.borrow_mut());
        buffers.skip(bytes.len());
        outbox.bytes.update(|all| all + bytes.len());
        match pieces.back_mut() {
            _ if bytes.is_empty() => {}
            Some((last, piece)) if last == target => piece.extend(bytes),
            _ => pieces.push_back((*target, bytes)),
        }
        outbox.queue.notify(READABLE);
        Ok(())
    }

    fn poll(&self) -> u32 {
        match self.0.closed.borrow().contains(&self.1) {
            true => WRITABLE | POLLERR,
            false if self.0.bytes.get() < CAPACITY => WRITABLE,
            false => 0,
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }

    fn name(&self) -> &'static str {
        "pipe"
    }
}

impl Stream for Reader {
    fn read(&self, buffers: &mut Buffers) -> Result<()> {
        ensure(buffers.left() == 0 || self.poll() != 0, EAGAIN)?;
        let most = buffers.left();
        drain_into(&mut self.bytes.borrow_mut(), most, buffers).1
    }

    fn poll(&self) -> u32 {
        if !self.bytes.borrow().is_empty() {
            return READABLE;
        }
        if !self.has_ended.get() && !self.is_wanted.replace(true) {
            self.wanted.notify_one();
        }
        if self.has_ended.get() { POLLHUP } else { 0 }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }

    fn unread(&self) -> Result {
        Ok(self.bytes.borrow().len())
    }

    fn name(&self) -> &'static str {
        "pipe"
    }
}

/// Reads a stream for the server itself. No bytes are its end.
pub async fn read_some(stream: &dyn Stream) -> Result<Vec<u8>> {
    let mut bytes = vec![0; CAPACITY / 4];
    let mut buffers = Buffers::in_server(&mut bytes);
    stream
        .queue()
        .ok_or(EINVAL)?
        .until(|| stream.read(&mut buffers))
        .await?;
    let count = buffers.done();
    bytes.truncate(count);
    Ok(bytes)
}

/// Writes to a stream for the server itself.
pub async fn write_all(stream: &dyn Stream, bytes: &mut [u8]) -> Result<()> {
    let mut buffers = Buffers::in_server(bytes);
    while buffers.left() != 0 {
        stream
            .queue()
            .ok_or(EINVAL)?
            .until(|| stream.write(&mut buffers))
            .await?;
    }
    Ok(())
}

async fn update_size(output: &mut Output, master: &Master) {
    if let Ok(Some(rel4_console::Terminal { rows, columns, .. })) = output.terminal().await {
        master.0.terminal.set_size(Size {
            rows,
            columns,
            ..Size::default()
        });
    }
}

async fn send_output(mut output: Output, outbox: Rc<Outbox>, master: Option<Rc<Master>>) {
    loop {
        let next = outbox
            .queue
            .until(|| outbox.pieces.borrow_mut().pop_front().ok_or(EAGAIN));
        let next = match &master {
            Some(_) => timeout(SIZE_PERIOD, next).await.unwrap_or(Err(ETIMEDOUT)),
            None => next.await,
        };
        if let Ok((target, bytes)) = next {
            if output.write(target, &bytes).await.is_err()
                && !outbox.closed.borrow().contains(&target)
            {
                outbox.closed.borrow_mut().push(target);
            }
            outbox.bytes.update(|all| all - bytes.len());
            outbox.queue.notify(ALL_EVENTS);
        } else if let Some(master) = &master {
            update_size(&mut output, master).await;
        }
    }
}

async fn fetch_input(reader: Rc<Reader>) {
    let fetch = async {
        reader.wanted.notified().await;
        let (mut input, mut bytes) = (Input::open().await.ok()?, vec![0; CAPACITY / 2]);
        while let count @ 1.. = input.read(&mut bytes).await.ok()? {
            reader.bytes.borrow_mut().extend(&bytes[..count]);
            reader.is_wanted.set(false);
            reader.queue.notify(READABLE);
            reader.wanted.notified().await;
        }
        Some(())
    };
    fetch.await;
    reader.has_ended.set(true);
    reader.queue.notify(ALL_EVENTS);
}

async fn pass_on(from: Rc<dyn Stream>, to: Rc<dyn Stream>) {
    while let Some(mut bytes) = read_some(&*from)
        .await
        .ok()
        .filter(|bytes| !bytes.is_empty())
    {
        _ = write_all(&*to, &mut bytes).await;
    }
}

async fn open() -> Result<Console> {
    let mut output = Output::open().await.or(Err(ENXIO))?;
    let (outbox, reader) = (Rc::new(Outbox::default()), Rc::new(Reader::default()));
    let writer = |target| Rc::new(Writer(outbox.clone(), target)) as Rc<dyn Stream>;
    let mut reopen = Vec::new();
    let streams = [
        (reader.clone() as Rc<dyn Stream>, O_RDONLY),
        (writer(Target::Stdout), O_WRONLY),
        (writer(Target::Stderr), O_WRONLY),
    ];
    let mut files = streams.map(|(stream, mode)| {
        let inode = Inode::unnamed(S_IFIFO | 0o666, &Default::default());
        inode.attach(reopen.push_mut(Rc::new(Reopen(stream.clone()))));
        File::new(inode, Kind::Stream(stream), mode)
    });
    let mut master = None;
    if let Ok(Some(terminal)) = output.terminal().await {
        let master = &*master.insert(Master::new(&Default::default())?);
        master.unlock();
        let slave = File::new(
            master.0.inode.clone(),
            Kind::Stream(Slave::open(master.0.clone())?),
            O_RDWR,
        );
        files[..if terminal.has_stderr { 3 } else { 2 }].fill(slave);
        output.set_raw(true).await.or(Err(EIO))?;
        update_size(&mut output, master).await;
        rel4::spawn(pass_on(reader.clone(), master.clone()));
        rel4::spawn(pass_on(master.clone(), writer(Target::Stdout)));
    }
    rel4::spawn(fetch_input(reader));
    rel4::spawn(send_output(output, outbox.clone(), master.clone()));
    Ok(Console {
        files,
        outbox,
        master,
        _reopen: reopen,
    })
}

/// The file for the descriptor 0, 1 or 2. Calls must not overlap.
pub async fn file(number: usize) -> Result<Rc<File>> {
    let console = match CONSOLE.with_borrow(Option::clone) {
        Some(console) => console,
        None => Rc::new(open().await?),
    };
    CONSOLE.set(Some(console.clone()));
    Ok(console.files[number].clone())
}

/// Returns when the tool has written all the output so far.
pub async fn finish() {
    let Some(console) = CONSOLE.with_borrow(Option::clone) else {
        return;
    };
    let in_terminal = || {
        console
            .master
            .as_ref()
            .map_or(0, |master| master.0.terminal.unread_output())
    };
    loop {
        // The task that passes the terminal's output on may hold some.
        rel4::task::yield_now().await;
        if console.outbox.bytes.get() + in_terminal() == 0 {
            return;
        }
        _ = (console
            .outbox
            .queue
            .until(|| ensure(console.outbox.bytes.get() == 0, EAGAIN)))
        .await;
    }
}

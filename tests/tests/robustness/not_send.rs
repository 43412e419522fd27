//! What points into one thread's runtime cannot leave the thread. These fail at compile time.

use rel4::cap::{Capability, Endpoint, Frame, Rights};
use rel4::ipc::{Client, Message, Server};
use rel4::memory::{self, Slot};
use rel4::sync::{Mutex, Notify, Semaphore, mpsc, oneshot};
use rel4::{Env, Result, thread};

/// A type that is `Send` has two implementations, so that `A` cannot be inferred.
trait AmbiguousIfSend<A> {}
impl<T> AmbiguousIfSend<()> for T {}
impl<T: Send> AmbiguousIfSend<u8> for T {}

fn not_send<A>(_: impl AmbiguousIfSend<A>) {}

fn send(_: impl Send) {}

#[rel4::test]
async fn syscall_futures() -> Result<()> {
    let (frame, slot) = (memory::allocate::<Frame>().await?, Slot::new()?);
    not_send(frame.page_get_address());
    not_send(frame.page_map(Env::get().vspace(), 0, Rights::READ));
    not_send(slot.path().cnode_copy(frame.path(), Rights::READ));
    not_send(thread::tcb().tcb_resume());
    not_send(Slot::copy(*frame, Rights::READ));
    not_send(memory::allocate::<Endpoint>());
    not_send(memory::map(1));
    not_send(memory::map_tables(memory::PAGE_SIZE, 1));
    not_send(memory::map(1).await?.unmap());
    not_send(rel4::device::Mmio::map(*frame));
    Ok(())
}

#[rel4::test]
async fn a_mutex_guard_and_its_future() {
    let mutex = Mutex::new(0);
    not_send(mutex.lock());
    not_send(mutex.lock().await);
}

#[rel4::test]
async fn the_ends_of_a_channel() -> Result<()> {
    let (server, mut message) = (Server::listen("not-send")?, Message::new());
    let client = Client::connect("not-send").await?;
    not_send(client.buffer(1).await?);
    not_send(client.call(&mut message));
    client.send(&mut message).await?;
    let request = server.recv(&mut message).await;
    not_send(request.connection());
    not_send(request);
    not_send(client);
    not_send(server);
    Ok(())
}

#[rel4::test]
async fn owners_and_primitives_are_send() -> Result<()> {
    let frame = memory::allocate::<Frame>().await?;
    send((*frame, frame.path()));
    send((frame, Slot::new()?, memory::map(1).await?));
    send((&Mutex::new(0), &Semaphore::new(0), &Notify::new()));
    send((mpsc::channel::<u8>(1), oneshot::channel::<u8>()));
    Ok(())
}

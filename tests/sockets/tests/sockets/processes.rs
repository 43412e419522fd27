//! Applications and the stack are apart: each outlives the other's end or misbehaviour.

use crate::protocol::{CHANGES, CLOSED, END_BYTES, FLAGS, WINDOW_BYTES};
use crate::protocol::{ControlClient, DataPath, Open, OpenError};
use crate::{ADDRESS, Host, builder, local, ping};
use futures_util::future::join;
use rel4::ipc::{Client, Message, SharedMemory};
use rel4::process::{self, Child};
use rel4::time::{Duration, sleep};
use rel4::{Error::InvalidInput, Error::Unanswered, memory};
use rel4_net::{Error, MAX_SOCKETS, Network, Result, SERVICE, TcpListener, TcpStream, stack};

/// Starts `net-peer`, and accepts its connection.
async fn meet(host: &Host, role: &str) -> Result<(Child, TcpStream)> {
    let peer = process::Builder::new("net-peer").uses(SERVICE).arg(role);
    let peer = peer.arg(host.address()).start().await?;
    let (stream, _) = host.listener.accept().await?;
    let mut greeting = [0; 8];
    assert_eq!(stream.read(&mut greeting).await, Ok(5));
    assert_eq!(&greeting[..5], b"hello");
    Ok((peer, stream))
}

#[rel4::test]
async fn a_killed_application_gives_everything_back() -> Result<()> {
    let host = Host::start(builder()).await?;
    let mut first_use = None;
    for _ in 0..3 {
        let (mut peer, stream) = meet(&host, "hold").await?;
        let taken = TcpListener::bind(&host.network, 7).await;
        assert_eq!(taken.err(), Some(Error::PortInUse));
        peer.kill().await;
        assert_eq!(stream.read(&mut [0]).await, Err(Error::Reset));
        drop(stream);
        host.sockets_come_back().await?;
        // A window has 2 MiB, and comes back a moment after its sockets.
        let free = || memory::usage().free_memory;
        while free() + (1 << 20) < *first_use.get_or_insert_with(free) {
            sleep(Duration::from_millis(5)).await;
        }
    }
    Ok(())
}

#[rel4::test]
async fn what_an_application_wrote_before_it_exited_arrives() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (mut peer, stream) = meet(&host, "greet").await?;
    assert!(peer.wait().await.success());
    assert_eq!(stream.read(&mut [0]).await, Ok(0));
    drop(stream);
    host.sockets_come_back().await
}

#[rel4::test]
async fn an_application_cannot_touch_the_sockets_of_another() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, far) = host.pair().await?;
    // By hand: a window in which every flag of every socket is up, and a message that names them all.
    let control = ControlClient::connect(SERVICE).await?;
    let memory = SharedMemory::new(WINDOW_BYTES).await?;
    let window = memory.map().await?;
    for half in [0, WINDOW_BYTES / 2] {
        (0..MAX_SOCKETS).try_for_each(|id| window.write(half + id * END_BYTES, &[0xff; 64]))?;
    }
    let DataPath::Channel { owner, .. } = control.attach(memory).await?? else {
        panic!("the stack is a blocking one");
    };
    let client = Client::connect(CHANGES).await?;
    let mut words = [usize::MAX; 9];
    for nonsense in [&words[..], &[]] {
        let mut message = Message::from_words(nonsense)?;
        assert_eq!(client.call(&mut message).await, Err(Unanswered));
    }
    words[0] = owner as usize;
    client.send(&mut Message::from_words(&words)?).await?;
    ping(&near, &far).await?;
    drop((client, control));
    ping(&near, &far).await?;
    ping(&far, &near).await
}

#[rel4::test]
async fn a_child_has_a_limit_on_windows_and_cannot_speak_for_another_process() -> Result<()> {
    let _stack = builder().start().await?;
    let _listener = TcpListener::bind(&Network::connect().await?, 7).await?;
    let control = ControlClient::connect(SERVICE).await?;
    let memory = SharedMemory::new(WINDOW_BYTES).await?;
    let DataPath::Channel { owner, .. } = control.attach(memory).await?? else {
        panic!("the stack is a blocking one");
    };
    let peer = process::Builder::new("net-peer").uses(SERVICE);
    let mut peer = peer.arg("overreach").arg(owner).start().await?;
    assert!(peer.wait().await.success());
    let peer = process::Builder::new("net-peer").uses(SERVICE);
    let mut peer = peer.arg("connect").arg(30).start().await?;
    assert!(peer.wait().await.success());
    Ok(())
}

#[rel4::test]
async fn a_connection_needs_one_good_window() -> Result<()> {
    let _stack = builder().start().await?;
    let memory = SharedMemory::new(WINDOW_BYTES).await?;
    for bad in [SharedMemory::new(1).await?, memory.read_only()] {
        let control = ControlClient::connect(SERVICE).await?;
        assert!(matches!(control.attach(bad).await?, Err(InvalidInput(_))));
        let opened = control
            .open(Open::Datagrams {
                local: local(0).into(),
            })
            .await?;
        assert_eq!(opened.err(), Some(OpenError::NotAttached));
    }
    let control = ControlClient::connect(SERVICE).await?;
    control.attach(memory.clone()).await??;
    assert!(matches!(
        control.attach(memory).await?,
        Err(InvalidInput(_))
    ));
    Ok(())
}

#[rel4::test]
async fn an_open_finds_the_closed_sockets_that_no_message_has_named() -> Result<()> {
    let _stack = builder().start().await?;
    let control = ControlClient::connect(SERVICE).await?;
    let memory = SharedMemory::new(WINDOW_BYTES).await?;
    let window = memory.map().await?;
    control.attach(memory).await??;
    let open = Open::Datagrams {
        local: local(80).into(),
    };
    let id = control.open(open).await?.unwrap().id;
    assert_eq!(control.open(open).await?.err(), Some(OpenError::PortInUse));
    window.write(id * END_BYTES + FLAGS, &[CLOSED])?;
    assert_eq!(control.open(open).await?.unwrap().local.port(), 80);
    Ok(())
}

#[rel4::test]
async fn the_end_of_the_stack_fails_every_wait_and_a_new_one_gets_a_lease() -> Result<()> {
    let mut host = Host::start(stack::Builder::new("net-stack")).await?;
    let (near, _far) = host.pair().await?;
    let mut byte = [0];
    let waits = join(near.read(&mut byte), host.listener.accept());
    let ((read, accepted), restarted) = join(waits, host.stack.restart()).await;
    restarted?;
    let gone = Some(Error::System(rel4::Error::Disconnected));
    assert_eq!((read.err(), accepted.err()), (gone, gone));
    assert_eq!(TcpListener::bind(&host.network, 80).await.err(), gone);

    host.network = Network::connect().await?;
    assert_eq!(host.network.status().await?.address, Some(ADDRESS));
    host.listener = TcpListener::bind(&host.network, 80).await?;
    let (near, far) = host.pair().await?;
    ping(&near, &far).await
}

#[rel4::test]
async fn no_stack_starts_on_a_thread_while_another_runs() -> Result<()> {
    let host = Host::start(builder()).await?;
    assert!(builder().start_thread().await.is_err());
    host.pair().await.map(drop)
}

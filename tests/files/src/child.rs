//! What the tests in the guest have another process do.

use alloc::vec::Vec;
use alloc::{format, vec};
use futures_util::future::{join_all, join5, try_join_all};
use rel4::Env;
use rel4::cap::Notification;
use rel4::device::DmaBuffer;
use rel4::device::virtio::{Interrupt, Queue, Transport};
use rel4::sel4::AsyncNotification;
use rel4_fs::{Attributes, Dir, Error, NewNode, OpenOptions, Permissions, ReadDir, Result};

/// Its directory is `/home/one`, beside `/secret`.
pub async fn confined() -> Result<()> {
    let dir = Dir::connect().await?;
    assert_eq!(dir.read_to_string("/note").await?, "hello");
    dir.create_dir_all("a/b").await?;
    dir.symlink("../../secret", "relative").await?;
    dir.symlink("/secret", "absolute").await?;
    dir.symlink("..", "a/up").await?;
    // It pointed to the top from where it was made.
    dir.symlink("../..", "a/b/moved").await?;
    dir.rename("a/b/moved", "moved").await?;
    for path in [
        "../../secret",
        "/..",
        "a/../../one/note",
        "relative",
        "a/up/..",
        "moved/secret",
    ] {
        assert_eq!(dir.read(path).await, Err(Error::OutsideDirectory), "{path}");
        assert_eq!(
            dir.write(path, "x").await,
            Err(Error::OutsideDirectory),
            "{path}"
        );
        assert_eq!(
            dir.open_dir(path).await.err(),
            Some(Error::OutsideDirectory),
            "{path}"
        );
    }
    assert_eq!(dir.read("absolute").await, Err(Error::NotFound));
    assert_eq!(
        dir.hard_link("moved/secret", "x").await,
        Err(Error::OutsideDirectory)
    );
    assert_eq!(
        dir.rename("note", "../note").await,
        Err(Error::OutsideDirectory)
    );
    assert_eq!(
        dir.remove_file("moved/secret").await,
        Err(Error::OutsideDirectory)
    );
    assert_eq!(dir.shut_down().await, Err(Error::PermissionDenied));
    dir.write("absolute", "its own").await
}

pub async fn read_only() -> Result<()> {
    let dir = Dir::connect().await?;
    let (inner, note) = (dir.open_dir("a").await?, dir.open("note").await?);
    let (top, _) = dir.node().await?;
    let (node, _) = top.lookup(b"note").await?.unwrap();
    let new = NewNode {
        mode: 0o100_644,
        ..NewNode::default()
    };
    let changes = [
        top.create(b"new", new).await.map(drop),
        top.link(b"new", &node).await,
        top.remove(b"note", false).await,
        top.rename(b"note", &top, b"new").await,
        node.write_all_at(b"x", 0).await,
        node.set_len(0).await,
        node.set_attributes(Attributes::default()).await,
        dir.write("new", "x").await,
        dir.open_with("note", OpenOptions::new().append(true))
            .await
            .map(drop),
        dir.remove_file("note").await,
        dir.rename("note", "new").await,
        dir.hard_link("note", "new").await,
        dir.symlink("note", "new").await,
        dir.set_permissions("note", Permissions::from_mode(0)).await,
        note.set_permissions(Permissions::from_mode(0)).await,
        inner.create_dir("new").await,
    ];
    assert_eq!(changes, [Err(Error::ReadOnlyFilesystem); _]);
    assert_eq!(note.set_len(0).await, Err(Error::PermissionDenied));
    Ok(())
}

pub async fn stranger() -> Result<()> {
    assert_eq!(Dir::connect().await.err(), Some(Error::PermissionDenied));
    Ok(())
}

/// Opens all that it can through two connections, says so with a directory, and waits to be killed.
pub async fn hoard() -> Result<()> {
    let (dirs, mut files) = ([Dir::connect().await?, Dir::connect().await?], Vec::new());
    let refusal = loop {
        match dirs[files.len() % 2].open("hoarded").await {
            Ok(file) => files.push(file),
            Err(error) => break error,
        }
    };
    assert_eq!((refusal, files.len()), (Error::TooManyOpenFiles, 5118));
    dirs[0].create_dir("full").await?;
    core::future::pending().await
}

/// Starts changes, syncs, listings and long reads, and then blocks its thread, so that it takes none of
/// their results. Another thread then lists a directory, and makes `listed`.
pub async fn stall() -> Result<()> {
    let (dir, other) = (Dir::connect().await?, Dir::connect().await?);
    let file = dir.open("large").await?;
    let never = rel4::memory::allocate::<Notification>().await?;
    let mut buffers = vec![vec![0; 124 << 10]; 60];
    let reads =
        (buffers.iter_mut().zip(0..)).map(|(buffer, index)| file.read_at(buffer, index << 12));
    let reads = join_all(reads);
    let changes = join_all((0..40).map(|index| other.create_dir(format!("stalled/{index}"))));
    let mut listings = try_join_all((0..40).map(|_| dir.read_dir("/"))).await?;
    let listings = join_all(listings.iter_mut().map(ReadDir::next_entry));
    let list = async || {
        let dir = Dir::connect().await?;
        for _ in 0..100 {
            dir.read_dir("/").await?.next_entry().await?;
        }
        dir.create_dir("listed").await
    };
    let _lister = rel4::thread::Builder::new().spawn(list).await?;
    let block = async {
        // More than one turn of the executor, at whose end the calls are sent.
        for _ in 0..300 {
            rel4::task::yield_now().await;
        }
        never.wait_blocking();
    };
    _ = join5(changes, other.sync_all(), listings, reads, block).await;
    Ok(())
}

/// The disk's driver, whose thread stops at the signal `pause` and says so, until the signal `resume`.
pub async fn pausing_driver(env: Env) -> Result<()> {
    let mut pause = AsyncNotification::new(env.granted("pause")?).await?;
    let (paused, resume): (Notification, Notification) =
        (env.granted("paused")?, env.granted("resume")?);
    rel4::spawn(async move {
        loop {
            pause.wait().await;
            paused.signal();
            resume.wait_blocking();
        }
    });
    rel4_fs::block::run(env).await
}

/// Uses the device once, and ends without resetting it.
pub async fn entropy_driver(env: Env) -> Result<()> {
    let device = env.granted_virtio("entropy").await?;
    let mut transport = Transport::new(&device)?;
    transport.negotiate(0)?;
    let mut queue = Queue::<2>::new(&mut transport, 0)?;
    let mut interrupt = Interrupt::new(&device).await?;
    transport.start();
    queue.push(DmaBuffer::new(8).await?, 0, 8);
    rel4::process::exit(queue.next(&mut interrupt).await?.written as u8)
}

//! Several clients, and what each of them may do.

use crate::{RAM_BYTES, builder, clean_up, driver, on_disk, peer};
use alloc::{format, vec};
use core::pin::pin;
use futures_util::FutureExt;
use futures_util::future::{Either, join_all, maybe_done, select, try_join_all};
use rel4::cap::{Notification, Rights};
use rel4::device::virtio;
use rel4::memory::allocate;
use rel4::sel4::AsyncNotification;
use rel4::time::{Duration, sleep};
use rel4_fs::{Dir, Error, Result};

#[rel4::test]
async fn a_process_stays_in_its_directory() -> Result<()> {
    let _driver = driver().await?;
    let server = builder()
        .directory(1, "/home/one")
        .read_only_directory(2, "home/one");
    let mut running = server.clone().start().await?;
    let top = Dir::connect().await?;
    top.write("secret", "secret").await?;
    top.write("home/one/note", "hello").await?;
    for (job, badge) in [("confined", 1), ("read-only", 2), ("stranger", 3)] {
        assert!(peer(job).badge(badge).start().await?.wait().await.success());
    }
    assert_eq!(top.read_to_string("secret").await?, "secret");
    assert_eq!(top.read_to_string("home/one/secret").await?, "its own");

    // A link that one process has made must not become the directory of another.
    top.sync_all().await?;
    running.kill().await;
    let nested = server.clone().directory(3, "home/one/a/up");
    assert_eq!(nested.start().await.err(), Some(Error::NotADirectory));
    let _running = server.start().await?;
    clean_up(&Dir::connect().await?).await
}

#[rel4::test]
async fn one_process_cannot_open_all_files_and_its_end_closes_them() -> Result<()> {
    let _server = builder().ram(RAM_BYTES).start().await?;
    let dir = Dir::connect().await?;
    let free = dir.space().await?.available;
    dir.write("hoarded", "contents").await?;
    let mut hoarder = peer("hoard").start().await?;
    while !dir.try_exists("full").await? {
        assert_eq!(hoarder.wait().now_or_never(), None);
        sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(dir.read_to_string("hoarded").await?, "contents");
    dir.remove_file("hoarded").await?;
    dir.remove_dir("full").await?;
    assert!(dir.space().await?.available < free);
    hoarder.kill().await;
    while dir.space().await?.available != free {}
    Ok(())
}

#[rel4::test]
async fn a_client_that_takes_no_results_holds_up_no_other() -> Result<()> {
    on_disk(async |_| {
        let dir = Dir::connect().await?;
        dir.write("large", vec![1; 2 << 20]).await?;
        dir.create_dir("stalled").await?;
        let _stalled = peer("stall").memory(32 << 20).start().await?;
        while !(dir.try_exists("stalled/0").await? && dir.try_exists("listed").await?) {
            sleep(Duration::from_millis(5)).await;
        }
        for round in 0..10 {
            dir.write("own", [round]).await?;
            dir.sync_all().await?;
        }
        assert_eq!(dir.read("large").await?.len(), 2 << 20);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn links_that_make_paths_long_do_not_exhaust_the_server() -> Result<()> {
    let _server = builder().ram(1 << 20).start().await?;
    let dirs = try_join_all((0..3).map(|_| Dir::connect())).await?;
    dirs[0].create_dir("d").await?;
    for index in 0..39 {
        let target = format!("{}/{}", index + 1, "d/../".repeat(800));
        dirs[0].symlink(target, format!("{index}")).await?;
    }
    let outcomes = join_all((0..180).map(|index| dirs[index % 3].metadata("0"))).await;
    assert_eq!(outcomes, [Err(Error::InvalidFilename); 180]);
    Ok(())
}

#[rel4::test]
async fn clients_are_served_while_others_wait_for_the_disk() -> Result<()> {
    let signal = async || allocate::<Notification>().await;
    let (pause, paused, resume) = (signal().await?, signal().await?, signal().await?);
    let driver = peer("pausing-driver")
        .serves("disk")
        .memory(16 << 20)
        .grant_virtio("disk", &virtio::find(virtio::BLOCK).await?)
        .grant("pause", *pause, Rights::all())
        .grant("paused", *paused, Rights::all())
        .grant("resume", *resume, Rights::all());
    let _driver = driver.start().await?;
    let mut server = builder().start().await?;
    let dir = Dir::connect().await?;
    dir.write("cold", vec![1; 300_000]).await?;
    dir.create_dir("unlisted").await?;
    dir.write("padding", vec![1; 300_000]).await?;
    dir.write("warm", "warm").await?;
    dir.shut_down().await?;
    server.restart().await?;

    let (slow, quick) = (Dir::connect().await?, Dir::connect().await?);
    let cold = slow.open("cold").await?;
    cold.read_at(&mut [0], 0).await?;
    quick.write("warm", "warmer").await?;
    quick.read("warm").await?;
    pause.signal();
    AsyncNotification::new(*paused).await?.wait().await;
    // The server may have committed the last change by itself, and the sync must have one to wait for.
    quick.write("warm", "warmer").await?;

    // Beside a read and a sync that wait, all else goes on.
    let mut byte = [0];
    let mut read = pin!(maybe_done(cold.read_exact_at(&mut byte, 200_000)));
    let mut sync = pin!(maybe_done(slow.sync_all()));
    let write = async {
        for _ in 0..10 {
            quick.write("warm", "warmest").await?;
            assert_eq!(quick.read_to_string("warm").await?, "warmest");
        }
        Result::<()>::Ok(())
    };
    match select(select(read.as_mut(), sync.as_mut()), pin!(write)).await {
        Either::Left(_) => panic!("a call did not need the disk"),
        Either::Right((written, _)) => written?,
    }

    // Beside a change that waits for a directory, what is in memory can be read.
    let mut create = pin!(maybe_done(slow.write("unlisted/new", "")));
    let look = async {
        for _ in 0..10 {
            assert_eq!(quick.metadata("warm").await?.len(), 7);
            assert_eq!(quick.read_to_string("warm").await?, "warmest");
        }
        Result::<()>::Ok(())
    };
    match select(create.as_mut(), pin!(look)).await {
        Either::Left(_) => panic!("the change did not need the disk"),
        Either::Right((looked, _)) => looked?,
    }

    resume.signal();
    futures_util::future::join3(read.as_mut(), sync.as_mut(), create.as_mut()).await;
    assert_eq!(
        [read.take_output(), sync.take_output(), create.take_output()],
        [Some(Ok(())); 3]
    );
    clean_up(&quick).await
}

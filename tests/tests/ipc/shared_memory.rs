//! Memory that several processes hold.

use crate::support::{idle_usage, pair, peer, settled_usage, until, workshop};
use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use futures_util::future::join;
use futures_util::{FutureExt, TryStreamExt};
use rel4::ipc::{Message, Options, Server, SharedMemory};
use rel4::memory::PAGE_SIZE;
use rel4::process::{Builder, ExitStatus, Fault};
use rel4::{Error, Resource, Result, thread};

const MEGABYTE: usize = 1 << 20;

async fn first_byte(memory: &SharedMemory) -> Result<u8> {
    let mut byte = [0];
    memory.map().await?.read(0, &mut byte).map(|()| byte[0])
}

/// Runs `round` twice, and waits until all that the second has taken has come back.
async fn check_for_leaks(round: impl AsyncFn() -> Result<()>) -> Result<()> {
    round().await?;
    let before = idle_usage().await;
    round().await?;
    until(async || settled_usage().await == before).await;
    Ok(())
}

#[rel4::test]
async fn mappings_share_their_bytes_and_check_their_bounds() -> Result<()> {
    let memory = SharedMemory::new(PAGE_SIZE + 1).await?;
    let (writer, reader) = (memory.map().await?, memory.read_only().map().await?);
    drop(memory);
    writer.write(PAGE_SIZE - 2, b"both")?;
    writer.words()?[0].store(7, Relaxed);
    let mut bytes = [1; 2 * PAGE_SIZE];
    reader.read(0, &mut bytes)?;
    assert_eq!(
        (bytes[0], bytes[8], &bytes[PAGE_SIZE - 2..][..4]),
        (7, 0, &b"both"[..])
    );
    assert!(matches!(
        reader.read(1, &mut bytes),
        Err(Error::InvalidInput(_))
    ));
    assert_eq!(
        [reader.write(0, b"x").err(), reader.words().err()],
        [Some(Error::Inaccessible); 2]
    );
    assert!(matches!(
        SharedMemory::new(0).await,
        Err(Error::InvalidInput(_))
    ));
    for length in [1 << 36, usize::MAX] {
        assert_eq!(
            SharedMemory::new(length).await.err(),
            Some(Error::OutOf(Resource::Memory))
        );
    }
    Ok(())
}

#[rel4::test]
async fn it_lives_until_its_last_holder_lets_go() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    check_for_leaks(async || {
        let before = settled_usage().await.free_memory;
        client
            .increment(SharedMemory::new(MEGABYTE).await?)
            .await??;
        assert!(settled_usage().await.free_memory <= before - MEGABYTE);
        let memory = client.hand_back().await?.expect("it was kept");
        assert_eq!(first_byte(&memory).await?, 1);
        assert_eq!(
            client.increment(memory.read_only()).await?,
            Err(Error::Inaccessible)
        );
        assert!(
            !client
                .hand_back()
                .await?
                .expect("it was kept")
                .is_writable()
        );
        // The reply to a dropped call is its last holder.
        client.increment(memory).await??;
        assert!(client.hand_back().now_or_never().is_none());
        client.counts().await.map(drop)
    })
    .await
}

#[rel4::test]
async fn it_outlives_the_process_that_made_it() -> Result<()> {
    check_for_leaks(async || {
        let (mut child, client, _) = workshop().await?;
        let pages: Vec<_> = client.pages(3).await?.try_collect().await?;
        let mapping = pages[2].map().await?;
        child.kill().await;
        mapping.write(0, &[9])?;
        for (page, expected) in pages.iter().zip([0, 1, 9]) {
            assert_eq!(first_byte(page).await?, expected);
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn it_travels_in_a_message_and_stays_with_its_channel() -> Result<()> {
    check_for_leaks(async || {
        let (server, client) = pair(Options::new()).await?;
        let (mut sent, mut received) = (Message::new(), Message::new());
        let memory = SharedMemory::new(MEGABYTE).await?;
        memory.map().await?.write(0, &[3])?;
        sent.transfer = Some(client.share(&memory).await?);
        drop(memory);
        let serve = async {
            let request = server.recv(&mut received).await;
            let memory = received
                .transfer
                .take()
                .expect("it was sent")
                .accept()
                .await?;
            received.transfer = Some(request.connection().share(&memory.read_only()).await?);
            request.reply(&mut received)
        };
        let (called, served) = join(client.call(&mut sent), serve).await;
        called.and(served)?;
        assert!(matches!(
            client.send(&mut sent).await,
            Err(Error::InvalidInput(_))
        ));
        let memory = sent
            .transfer
            .take()
            .expect("a failed send keeps it")
            .accept()
            .await?;
        assert_eq!(
            (first_byte(&memory).await?, memory.is_writable()),
            (3, false)
        );
        // This one is never received.
        sent.transfer = Some(client.share(&memory).await?);
        client.send(&mut sent).await
    })
    .await
}

#[rel4::test]
async fn a_thread_that_ends_leaves_nothing_half_made() -> Result<()> {
    check_for_leaks(async || {
        let memory = SharedMemory::new(MEGABYTE).await?;
        let worker = thread::Builder::new().spawn(async move || {
            let mappings =
                futures_util::future::try_join_all((0..20).map(|_| memory.map())).await?;
            for _ in 0..20 {
                assert!(
                    Box::pin(SharedMemory::new(PAGE_SIZE))
                        .now_or_never()
                        .is_none()
                );
            }
            Ok::<_, Error>(mappings.into_iter().next())
        });
        worker
            .await?
            .await?
            .expect("there are 20")
            .write(0, b"after the thread")
    })
    .await
}

#[rel4::test]
async fn a_child_has_a_quota_and_its_end_frees_everything() -> Result<()> {
    check_for_leaks(async || {
        let status = peer("exhaust-shared-memory").start().await?.wait().await;
        assert_eq!(status, ExitStatus::Exited(0));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_grant_gives_the_same_pages_at_each_start_with_their_access() -> Result<()> {
    check_for_leaks(async || {
        let (table, sum) = (
            SharedMemory::new(1).await?,
            SharedMemory::new(MEGABYTE).await?,
        );
        table.map().await?.write(0, &[20])?;
        let start = |role| {
            (peer(role).grant_memory("table", &table.read_only()))
                .grant_memory("sum", &sum)
                .start()
        };
        let mut adder = start("use-granted-memory").await?;
        assert!(adder.wait().await.success());
        adder.restart().await?;
        assert!(adder.wait().await.success());
        let status = start("write-shared-memory").await?.wait().await;
        assert!(
            matches!(status, ExitStatus::Faulted(Fault::Memory { .. })),
            "{status}"
        );
        // The broker drops this hook, and so the mapping.
        let mapping = sum.map().await?;
        let hook = move || assert_eq!(mapping.len(), MEGABYTE);
        peer("exit")
            .arg(0)
            .reset_devices(hook)
            .start()
            .await?
            .detach();
        assert_eq!(
            (first_byte(&table).await?, first_byte(&sum).await?),
            (20, 40)
        );
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_child_can_have_64_grants_with_names_of_64_bytes() -> Result<()> {
    let memory = SharedMemory::new(1).await?;
    let start = |count, width| {
        let names = (0..count).map(|number: usize| format!("{number:width$}"));
        let grant = |child: Builder, name: String| child.grant_memory(&name, &memory);
        names.fold(peer("exit").arg(0), grant).start()
    };
    assert!(start(64, 64).await?.wait().await.success());
    for (count, width) in [(65, 64), (1, 65)] {
        let error = start(count, width).await.err();
        assert!(matches!(error, Some(Error::InvalidInput(_))), "{error:?}");
    }
    Ok(())
}

#[rel4::test]
async fn a_client_that_takes_no_transfers_uses_up_its_own_handles() -> Result<()> {
    let (server, memory) = (Server::listen("sharer")?, SharedMemory::new(1).await?);
    let _child = peer("take-no-transfers").uses("sharer").start().await?;
    let mut untaken = Vec::new();
    for _ in 0..4 {
        let connection = server.recv(&mut Message::new()).await.connection();
        for _ in 0..1024 {
            untaken.push(connection.share(&memory).await?);
        }
        assert_eq!(
            connection.share(&memory).await.err(),
            Some(Error::OutOf(Resource::Handles))
        );
    }
    first_byte(&memory).await.map(drop)
}

#[rel4::test]
async fn a_copy_at_any_offset_touches_only_its_own_bytes() -> Result<()> {
    let mapping = SharedMemory::new(PAGE_SIZE).await?.map().await?;
    let (mut model, mut seen) = ([0; PAGE_SIZE], [0; PAGE_SIZE]);
    for length in (0..18).chain([511, 512, 1033]) {
        for offset in (0..9).chain([PAGE_SIZE - length]) {
            let bytes = Vec::from_iter((0..length).map(|index| (index + length + offset) as u8));
            model[offset..][..length].copy_from_slice(&bytes);
            mapping.write(offset, &bytes)?;
            mapping.read(offset, &mut seen[..length])?;
            assert_eq!(seen[..length], bytes);
            mapping.read(0, &mut seen)?;
            assert_eq!(seen, model);
        }
    }
    Ok(())
}

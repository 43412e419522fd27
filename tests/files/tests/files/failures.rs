//! A full file system, and servers that end.

use crate::pattern::pattern;
use crate::{RAM_BYTES, builder, clean_up, driver, on_both, on_disk};
use alloc::{format, vec};
use futures_util::future::{join, join_all, try_join_all};
use rel4_fs::{Dir, Error, Result};

#[rel4::test]
async fn a_full_file_system_keeps_what_it_has_and_can_be_emptied() -> Result<()> {
    on_both(async |dir| {
        let free = dir.space().await?.available;
        dir.write("kept", pattern(1, 0..10_000)).await?;
        let mut file = dir.create("large").await?;
        for size in [100_000, 4096] {
            let (bytes, mut outcome) = (vec![7; size], Ok(()));
            let mut before = None;
            while outcome.is_ok() {
                before = Some((file.metadata().await?.len(), dir.space().await?));
                outcome = file.write_all(&bytes).await;
            }
            assert_eq!(outcome, Err(Error::StorageFull));
            assert_eq!(
                before,
                Some((file.metadata().await?.len(), dir.space().await?))
            );
        }
        let outcomes = join_all((0..5).map(|index| dir.create_dir(format!("{index}")))).await;
        assert_eq!(outcomes.last(), Some(&Err(Error::StorageFull)));
        file.sync_all().await?;
        assert!(dir.read("kept").await? == pattern(1, 0..10_000));
        drop(file);
        for name in crate::names(dir, ".").await? {
            dir.remove_file(&name)
                .await
                .or(dir.remove_dir(&name).await)?;
        }
        assert_eq!(dir.space().await?.available, free);
        dir.write("again", vec![1; 200_000]).await
    })
    .await
}

#[rel4::test]
async fn open_files_can_be_removed_from_a_full_disk() -> Result<()> {
    on_disk(async |dir| {
        // Their hidden names need more than the one block of the root directory.
        let files = try_join_all((0..200).map(|index| dir.create(format!("{index}")))).await?;
        let mut large = dir.create("large").await?;
        for size in [124 << 10, 4096] {
            while large.write_all(&vec![1; size]).await.is_ok() {}
        }
        assert_eq!(dir.space().await?.available, 0);
        large.write_all_at(b"an overwrite", 5000).await?;
        try_join_all((0..files.len()).map(|index| dir.remove_file(format!("{index}"))))
            .await
            .map(drop)
    })
    .await
}

#[rel4::test]
async fn what_was_synced_outlives_the_server_and_the_driver() -> Result<()> {
    let mut driver = driver().await?;
    let mut server = builder().start().await?;
    let free = Dir::connect().await?.space().await?.available;
    for round in 0..4 {
        let dir = Dir::connect().await?;
        let mut removed = dir.create("removed").await?;
        removed.write_all(&[1; 50_000]).await?;
        dir.remove_file("removed").await?;
        dir.write("synced", pattern(round, 0..50_000)).await?;
        dir.sync_all().await?;
        let busy = async {
            loop {
                dir.write("unsynced", vec![1; 1 << 20]).await?;
                dir.sync_all().await?;
            }
        };
        let end = async {
            while dir.metadata("unsynced").await.map_or(0, |own| own.len()) == 0 {}
            match round % 2 {
                0 => server.kill().await,
                _ => driver.kill().await,
            }
        };
        let (outcome, _): (Result<()>, _) = join(busy, end).await;
        assert!(
            matches!(outcome, Err(Error::Disconnected | Error::Io)),
            "{outcome:?}"
        );
        assert!(!server.wait().await.success());
        assert_eq!(removed.sync_all().await, Err(Error::Disconnected));
        if round % 2 == 1 {
            driver.restart().await?;
        }
        server.restart().await?;
        let dir = Dir::connect().await?;
        assert!(dir.read("synced").await? == pattern(round, 0..50_000));
        dir.remove_file("synced").await?;
        _ = dir.remove_file("unsynced").await;
        assert_eq!(dir.space().await?.available, free);
    }
    clean_up(&Dir::connect().await?).await
}

#[rel4::test]
async fn a_second_driver_or_server_and_bad_settings_are_refused() -> Result<()> {
    let _driver = driver().await?;
    for settings in [
        builder().ram(0),
        builder().cache(usize::MAX),
        builder().directory(1, "a/.."),
    ] {
        assert!(matches!(
            settings.start().await,
            Err(Error::System(rel4::Error::InvalidInput(_)))
        ));
    }
    assert!(matches!(
        driver().await,
        Err(Error::System(rel4::Error::InvalidInput(_)))
    ));
    let _server = builder().start().await?;
    let second = builder().ram(RAM_BYTES).start().await;
    assert_eq!(second.err(), Some(rel4::Error::NameInUse.into()));

    let dir = Dir::connect().await?;
    let removed = dir.create("removed").await?;
    clean_up(&dir).await?;
    assert_eq!(removed.set_len(1).await, Err(Error::ShutDown));
    assert_eq!(dir.read("f").await, Err(Error::ShutDown));
    dir.shut_down().await
}

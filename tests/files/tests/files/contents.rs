//! Reading and writing.

use crate::on_both;
use crate::pattern::pattern;
use alloc::vec;
use alloc::vec::Vec;
use futures_util::future::{join, try_join_all};
use futures_util::{FutureExt, future};
use rel4::time::{Duration, SystemTime, UNIX_EPOCH};
use rel4_fs::{Error, OpenOptions, Result, SeekFrom};

#[rel4::test]
async fn a_file_has_a_position_a_length_and_holes() -> Result<()> {
    on_both(async |dir| {
        let mut file = (dir.open_with(
            "f",
            OpenOptions::new().read(true).write(true).create_new(true),
        ))
        .await?;
        embedded_io_async::Write::write_all(&mut file, b"hello world").await?;
        assert_eq!(file.seek(SeekFrom::End(-5)).await?, 6);
        let mut bytes = [9; 8];
        assert_eq!(file.read_exact(&mut bytes).await, Err(Error::UnexpectedEof));
        assert_eq!(file.read(&mut bytes).await?, 5);
        assert_eq!(
            (&bytes[..5], file.read(&mut [0]).await?),
            (&b"world"[..], 0)
        );
        assert!(file.seek(SeekFrom::Current(-12)).await.is_err());

        // What was cut off does not come back.
        file.set_len(2).await?;
        file.write_all(b"!").await?;
        assert_eq!(dir.read("f").await?, b"he\0\0\0\0\0\0\0\0\0!");

        let (free, far) = (dir.space().await?.available, 5 << 32);
        file.write_all_at(b"far", far).await?;
        file.set_len(2 * far).await?;
        file.read_exact_at(&mut bytes, far - 2).await?;
        assert_eq!(&bytes, b"\0\0far\0\0\0");
        assert!(free - dir.space().await?.available <= 8192);
        assert_eq!(
            dir.read("f").await,
            Err(rel4::Error::OutOf(rel4::Resource::Memory).into())
        );
        assert_eq!(file.read_at(&mut bytes, u64::MAX).await?, 0);
        assert_eq!(
            file.write_all_at(b"x", u64::MAX).await,
            Err(Error::FileTooLarge)
        );
        assert_eq!(file.set_len(1 << 44).await, Err(Error::FileTooLarge));
        assert_eq!(file.metadata().await?.len(), 2 * far);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn options_and_permissions_are_kept_to() -> Result<()> {
    on_both(async |dir| {
        let start = SystemTime::now() - Duration::from_secs(1);
        assert_eq!(dir.open("f").await.err(), Some(Error::NotFound));
        let mut writer = dir.create("f").await?;
        writer.write_all(b"\xff").await?;
        assert_eq!(writer.read(&mut [0]).await, Err(Error::PermissionDenied));
        assert_eq!(
            dir.open("f").await?.write(b"x").await,
            Err(Error::PermissionDenied)
        );
        assert_eq!(dir.read_to_string("f").await, Err(Error::InvalidData));
        let open = async |options: &mut OpenOptions| dir.open_with("f", options).await.err();
        assert_eq!(
            open(OpenOptions::new().write(true).create_new(true)).await,
            Some(Error::AlreadyExists)
        );
        assert!(open(&mut OpenOptions::new()).await.is_some());
        assert!(
            open(OpenOptions::new().read(true).truncate(true))
                .await
                .is_some()
        );
        assert!(dir.copy("f", "./f").await.is_err());

        let metadata = dir.metadata("f").await?;
        assert!(
            metadata.is_file()
                && metadata.created() >= start
                && metadata.modified() >= metadata.created()
        );
        let mut permissions = metadata.permissions();
        permissions.set_readonly(true);
        dir.set_permissions("f", permissions).await?;
        assert_eq!(dir.write("f", "lost").await, Err(Error::PermissionDenied));
        let time = UNIX_EPOCH + Duration::from_secs(3_000_000_000);
        writer.set_modified(time).await?;
        assert_eq!(dir.metadata("f").await?.modified(), time);
        assert_eq!(dir.copy("f", "g").await?, 1);
        assert_eq!(dir.metadata("g").await?.permissions().mode(), 0o444);
        assert_eq!(dir.read("g").await?, b"\xff");
        Ok(())
    })
    .await
}

#[rel4::test]
async fn many_tasks_write_and_read_a_file_that_is_larger_than_the_cache() -> Result<()> {
    const PIECE: u64 = 30_001;
    const PIECES: u64 = 100;
    on_both(async |dir| {
        let file =
            &(dir.open_with("f", OpenOptions::new().read(true).write(true).create(true))).await?;
        let ranges = || {
            (0..PIECES)
                .map(|index| index * 37 % PIECES * PIECE)
                .map(|start| start..start + PIECE)
        };
        try_join_all(ranges().map(async |range| {
            file.write_all_at(&pattern(1, range.clone()), range.start)
                .await
        }))
        .await?;
        try_join_all((0..10).map(|_| file.sync_all())).await?;
        try_join_all(ranges().map(async |range| {
            let mut bytes = vec![0; PIECE as usize];
            file.read_exact_at(&mut bytes, range.start).await?;
            assert!(bytes == pattern(1, range));
            Result::<()>::Ok(())
        }))
        .await?;
        assert!(dir.read("f").await? == pattern(1, 0..PIECES * PIECE));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn appends_through_many_files_overwrite_nothing() -> Result<()> {
    on_both(async |dir| {
        try_join_all((0..8).map(async |writer| {
            let mut log =
                (dir.open_with("log", OpenOptions::new().append(true).create(true))).await?;
            for _ in 0..10 {
                log.write_all(&[writer; 100]).await?;
            }
            Result::<()>::Ok(())
        }))
        .await?;
        let mut records = Vec::from(dir.read("log").await?.as_chunks::<100>().0);
        records.sort();
        assert!(
            records
                .into_iter()
                .eq((0..80).map(|index| [index / 10; 100]))
        );
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_read_never_gets_the_bytes_of_a_file_that_took_over_its_blocks() -> Result<()> {
    const LENGTH: usize = 1500 << 10;
    on_both(async |dir| {
        dir.write("old", vec![1; LENGTH]).await?;
        dir.sync_all().await?;
        let old = &(dir.open_with("old", OpenOptions::new().read(true).write(true))).await?;
        old.read_at(&mut [0], 0).await?;
        let reads = try_join_all((0..60).map(async |index| {
            let mut bytes = vec![1; 8192];
            old.read_at(&mut bytes, index * 16384).await.map(|_| bytes)
        }));
        let take_over = async {
            old.set_len(0).await?;
            dir.write("new", vec![2; LENGTH]).await
        };
        let (reads, taken) = join(reads, take_over).await;
        assert!(reads?.concat().iter().all(|&byte| byte == 1));
        taken
    })
    .await
}

#[rel4::test]
async fn a_removed_file_lives_until_it_is_closed() -> Result<()> {
    on_both(async |dir| {
        let free = dir.space().await?.available;
        let file =
            (dir.open_with("f", OpenOptions::new().read(true).write(true).create(true))).await?;
        dir.write("g", "new").await?;
        dir.rename("g", "f").await?;
        file.write_all_at(&pattern(1, 0..100_000), 0).await?;
        dir.remove_file("f").await?;
        let mut bytes = vec![0; 100_000];
        file.read_exact_at(&mut bytes, 0).await?;
        assert!(bytes == pattern(1, 0..100_000));
        assert_eq!(file.metadata().await?.nlink(), 0);
        assert!(dir.space().await?.available < free - 100_000);
        drop(file);
        while dir.space().await?.available != free {}
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_dropped_open_leaves_nothing_open() -> Result<()> {
    on_both(async |dir| {
        let free = dir.space().await?.available;
        dir.write("f", "contents").await?;
        for _ in 0..200 {
            rel4::task::yield_now().await;
            assert!(dir.open("f").now_or_never().is_none());
        }
        drop(future::select_all((0..200).map(|_| dir.open("f").boxed_local())).await);
        dir.remove_file("f").await?;
        while dir.space().await?.available != free {}
        Ok(())
    })
    .await
}

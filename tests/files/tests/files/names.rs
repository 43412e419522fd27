//! Directories, links and paths.

use crate::{names, on_both};
use alloc::format;
use alloc::vec::Vec;
use futures_util::future::try_join_all;
use rel4_fs::{Error, FileType, Result};

#[rel4::test]
async fn each_mistake_in_a_path_has_its_error() -> Result<()> {
    on_both(async |dir| {
        dir.create_dir_all("/d//e/../e/").await?;
        dir.write("f", "").await?;
        dir.symlink("loop", "loop").await?;
        let (long_name, long_path) = ("n".repeat(256), "d/../".repeat(820));
        for (path, error) in [
            ("", Error::NotFound),
            ("missing/f", Error::NotFound),
            ("f/", Error::NotADirectory),
            ("f/.", Error::NotADirectory),
            ("f/../f", Error::NotADirectory),
            ("new/", Error::NotADirectory),
            ("d", Error::IsADirectory),
            ("/", Error::IsADirectory),
            ("..", Error::OutsideDirectory),
            ("loop", Error::FilesystemLoop),
            ("a\0b", Error::InvalidFilename),
            (&long_name, Error::InvalidFilename),
            (&long_path, Error::InvalidFilename),
        ] {
            assert_eq!(dir.write(path, "x").await, Err(error), "{path}");
        }
        assert_eq!(dir.create_dir("d").await, Err(Error::AlreadyExists));
        assert_eq!(dir.create_dir_all("f").await, Err(Error::AlreadyExists));
        assert_eq!(dir.create_dir_all("f/g").await, Err(Error::AlreadyExists));
        assert_eq!(dir.remove_file("d").await, Err(Error::IsADirectory));
        assert_eq!(dir.remove_dir("f").await, Err(Error::NotADirectory));
        assert_eq!(dir.remove_dir_all("f").await, Err(Error::NotADirectory));
        assert_eq!(dir.remove_dir("d").await, Err(Error::DirectoryNotEmpty));
        assert_eq!(dir.rename("f", "d").await, Err(Error::IsADirectory));
        assert_eq!(dir.rename("d", "f").await, Err(Error::NotADirectory));
        assert_eq!(dir.hard_link("d", "g").await, Err(Error::IsADirectory));
        for outcome in [
            dir.rename("d", "d/e/f").await,
            dir.remove_dir_all("d/..").await,
            dir.remove_dir("/").await,
        ] {
            assert!(matches!(
                outcome,
                Err(Error::System(rel4::Error::InvalidInput(_)))
            ));
        }
        assert_eq!(names(dir, ".").await?, ["d", "f", "loop"]);
        dir.write(&long_name[1..], "fits").await
    })
    .await
}

#[rel4::test]
async fn links_lead_where_they_do_on_unix() -> Result<()> {
    on_both(async |dir| {
        dir.create_dir_all("a/b").await?;
        dir.symlink("a/b", "short").await?;
        let long = format!("{}/a/f", "/.".repeat(1000));
        dir.symlink(&long, "a/b/long").await?;
        assert!(!dir.try_exists("short/long").await?);
        // Through a link to nothing, it makes the target.
        dir.write("short/long", "one").await?;
        assert_eq!(dir.read_to_string("short/../f").await?, "one");
        assert_eq!(dir.read_link("short/long").await?, long);
        assert_eq!(dir.canonicalize("short/long").await?, "/a/f");
        assert_eq!(
            dir.symlink_metadata("short").await?.file_type(),
            FileType::Symlink
        );
        assert!(dir.metadata("short").await?.is_dir());

        dir.hard_link("a/f", "g").await?;
        let (first, second) = (dir.metadata("a/f").await?, dir.metadata("g").await?);
        assert_eq!((first.ino(), first.nlink()), (second.ino(), 2));
        dir.create_dir("kept").await?;
        dir.write("kept/f", "").await?;
        dir.symlink("/kept", "a/b/out").await?;
        dir.remove_dir_all("short").await?;
        dir.remove_dir_all("a").await?;
        assert_eq!(names(dir, "/").await?, ["g", "kept"]);
        assert_eq!(names(dir, "kept").await?, ["f"]);
        assert_eq!(dir.read_to_string("g").await?, "one");
        Ok(())
    })
    .await
}

#[rel4::test]
async fn an_open_directory_moves_along_and_is_empty_once_removed() -> Result<()> {
    on_both(async |dir| {
        dir.create_dir("old").await?;
        let open = dir.open_dir("old").await?;
        dir.rename("old", "new").await?;
        open.write(b"\xff", "bytes").await?;
        assert_eq!(names(dir, "new").await?, ["\u{fffd}"]);
        dir.remove_dir_all("new").await?;
        // On the disk, this one gets the same inode.
        dir.create_dir("other").await?;
        dir.write("other/f", "secret").await?;
        assert_eq!(open.read("f").await, Err(Error::NotFound));
        assert_eq!(open.write("g", "").await, Err(Error::NotFound));
        assert_eq!(names(&open, ".").await?.len(), 0);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_long_listing_has_each_entry_that_stays_once() -> Result<()> {
    on_both(async |dir| {
        dir.write("0", "").await?;
        try_join_all((1..600).map(|index| dir.hard_link("0", format!("{index}")))).await?;
        let (mut entries, mut seen) = (dir.read_dir(".").await?, Vec::new());
        while let Some(entry) = entries.next_entry().await? {
            seen.extend(entry.file_name().parse::<usize>());
            if seen.len() % 10 == 0 && entry.file_name().len() < 4 {
                dir.rename(&*entry.file_name(), format!("moved{}", seen.len()))
                    .await?;
            }
        }
        seen.sort();
        assert!(seen.into_iter().eq(0..600));
        Ok(())
    })
    .await
}

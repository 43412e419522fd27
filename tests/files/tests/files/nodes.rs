//! Files by node.

use crate::special::{self, GID, KINDS, UID, time};
use crate::{RAM_BYTES, builder, on_both};
use alloc::vec::Vec;
use futures_util::future::try_join_all;
use rel4_fs::{Dir, Error, NewNode, Node, Result};

const DIR: u32 = 0o040_755;
const READ_ONLY_FILE: u32 = 0o100_444;

async fn create(dir: &Node, name: &[u8], mode: u32) -> Result<Node> {
    let new = NewNode {
        mode,
        ..NewNode::default()
    };
    Ok(dir.create(name, new).await?.0)
}

fn is_invalid<T>(result: Result<T>) -> bool {
    matches!(result, Err(Error::System(rel4::Error::InvalidInput(_))))
}

#[rel4::test]
async fn each_kind_keeps_its_mode_owner_number_and_times() -> Result<()> {
    on_both(async |dir| {
        let (top, _) = dir.node().await?;
        let before = dir.space().await?;
        special::make(&top).await?;
        let after = dir.space().await?;
        assert!(after.available_files + 7 <= before.available_files);
        assert!(before.available_files < after.files);
        let (mut entries, mut listed) = (top.read_dir(), Vec::new());
        while let Some(entry) = entries.next_entry().await? {
            listed.push(entry);
        }
        listed.sort_by(|one, other| one.file_name_bytes().cmp(other.file_name_bytes()));
        assert_eq!(listed.len(), KINDS.len());
        for ((name, mode, rdev), entry) in KINDS.into_iter().zip(listed) {
            let (node, found) = top.lookup(name.as_bytes()).await?.unwrap();
            assert_eq!((found.mode(), found.rdev()), (mode, rdev), "{name}");
            assert_eq!((found.uid(), found.gid()), (UID, GID));
            assert_eq!(
                (found.accessed(), found.modified()),
                (time(0x1000), time(0x2000))
            );
            assert!(found.changed() >= found.created());
            assert_eq!(
                (entry.ino(), entry.mode_type()),
                (found.ino(), mode & 0o170_000)
            );
            match name {
                "link" => assert_eq!(node.read_link().await?, b"../target"),
                _ => assert!(is_invalid(node.read_link().await)),
            }
            match name {
                "file" => assert_eq!(node.read_at(&mut [0], 0).await, Ok(0)),
                "dir" => assert_eq!(node.set_len(0).await, Err(Error::IsADirectory)),
                _ => assert!(is_invalid(node.write_all_at(b"x", 0).await)),
            }
            if name != "dir" {
                assert_eq!(node.lookup(b"x").await.err(), Some(Error::NotADirectory));
            }
            top.rename(name.as_bytes(), &top, b"moved").await?;
            top.remove(b"moved", name == "dir").await?;
            assert_eq!(node.metadata().await?.nlink(), 0);
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn names_change_and_a_removed_file_lives_while_it_has_a_node() -> Result<()> {
    on_both(async |dir| {
        let (top, _) = dir.node().await?;
        let inner = create(&top, b"inner", DIR).await?;
        let free = dir.space().await?.available_files;
        let file = create(&top, b"file", READ_ONLY_FILE).await?;
        assert_eq!(
            create(&top, b"file", DIR).await.err(),
            Some(Error::AlreadyExists)
        );
        file.write_all_at(&[7; 200_000], 1).await?;
        file.set_len(8192).await?;
        inner.link(b"second", &file).await?;
        let metadata = file.metadata().await?;
        assert_eq!((metadata.nlink(), metadata.blocks()), (2, 16));
        assert_eq!(
            inner.link(b"second", &file).await,
            Err(Error::AlreadyExists)
        );
        assert_eq!(top.link(b"loop", &inner).await, Err(Error::IsADirectory));
        assert!(is_invalid(top.rename(b"inner", &inner, b"self").await));
        assert_eq!(
            top.remove(b"inner", true).await,
            Err(Error::DirectoryNotEmpty)
        );
        assert_eq!(top.remove(b"file", true).await, Err(Error::NotADirectory));

        create(&top, b"other", READ_ONLY_FILE).await?;
        top.rename(b"other", &inner, b"second").await?;
        top.remove(b"file", false).await?;
        assert!(top.lookup(b"file").await?.is_none());
        assert_eq!(top.link(b"back", &file).await, Err(Error::NotFound));
        file.write_all_at(&[9], 2).await?;
        let mut bytes = [1; 4];
        assert_eq!(
            (file.read_at(&mut bytes, 0).await?, bytes),
            (4, [0, 7, 9, 7])
        );
        inner.remove(b"second", false).await?;
        drop(file);
        while dir.space().await?.available_files != free {}

        top.remove(b"inner", true).await?;
        assert_eq!(
            create(&inner, b"late", DIR).await.err(),
            Some(Error::NotFound)
        );
        assert!(inner.read_dir().next_entry().await?.is_none());
        Ok(())
    })
    .await
}

#[rel4::test]
async fn bad_names_modes_and_nodes_are_refused() -> Result<()> {
    let server = builder().ram(RAM_BYTES);
    let _servers = [
        server.clone().start().await?,
        server.name("other").start().await?,
    ];
    let (top, _) = Dir::connect().await?.node().await?;
    let file = create(&top, b"file", READ_ONLY_FILE).await?;
    for name in ["", ".", "..", "a/b", "/"].map(str::as_bytes) {
        assert!(is_invalid(top.lookup(name).await));
        assert!(is_invalid(create(&top, name, DIR).await));
        assert!(is_invalid(top.link(name, &file).await));
        assert!(is_invalid(top.remove(name, true).await));
        assert!(is_invalid(top.rename(name, &top, b"new").await));
        assert!(is_invalid(top.rename(b"file", &top, name).await));
    }
    for name in [&[b'n'; 256][..], b"a\0"] {
        assert_eq!(top.lookup(name).await.err(), Some(Error::InvalidFilename));
    }
    assert!(is_invalid(create(&top, b"no kind", 0o644).await));
    assert_eq!(
        create(&top, b"no target", 0o120_777).await.err(),
        Some(Error::NotFound)
    );
    let device = NewNode {
        mode: 0o020_600,
        rdev: 1 << 32,
        ..NewNode::default()
    };
    assert!(is_invalid(top.create(b"device", device).await));

    let (other, _) = Dir::connect_to("other").await?.node().await?;
    assert!(other.lookup(b"file").await?.is_none());
    assert!(is_invalid(other.link(b"file", &file).await));
    assert!(is_invalid(top.rename(b"file", &other, b"file").await));
    Ok(())
}

#[rel4::test]
async fn a_process_holds_4096_nodes() -> Result<()> {
    let _server = builder().ram(RAM_BYTES).start().await?;
    let (top, _) = Dir::connect().await?.node().await?;
    create(&top, b"file", READ_ONLY_FILE).await?;
    let mut nodes = Vec::new();
    for _ in 0..4096 / 16 {
        nodes.extend(try_join_all((0..16).map(|_| top.lookup(b"file"))).await?);
    }
    assert_eq!(nodes.iter().flatten().count(), 4096);
    Ok(())
}

//! The settings that attach a disk, with a root task that never touches it.

mod common;

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use cargo_rel4::prepare_disk;
use common::{Running, TOOL, command, plain_root_task, run};
use rel4_disk_tests::{assert_sound, e2fsprogs};

/// The tool in `folder`, with this repository's kernel.
fn tool_in(folder: &Path, subcommand: &str, root_task: &Path) -> Command {
    let mut tool = command(TOOL, folder);
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml");
    tool.arg("--manifest-path").arg(manifest);
    tool.arg(subcommand).arg(root_task).args(["--memory=64M"]);
    tool
}

fn boot(folder: &Path, root_task: &Path) -> Command {
    let mut tool = tool_in(folder, "boot", root_task);
    tool.args(["--until", "prompt>"]);
    tool
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names = Vec::from_iter(entries.map(|own| own.unwrap().file_name()));
    names.sort();
    Vec::from_iter(names.into_iter().map(|name| name.into_string().unwrap()))
}

#[test]
fn a_new_image_is_sparse_and_clean_at_every_size() {
    let folder = tempfile::tempdir().unwrap();
    for size in [32, 127, 129, 132, 256, 1000, 16 << 10] {
        let file = prepare_disk(&folder.path().join(size.to_string()), size).unwrap();
        let metadata = file.metadata().unwrap();
        assert_eq!(metadata.len(), size << 20);
        assert!(metadata.blocks() * 512 < metadata.len() / 16);
        assert_sound(&file);
        let summary = run(e2fsprogs("dumpe2fs").arg("-h").arg(&file));
        summary.prints(&["has_journal", "Block size:               4096"]);
    }
}

#[test]
fn any_name_is_a_file_and_a_second_run_keeps_it() {
    let ((_guest, root_task), folder) = (plain_root_task(), tempfile::tempdir().unwrap());
    let names = ["-a,readonly=on,, b", "file:c", "json:{}"];
    for name in names {
        let mut boot = boot(folder.path(), &root_task);
        run(boot.arg(format!("--disk={name}")).arg("--disk-size=32M")).exits(0);
    }
    assert_eq!(names_in(folder.path()), names);

    let file = folder.path().join("file:c");
    run(e2fsprogs("e2label").arg(&file).arg("kept")).exits(0);
    let before = fs::read(&file).unwrap();
    run(boot(folder.path(), &root_task).env("REL4_DISK", "file:c")).exits(0);
    assert!(fs::read(&file).unwrap() == before);
}

#[test]
fn what_is_no_writable_ext4_image_is_named_and_left_alone() {
    let ((_guest, root_task), folder) = (plain_root_task(), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name);
    let files = [("empty", 0), ("short", 1500), ("text", 100_000)];
    for (name, length) in files {
        fs::write(path(name), "x".repeat(length)).unwrap();
    }
    fs::create_dir(path("folder")).unwrap();
    symlink("nowhere", path("link")).unwrap();
    run(Command::new("mkfifo").arg(path("pipe"))).exits(0);
    run(e2fsprogs("mkfs.ext2").arg(path("ext2")).arg("1M")).exits(0);
    prepare_disk(&path("locked"), 32).unwrap();
    fs::set_permissions(path("locked"), Permissions::from_mode(0o444)).unwrap();
    let before = names_in(folder.path());

    for (name, cause) in [
        ("empty", "it is empty"),
        ("short", "not an ext4 image"),
        ("text", "not an ext4 image"),
        ("ext2", "not an ext4 image"),
        ("folder", "it is a folder"),
        ("link", "link to nowhere, which is missing"),
        ("pipe", "not a regular file"),
        ("locked", "read-only"),
        ("no/disk", "there is no folder"),
        ("new/", "the name of a folder"),
    ] {
        run(boot(folder.path(), &root_task).args(["--disk", name])).refuses(&[name, cause]);
    }
    for (flag, cause) in [
        ("--machine=sifive_u", "no virtio-blk"),
        ("--scratch-disk", "one disk"),
        ("--disk-size=1M", "32M to 1024G"),
    ] {
        run(boot(folder.path(), &root_task).args(["--disk=new", flag])).refuses(&[cause]);
    }
    assert_eq!(names_in(folder.path()), before);
    for (name, length) in files {
        assert!(fs::read_to_string(path(name)).unwrap() == "x".repeat(length));
    }
}

#[test]
fn an_image_serves_one_run_at_a_time() {
    let ((_guest, root_task), folder) = (plain_root_task(), tempfile::tempdir().unwrap());
    let mut first = tool_in(folder.path(), "boot", &root_task);
    first.arg("--disk=shared").stdout(Stdio::piped());
    let mut first = Running(first.spawn().unwrap());
    let mut console = BufReader::new(first.0.stdout.take().unwrap()).lines();
    assert_eq!(console.next().unwrap().unwrap(), "a plain root task");

    let second = || run(boot(folder.path(), &root_task).arg("--disk=shared"));
    second().refuses(&["shared is in use by another run"]);
    drop(first);
    second().exits(0);
}

#[test]
fn a_scratch_disk_replaces_a_weaker_disk_and_is_deleted() {
    let ((_guest, root_task), folder) = (plain_root_task(), tempfile::tempdir().unwrap());
    let mut boot = boot(folder.path(), &root_task);
    boot.env("TMPDIR", folder.path()).env("REL4_DISK", "weaker");
    // QEMU fails unless there is such a drive.
    boot.args(["--qemu-arg=-set", "--qemu-arg=drive.rel4-disk.aio=threads"]);
    run(boot.arg("--scratch-disk")).exits(0);
    assert!(names_in(folder.path()).is_empty());
}

#[test]
fn the_command_of_an_image_has_the_disk_beside_the_users_own() {
    let ((_guest, root_task), folder) = (plain_root_task(), tempfile::tempdir().unwrap());
    let raw = folder.path().join("raw");
    fs::write(&raw, [0; 4096]).unwrap();
    let own = "-drive if=none,id=own,format=raw,file=raw -device virtio-blk-device,drive=own";
    for (flag, option) in [("--disk=data", "/data,"), ("--scratch-disk", "snapshot=on")] {
        let mut image = tool_in(folder.path(), "image", &root_task);
        let outcome = run(image.args(["-o", "image", flag]).env("REL4_QEMU_ARG", own));
        outcome.exits(0).prints(&[option, "virtio-rng", "id=own"]);
        let mut qemu = command("sh", folder.path());
        qemu.args(["-c", &format!("exec {}", outcome.stdout)]);
        let qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut qemu = Running(qemu.unwrap());
        let mut console = BufReader::new(qemu.0.stdout.take().unwrap()).lines();
        assert!(console.any(|line| line.unwrap().contains("a plain root task")));
    }
}

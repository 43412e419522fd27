//! The root for Linux programs, and the command line of `linux`. No test here builds the server.

mod common;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use cargo_rel4::prepare_disk;
use common::{TOOL, command, run, tool, write};
use rel4_disk_tests::{assert_sound, e2fsprogs};

const ODD_NAME: &str = "-a,readonly=on,, b";

fn linux(folder: &Path, words: &[&str]) -> Command {
    let mut tool = command(TOOL, folder);
    tool.arg("linux").args(words).args(["--", "sh"]);
    tool
}

#[test]
fn a_bad_root_is_named_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write(&folder.join("text"), "no image");
    write(&folder.join("empty"), "");
    prepare_disk(&folder.join("image"), 32).unwrap();
    symlink("image", folder.join("link")).unwrap();
    for (words, cause) in [
        (&[ODD_NAME][..], "does not exist"),
        (&["text"], "not an ext4 image"),
        (&["empty"], "is empty"),
        (&["/dev/null"], "not a regular file"),
        (&["image", "--disk=link"], "`disk` too"),
    ] {
        run(&mut linux(folder, words)).refuses(&[words[0], "as the Linux root", cause]);
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 4);
    assert_eq!(fs::read(folder.join("text")).unwrap(), b"no image");
}

#[test]
fn a_bad_command_line_is_refused_before_any_build() {
    let folder = tempfile::tempdir().unwrap();
    for (flag, cause) in [
        ("--env=NAME", "NAME=VALUE"),
        ("--env==value", "NAME=VALUE"),
        ("--services=both", "inside, separate"),
        ("--linux-root=.", "as an argument"),
        ("--machine=sifive_u", "virtio"),
    ] {
        run(&mut linux(folder.path(), &[".", flag])).refuses(&[cause]);
    }
    run(command(TOOL, folder.path()).args(["linux", "."])).refuses(&["PROGRAM"]);
}

#[test]
fn a_folder_becomes_a_sound_image_whose_files_are_roots() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join(ODD_NAME);
    let script = root.join("usr/bin/script");
    write(&script, "#!/bin/sh\n");
    fs::set_permissions(&script, Permissions::from_mode(0o751)).unwrap();
    symlink("usr/bin", root.join("bin")).unwrap();

    let mut image = tool();
    image.args(["image", "output-peer", "--disk-size=64M", "-o"]);
    image.arg(folder.path().join("out"));
    let outcome = run(image.env("REL4_LINUX_ROOT", &root));
    outcome
        .exits(0)
        .prints(&["snapshot=on", "serial=rel4-root"]);

    let image = folder.path().join("out.root");
    assert_sound(&image);
    let ask = |request| run(e2fsprogs("debugfs").args(["-R", request]).arg(&image));
    ask("cat /usr/bin/script").prints(&["#!/bin/sh\n"]);
    ask("ls -p /usr/bin").prints(&["/100751/0/0/script/10/"]);
    ask("stat /bin").prints(&["User:     0", "usr/bin"]);
    let summary = ask("stats").stdout;
    let free = summary
        .lines()
        .find_map(|own| own.strip_prefix("Free blocks:"));
    assert!(free.unwrap().trim().parse::<u64>().unwrap() * 4096 >= 64 << 20);
}

#[test]
fn a_root_is_attached_beside_the_disk_and_leaves_no_file() {
    let [folder, temporary] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let image = prepare_disk(&folder.path().join(ODD_NAME), 32).unwrap();
    let boot = |root: &Path| {
        let mut tool = tool();
        tool.args(["run", "output-peer", "--scratch-disk", "--disk-size=32M"]);
        tool.arg("--linux-root").arg(root).args(["--", "disks"]);
        run(tool.env("TMPDIR", temporary.path()))
    };
    for root in [&image, folder.path()] {
        assert_eq!(boot(root).exits(0).stderr, "2 disks\n");
    }
    boot(temporary.path()).refuses(&["TMPDIR"]);
    let count = |folder: &Path| fs::read_dir(folder).unwrap().count();
    assert_eq!((count(folder.path()), count(temporary.path())), (1, 0));
}

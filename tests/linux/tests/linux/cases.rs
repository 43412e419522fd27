//! The C cases in `c/cases`: under qemu-user, which confirms what they expect, and on the server.

use std::path::Path;

use crate::roots::{Root, c_program, debian};
use crate::tool::{ALLOW_SERVER_CASES, linux, qemu_user, run};

/// The topics that depend on the file system of the cases' directory.
const FILE_TOPICS: &[&str] = &["descriptors", "files", "memory", "paths", "pipes", "users"];

/// What the program prints if all is well with these topics, or with all for none.
fn expected(topics: &[&str], on_server: bool) -> String {
    let mut list = qemu_user(&c_program("cases-static"), None, "/".as_ref());
    let list = run(list.arg("--list")).exits(0).text();
    let lines = list.lines().filter_map(|line| {
        let (kind, name) = line.split_once(' ').unwrap();
        let runs = on_server || kind == "portable";
        let verdict = if runs { "ok" } else { "skipped" };
        let is_chosen = topics.is_empty() || topics.contains(&name.split_once('.').unwrap().0);
        is_chosen.then(|| format!("{verdict} {name}\n"))
    });
    let text = String::from_iter(lines);
    assert!(text.contains("ok "), "there are no cases in {list}");
    text
}

fn pass_under_qemu_user(program: &str, libraries: Option<&Path>) {
    let directory = tempfile::tempdir().unwrap();
    run(qemu_user(&c_program(program), libraries, directory.path()).arg("."))
        .exits(0)
        .prints(&expected(&[], false));
}

fn pass_on_the_server(root: &Root, program: &str, flags: &[&str], place: &str, topics: &[&str]) {
    root.add(&c_program(program));
    let flags = [flags, &[ALLOW_SERVER_CASES]].concat();
    run(linux(&root.folder, &flags, &[&format!("/{program}"), place]).args(topics))
        .exits(0)
        .prints(&expected(topics, true));
}

const SMALL: &[&str] = &["--cores=1", "--services=inside"];

#[test]
fn qemu_user_confirms_the_cases() {
    pass_under_qemu_user("cases-static", None);
}

#[test]
fn the_cases_pass_on_the_disk() {
    pass_on_the_server(&Root::bare(), "cases-static", SMALL, "/tmp", &[]);
}

#[test]
fn the_cases_about_files_pass_on_tmpfs() {
    pass_on_the_server(
        &Root::bare(),
        "cases-static",
        SMALL,
        "/dev/shm",
        FILE_TOPICS,
    );
}

mod slow {
    use super::*;

    const LARGE: &[&str] = &["--cores=4", "--services=separate"];

    #[test]
    fn qemu_user_confirms_the_cases_with_shared_libraries() {
        let Some(root) = debian() else { return };
        pass_under_qemu_user("cases-dynamic", Some(root));
        pass_under_qemu_user("cases-musl", Some(root));
    }

    #[test]
    fn the_cases_pass_with_shared_glibc_on_four_cores_with_separate_services() {
        let Some(root) = Root::debian() else { return };
        pass_on_the_server(&root, "cases-dynamic", LARGE, "/tmp", &[]);
    }

    #[test]
    fn the_cases_pass_with_musl_on_four_cores() {
        let Some(root) = Root::debian() else { return };
        pass_on_the_server(&root, "cases-musl", &["--cores=4"], "/dev/shm", &[]);
    }
}

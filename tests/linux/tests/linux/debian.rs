//! Debian's busybox, Lua and SQLite, with the files in `scripts`.

use std::fs;
use std::path::Path;

use crate::roots::{Root, debian, script};
use crate::tool::{linux, qemu_user, run, run_with_input};

/// What Lua's script and then SQLite's print under qemu-user.
fn reference(root: &Path) -> String {
    let directory = tempfile::tempdir().unwrap();
    let program = |name| qemu_user(&root.join(name), Some(root), directory.path());
    let lua = run(program("usr/bin/lua5.4").arg(script("work.lua")));
    let mut sqlite = program("usr/bin/sqlite3");
    sqlite.env("HOME", directory.path()).args(["-bail", "db"]);
    let sqlite = run_with_input(&mut sqlite, &fs::read(script("work.sql")).unwrap());
    lua.exits(0).text() + &sqlite.exits(0).text()
}

#[test]
fn qemu_user_runs_the_scripts_to_their_ends() {
    let Some(root) = debian() else { return };
    let text = reference(root);
    assert!(text.contains("2001-09-09 01:46\ttrue\n"), "{text}");
    assert!(
        text.contains("\nwal\n") && text.ends_with("\nok\n"),
        "{text}"
    );
}

#[test]
fn the_shell_lua_and_sqlite_print_what_they_do_on_linux() {
    let Some(root) = Root::debian() else { return };
    for name in ["shell.sh", "work.lua", "work.sql"] {
        root.add(&script(name));
    }
    let expected = fs::read_to_string(script("shell.out")).unwrap() + &reference(&root.folder);
    let all = "cd /tmp && sh /shell.sh && lua /work.lua && sqlite3 -bail db </work.sql";
    let outcome = run(&mut linux(&root.folder, &[], &["busybox", "sh", "-c", all]));
    outcome.exits(0).prints(&expected);
    assert_eq!(outcome.stderr, "");
}

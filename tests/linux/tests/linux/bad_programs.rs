//! The program in `c/bad`. It runs only on the server, so even its cases are listed here.

mod slow {
    use crate::roots::{Root, c_program};
    use crate::tool::{ALLOW_SERVER_CASES, Outcome, linux, run};

    fn pass(flags: &[&str], cases: &[&str]) -> Outcome {
        let root = Root::bare();
        root.add(&c_program("bad-static"));
        let flags = [flags, &["--memory=256M", ALLOW_SERVER_CASES]].concat();
        let outcome = run(linux(&root.folder, &flags, &["/bad-static", "/dev/shm"]).args(cases));
        let expected = String::from_iter(cases.iter().map(|name| format!("ok {name}\n")));
        outcome.exits(0).prints(&expected);
        outcome
    }

    #[test]
    fn forged_calls_print_nothing_and_an_unimplemented_one_logs_a_line() {
        let log = pass(&[], &["calls.negative_numbers", "calls.unimplemented"]).stderr;
        let names_the_call = log.contains("89 (acct)");
        assert!(names_the_call && log.lines().count() == 1, "{log}");
        assert!(!log.contains("FORGED") && !log.contains("FF"), "{log}");
    }

    #[test]
    fn random_syscalls_and_hogs_harm_nobody_and_their_memory_comes_back() {
        let cases = [
            "calls.random_syscalls",
            "hogs.fork_bomb",
            "hogs.thread_bomb",
            "hogs.private_memory",
            "hogs.shared_memory",
            "hogs.page_tables",
            "hogs.mappings",
            "hogs.descriptors",
            "hogs.full_pipes",
            "hogs.one_large_file",
            "hogs.many_files",
        ];
        pass(&["--cores=2"], &cases);
    }
}

//! SQLite on an image, with QEMU killed while it commits.

mod slow {
    use std::fs::{self, File};
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;
    use std::thread;
    use std::time::Duration;

    use rel4_disk_tests::{assert_sound, replay_journal};

    use crate::roots::Root;
    use crate::tool::{Running, linux, run};

    const TRANSACTIONS: usize = 20_000;
    const ROWS_EACH: usize = 3;

    /// Each transaction is followed by a line with its number.
    fn workload() -> String {
        // With `full`, a power cut can bring the deleted journal back, which undoes the last commit.
        let mut text =
            "pragma synchronous = extra; create table t(n, data); create index i on t(n);\n"
                .to_owned();
        for n in 1..=TRANSACTIONS {
            let inserts = format!("insert into t values({n}, randomblob(3000));").repeat(ROWS_EACH);
            text += &format!("begin; {inserts} commit;\nselect {n};\n");
        }
        text
    }

    #[test]
    fn every_transaction_that_sqlite_reported_survives() {
        let Some(root) = Root::debian() else { return };
        fs::write(root.folder.join("work.sql"), workload()).unwrap();
        let image = root.image();
        let (commits, delay) = (fastrand::usize(5..60), fastrand::u64(..30_000));
        println!("the cut comes {delay} us after commit {commits}");

        let program = ["sh", "-c", "exec sqlite3 -bail /db </work.sql"];
        let mut tool = linux(&image, &[], &program);
        tool.stdin(Stdio::null()).stdout(Stdio::piped());
        let mut tool = Running(tool.spawn().unwrap());
        let mut lines = BufReader::new(tool.0.stdout.take().unwrap()).lines();
        for n in 1..=commits {
            assert_eq!(lines.next().expect("it has ended").unwrap(), n.to_string());
        }
        thread::sleep(Duration::from_micros(delay));
        drop(tool);
        let reported = commits + lines.count();
        assert!(reported < TRANSACTIONS, "it finished before the cut");
        wait_until_unused(&image);

        let copy = image.with_extension("copy");
        fs::copy(&image, &copy).unwrap();
        replay_journal(&copy);
        assert_sound(&copy);

        let check = format!(
            "pragma integrity_check; select count(*) from t where n <= {reported}; \
             select count(*) = max(n) * {ROWS_EACH} from t;"
        );
        run(&mut linux(&image, &[], &["sqlite3", "/db", &check]))
            .exits(0)
            .prints(&format!("ok\n{}\n1\n", reported * ROWS_EACH));
        assert_sound(&image);
    }

    /// QEMU gets SIGKILL when the tool dies, and holds a lock on the image until it is gone.
    fn wait_until_unused(image: &std::path::Path) {
        let file = File::options().write(true).open(image).unwrap();
        rustix::fs::fcntl_lock(file, rustix::fs::FlockOperation::LockExclusive).unwrap();
    }
}

//! Processes that end.

use cargo_rel4::Ending;

use crate::disk::Disk;
use crate::workload::Workload;

fn kill_each_process(cores: &str) {
    let (disk, workload) = (Disk::new("64M"), Workload::default());
    let mut server = disk.boot(cores);
    for name in ["redis-store", "file-server", "block-driver"] {
        let mut client = server.client();
        let kill = || client.expect(&format!("debug kill {name}"), "+OK");
        workload.run(server.0.address, kill);
        // The connection has outlasted the store.
        workload.check(&mut client);
    }
    for (how, starts) in [("kill redis-front", 2), ("kill net-stack", 3), ("panic", 4)] {
        workload.run(server.0.address, || {
            let mut client = server.client();
            client.send(format!("debug {how}\r\n")).unwrap();
            server.until_printed("listening", starts);
            workload.disconnect();
        });
        workload.check(&mut server.client());
    }
    assert_eq!(server.0.console.matches("restarting").count(), 6);
    server.0.console.clear();
    server.shut_down();
    disk.assert_clean();
}

#[test]
fn each_process_is_restarted_and_no_write_is_lost_or_repeated() {
    kill_each_process("1");
}

mod slow {
    use super::*;

    #[test]
    fn each_process_is_restarted_on_several_cores() {
        kill_each_process("4");
    }

    #[test]
    fn the_supervisor_gives_up_on_a_process_that_keeps_ending() {
        let disk = Disk::new("32M");
        let mut server = disk.boot("1");
        let mut client = server.client();
        client.expect("debug kill nobody", "-ERR there is no process 'nobody'");
        for count in 1..10 {
            client.expect("debug kill redis-store", "+OK");
            client.expect("incr count", &format!(":{count}"));
        }
        client.send("debug kill redis-store\r\n").unwrap();
        assert_eq!(server.0.wait().unwrap(), Ending::Exited(1));
        let error = "giving up on redis-store: it has ended 10 times in a row";
        assert!(server.0.console.contains(error));
        disk.assert_clean();
    }
}

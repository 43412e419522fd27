//! The `linux` experiment: `examples/tcp-server` against Linux's echo servers, on the same machine and
//! under the same load. The boots of the three alternate.

mod guest;
mod image;

use std::time::Duration;

use anyhow::Result;
use cargo_rel4::Workspace;
use rel4_network_tests::{Address, Guest};

use crate::row::{Bench, Key, Mode, Row, Samples};
use crate::{bulk, load::Load, tcp};
use guest::Linux;

const CONNECTIONS: [usize; 2] = [1, 32];
/// On 4 cores, Linux echoes at a fifth of its speed for about a second after it boots.
const WARM_UP: Duration = Duration::from_millis(1500);
const SERVERS: [(Mode, &str); 2] = [
    (Mode::LinuxEpoll, "epoll"),
    (Mode::LinuxIoUring, "io_uring"),
];

pub fn measure(workspace: &Workspace, quick: bool) -> Result<Vec<Row>> {
    let (repeats, millis) = if quick { (3, 300) } else { (7, 600) };
    let length = Duration::from_millis(millis);
    let (image, system) = (image::prepare(workspace)?, tcp::system(workspace)?);
    let progress = crate::progress(
        Bench::Linux,
        crate::CORES.len() * repeats * (1 + SERVERS.len()),
    );
    let mut samples = Samples::default();
    for cores in crate::CORES {
        let mut sample = |mode, server: Address| {
            let key = |connections| Key::new(Bench::Linux, cores, mode, connections);
            bulk::measure(server, WARM_UP)?;
            samples.add(bulk::key(key(1)), false, bulk::measure(server, length)?);
            let mut load = Load::new(server)?;
            for connections in CONNECTIONS {
                load.grow_to(connections)?;
                load.run(length / 4)?;
                samples.add(key(connections), false, load.run(length)?.figures());
            }
            progress.inc(1);
            anyhow::Ok(())
        };
        for _ in 0..repeats {
            // The board that Linux boots on.
            let settings = [("cores", &*cores.to_string()), ("machine", "plic")];
            let mut ours = Guest::start(&system, &settings, &[])?;
            let sampled = sample(Mode::Async, ours.address);
            // A guest that has crashed is the better explanation.
            ours.check().and(sampled)?;
            drop(ours);
            for (mode, server) in SERVERS {
                sample(mode, Linux::start(&image, cores, server)?.address)?;
            }
        }
    }
    progress.finish_and_clear();
    Ok(samples.into_rows())
}

//! The part `echo`: `examples/tcp-server` against Linux's echo servers, on the same machine and
//! under the same load. The boots of the three alternate.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use cargo_rel4::{TARGET, Workspace};
use rel4_network_tests::{Address, Guest};

use super::boot::{Boot, Hardware};
use super::image::{self, Image, NETWORK_MODULES};
use crate::row::{Bench, Key, Mode, Row, Samples};
use crate::{bulk, load::Load, tcp};

const CONNECTIONS: [usize; 2] = [1, 32];
/// On 4 cores, Linux echoes at a fifth of its speed for about a second after it boots.
const WARM_UP: Duration = Duration::from_millis(1500);
const SERVERS: [(Mode, &str); 2] = [
    (Mode::LinuxEpoll, "epoll"),
    (Mode::LinuxIoUring, "io_uring"),
];

/// An initramfs whose first process is the echo servers.
fn prepare(workspace: &Workspace) -> Result<Image> {
    let mut build = Command::new("cargo");
    build.args(["build", "--release", "--package", "rel4-bench-linux"]);
    image::output(
        build
            .args(["--target", TARGET])
            .current_dir(workspace.root()),
    )?;
    let init = (workspace.target_directory().join(TARGET)).join("release/linux-echo");
    image::prepare(workspace, &NETWORK_MODULES, &[("init", &init)])
}

pub fn measure(workspace: &Workspace, quick: bool) -> Result<Vec<Row>> {
    let (repeats, millis) = if quick { (3, 300) } else { (7, 600) };
    let length = Duration::from_millis(millis);
    let (image, system) = (prepare(workspace)?, tcp::system(workspace)?);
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
                let hardware = Hardware {
                    cores,
                    icount: false,
                };
                let arguments = [server, &image.modules.join(" ")];
                let linux = Boot::linux(&image, hardware, None, &arguments, "listening")?;
                sample(mode, linux.address).map_err(|error| linux.explain(error))?;
            }
        }
    }
    progress.finish_and_clear();
    Ok(samples.into_rows())
}

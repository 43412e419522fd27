//! The `tcp` experiment: `examples/tcp-server` under load from the host.
//!
//! A stack serves one kind of application, so each sample of a mode is a boot, and the modes
//! alternate from boot to boot.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::Result;
use cargo_rel4::{Settings, System, Workspace};
use rel4_bench_plan::Way;
use rel4_network_tests::{Address, Guest};

use crate::bulk;
use crate::load::Load;
use crate::platform::{Platform, backends};
use crate::row::{Bench, Figures, Key, Mode, Row, Samples};

const CONNECTIONS: [usize; 7] = [1, 2, 4, 8, 16, 32, 128];

/// The backend and the arguments of the server. The threads of the sync one use no backend.
fn server_for(way: Way) -> (&'static str, &'static [&'static str]) {
    match way {
        Way::Sync => ("notify", &["--counters", "--sync"]),
        Way::Notify => ("notify", &["--counters"]),
        Way::Aia => ("aia", &["--counters"]),
        Way::Uintc => ("uintc", &["--counters"]),
    }
}

pub fn system(workspace: &Workspace) -> Result<System> {
    workspace.system(workspace.find(Some("tcp-server"))?, &Settings::default())
}

pub fn measure(workspace: &Workspace, platform: &Platform, quick: bool) -> Result<Vec<Row>> {
    let (repeats, millis) = if quick { (5, 200) } else { (9, 300) };
    let system = system(workspace)?;
    let ways = [&[Way::Sync], backends(&platform.overrides()?.settings())].concat();
    let boots = crate::CORES.len() * repeats * ways.len();
    let progress = crate::progress(Bench::Tcp, boots * CONNECTIONS.len());
    let mut samples = Samples::default();
    for cores in crate::CORES {
        let cores_text = cores.to_string();
        let settings = [platform.given(), vec![("cores", &cores_text)]].concat();
        let by_default = Guest::start(&system, &settings, &[])?.console.clone();
        for way in ways.repeat(repeats) {
            let (mode, (backend, arguments)) = (Mode::from(way), server_for(way));
            let is_default = by_default.contains(&format!("{way:?} backend"));
            let settings = [&settings[..], &[("uintr", backend)]].concat();
            let mut guest = Guest::start(&system, &settings, arguments)?;
            let length = Duration::from_millis(millis);
            let key = |concurrency| Key::new(Bench::Tcp, cores, mode, concurrency);
            let swept = sweep(guest.address, length, |concurrency, figures| {
                samples.add(key(concurrency), is_default, figures);
                progress.inc(1);
            });
            // A guest that has crashed is the better explanation.
            let echoed = guest.check().and(swept)?;
            samples.add(bulk::key(key(1)), is_default, echoed);
        }
    }
    progress.finish_and_clear();
    Ok(samples.into_rows())
}

/// Returns the figures of bulk echo, which comes first, so that no other connection is still closing.
fn sweep(
    server: Address,
    length: Duration,
    mut add: impl FnMut(usize, Figures),
) -> Result<Figures> {
    let counter = server.connect()?;
    kernel_entries(&counter)?;
    let echoed = bulk::measure(server, length)?;
    let mut load = Load::new(server)?;
    for connections in CONNECTIONS {
        load.grow_to(connections)?;
        load.run(length / 4)?;
        let before = kernel_entries(&counter)?;
        let run = load.run(length)?;
        let entries = kernel_entries(&counter)? - before;
        let figures = Figures {
            kernel_entries_per_op: Some(entries as f64 / run.latencies.len() as f64),
            ..run.figures()
        };
        add(connections, figures);
    }
    Ok(echoed)
}

fn kernel_entries(mut counter: &TcpStream) -> Result<u64> {
    let mut count = [0; 8];
    counter.write_all(b"?")?;
    counter.read_exact(&mut count)?;
    Ok(u64::from_le_bytes(count))
}

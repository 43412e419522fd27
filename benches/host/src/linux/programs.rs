//! The part `programs`: the times of Debian's programs. In each boot, `driver.sh` of
//! `benches/linux/workloads` runs the commands that the host sends it.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use cargo_rel4::Workspace;

use super::boot::{Boot, Hardware};
use super::comparison::{Comparison, Goal, NEAR_LINUX, Unit, key};
use super::root::{Root, SIDES};
use super::{Selection, clients};
use crate::row::{Bench, Figures, Mode};

pub struct Case {
    pub name: &'static str,
    /// Words with spaces between them, and no quoting.
    command: &'static str,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    /// The guest times its second run.
    Timed,
    /// lmbench's arguments. The last number of its output is microseconds.
    Latency,
    /// The same, with megabytes a second.
    Bandwidth,
    /// A server, for this test of `redis-benchmark`.
    Redis(&'static str),
    /// A web server.
    Http,
}

const fn case(name: &'static str, kind: Kind, command: &'static str) -> Case {
    Case {
        name,
        command,
        kind,
    }
}

const REDIS: &str = "redis-server /bench/redis.conf";
pub const CASES: [Case; 15] = [
    case("shell", Kind::Timed, "/bench/shell.sh"),
    case("lua", Kind::Timed, "lua5.4 /bench/work.lua"),
    case("sqlite3", Kind::Timed, "/bench/sqlite.sh"),
    case("python3-start", Kind::Timed, "python3 -c print(1)"),
    case("python3", Kind::Timed, "python3 /bench/work.py"),
    case("iozone", Kind::Timed, "/bench/iozone.sh"),
    case("lat_syscall-null", Kind::Latency, "lat_syscall null"),
    case(
        "lat_syscall-open",
        Kind::Latency,
        "lat_syscall open /etc/passwd",
    ),
    case("lat_pipe", Kind::Latency, "lat_pipe"),
    case("lat_proc-fork", Kind::Latency, "lat_proc fork"),
    case("lat_proc-exec", Kind::Latency, "lat_proc exec"),
    case("bw_pipe", Kind::Bandwidth, "bw_pipe -M 1m"),
    case("redis-set", Kind::Redis("set"), REDIS),
    case("redis-get", Kind::Redis("get"), REDIS),
    case("nginx", Kind::Http, "nginx -e stderr -c /bench/nginx.conf"),
];

impl Case {
    fn description(&self) -> (&'static str, Unit, Goal) {
        const REQUEST: Unit = Unit::Time("µs/request", 1e3);
        let (unit, goal) = match self.kind {
            Kind::Timed => (Unit::Time("ms", 1e6), NEAR_LINUX),
            Kind::Latency => (Unit::Time("µs", 1e3), NEAR_LINUX),
            Kind::Bandwidth => (Unit::Time("µs/MB", 1e3), NEAR_LINUX),
            Kind::Redis(_) => (REQUEST, Goal::Within(1.0)),
            Kind::Http => (REQUEST, NEAR_LINUX),
        };
        (self.name, unit, goal)
    }

    /// Returns its nanoseconds, and the output that all sides must agree on.
    fn sample(&self, boot: &mut Boot) -> Result<(f64, String)> {
        let (command, server) = (self.command, boot.address);
        let mut lmbench = || split_figure(&run(boot, &format!("/bench/lmbench.sh {command}"))?.1);
        match self.kind {
            Kind::Timed => run(boot, command).and_then(|_| run(boot, command)),
            Kind::Latency => lmbench().map(|(micros, text)| (micros * 1e3, text)),
            Kind::Bandwidth => lmbench().map(|(rate, text)| (1e9 / rate, text)),
            Kind::Redis(test) => serve(boot, command, || clients::redis(server, test)),
            Kind::Http => serve(boot, command, || {
                Ok((clients::http(server)?, String::new()))
            }),
        }
    }
}

pub fn measure(workspace: &Workspace, selection: &Selection, quick: bool) -> Result<Comparison> {
    let (repeats, all_cores) = match quick {
        true => (3, &crate::CORES[..1]),
        false => (5, &crate::CORES[..]),
    };
    let root = Root::prepare(workspace)?;
    let cases = Vec::from_iter(CASES.iter().filter(|case| selection.has(case.name)));
    let descriptions = cases.iter().map(|case| case.description());
    let mut comparison = Comparison::new("programs", descriptions.collect());
    let boots = all_cores.len() * repeats * SIDES.len();
    let progress = crate::progress(Bench::Linux, boots * cases.len());
    // Each case's first output, which is Linux's unless that has failed.
    let mut outputs = HashMap::new();
    for &cores in all_cores {
        for side in SIDES.repeat(repeats) {
            let key = |case: &Case| key(case.name, cores, side);
            let mut left = cases.clone();
            left.retain(|case| !comparison.has_failed(key(case)));
            progress.inc((cases.len() - left.len()) as u64);
            let mut running = None;
            for (index, case) in left.iter().enumerate() {
                // What a failure leaves behind must not slow the remaining cases, so they get another boot.
                let mut boot = match running.take().map_or_else(|| start(&root, side, cores), Ok) {
                    Ok(boot) => boot,
                    Err(error) => {
                        (left[index..].iter()).for_each(|case| comparison.fail(key(case), &error));
                        break;
                    }
                };
                let sample = case.sample(&mut boot).and_then(|(nanos, output)| {
                    let first = outputs.entry(case.name).or_insert_with(|| output.clone());
                    ensure!(output == *first, "its output is\n{output}and not\n{first}");
                    Ok(Figures {
                        ns_per_op: Some(nanos),
                        ..Figures::default()
                    })
                });
                match sample {
                    Ok(figures) => {
                        comparison.add(key(case), figures);
                        running = Some(boot);
                    }
                    Err(error) => comparison.fail(key(case), &error),
                }
                progress.inc(1);
            }
        }
    }
    progress.finish_and_clear();
    Ok(comparison)
}

fn start(root: &Root, side: Mode, cores: usize) -> Result<Boot> {
    let icount = false;
    let mut boot = root.boot(side, Hardware { cores, icount }, &["/bench/driver.sh"])?;
    boot.skip_to("@ ready")?;
    Ok(boot)
}

/// Returns the command's nanoseconds by the guest's clock, and its output.
fn run(boot: &mut Boot, command: &str) -> Result<(f64, String)> {
    boot.send(command);
    report(boot)
}

fn report(boot: &mut Boot) -> Result<(f64, String)> {
    let mut output = String::new();
    loop {
        let line = boot.line()?;
        if let Some(text) = line.strip_prefix("| ") {
            output.extend([text, "\n"]);
        } else if let ["@", "ended", status, start, end] = Vec::from_iter(line.split(' '))[..] {
            ensure!(
                status == "0",
                "it has ended with status {status}:\n{output}"
            );
            return Ok(((end.parse::<f64>()? - start.parse::<f64>()?) * 1e9, output));
        }
    }
}

/// Runs a server for as long as `load` takes.
fn serve<T>(boot: &mut Boot, command: &str, load: impl FnOnce() -> Result<T>) -> Result<T> {
    boot.send(&format!("/bench/serve.sh {command}"));
    let loaded = load();
    boot.send("");
    match (loaded, report(boot)) {
        (Err(client), Err(server)) => bail!("{client:#}, and {server:#}"),
        (loaded, ended) => ended.and(loaded),
    }
}

/// Splits lmbench's output into its last number, and the text without any of its numbers.
fn split_figure(output: &str) -> Result<(f64, String)> {
    let mut numbers = output.split_whitespace().flat_map(str::parse::<f64>);
    let figure = (numbers.next_back()).filter(|figure| figure.is_normal() && *figure > 0.0);
    let figure = figure.with_context(|| format!("its output has no figure:\n{output}"))?;
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    Ok((figure, output.replace(is_numeric, "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lmbench_outputs_differ_only_in_their_figures() {
        let (fast, text) = split_figure("\"size=0k ovr=1.25\n2 9.5\n").unwrap();
        let (slow, other) = split_figure("\"size=0k ovr=11.50\n2 104.25\n").unwrap();
        assert_eq!((fast, slow, text), (9.5, 104.25, other));
        assert!(split_figure("Pipe bandwidth: 0.00 MB/sec\n").is_err());
        assert!(split_figure("pipe: Function not implemented\n").is_err());
    }
}

//! The loads from the host for redis-server and nginx.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rel4_network_tests::{Address, PATIENCE};

use super::image::output;

/// The file that nginx serves.
pub const PAGE: &str = "page.txt";
const REDIS_REQUESTS: usize = 2000;
const HTTP_REQUESTS: usize = 800;
const HTTP_CONNECTIONS: usize = 16;
/// The unmeasured load that comes first is this many times smaller.
const WARM_UP_DIVISOR: usize = 4;

pub fn page() -> String {
    (0..512).map(|line| format!("{line:07}\n")).collect()
}

/// Waits until the server answers `request`. QEMU accepts a connection before the guest does.
fn wait_for(server: Address, request: &str) -> Result<()> {
    let ask = || {
        let mut stream = server.connect()?;
        stream.set_read_timeout(Some(Duration::from_secs(2)))?;
        stream.write_all(request.as_bytes())?;
        stream.read_exact(&mut [0])
    };
    let start = Instant::now();
    while ask().is_err() {
        ensure!(start.elapsed() < PATIENCE / 4, "the server does not answer");
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// Runs this test of `redis-benchmark`. Returns the nanoseconds for a request, and the value of its key.
pub fn redis(server: Address, test: &str) -> Result<(f64, String)> {
    let run = |program, arguments: &[&str]| {
        let mut command = Command::new("timeout");
        command.args(["--foreground", &PATIENCE.as_secs().to_string(), program]);
        command.args(["-h", "127.0.0.1", "-p", &server.0.port().to_string()]);
        let output = output(command.args(arguments));
        anyhow::Ok(String::from_utf8(
            output.with_context(|| format!("{program} has not finished"))?,
        )?)
    };
    let benchmark = |test, requests: usize| {
        let arguments = ["-c", "50", "-n", &requests.to_string(), "-t", test, "--csv"];
        run("redis-benchmark", &arguments)
    };
    wait_for(server, "PING\r\n")?;
    // This also sets the key that GET reads.
    benchmark("set,get", REDIS_REQUESTS / WARM_UP_DIVISOR)?;
    run("redis-cli", &["config", "resetstat"])?;
    let report = benchmark(test, REDIS_REQUESTS)?;
    let rate = (report.lines().last()).and_then(|line| line.split(',').nth(1));
    let rate: f64 = (rate.and_then(|rate| rate.trim_matches('"').parse().ok()))
        .with_context(|| format!("redis-benchmark gives no rate:\n{report}"))?;

    let counts = run("redis-cli", &["info", "commandstats"])?;
    let calls = format!("cmdstat_{test}:calls={REDIS_REQUESTS},");
    ensure!(counts.contains(&calls), "expected {calls} in:\n{counts}");
    Ok((1e9 / rate, run("redis-cli", &["get", "key:__rand_int__"])?))
}

/// Fetches the page over connections that stay open. Returns the nanoseconds for a request.
pub fn http(server: Address) -> Result<f64> {
    let (request, page) = (
        format!("GET /{PAGE} HTTP/1.1\r\nHost: bench\r\n\r\n"),
        page(),
    );
    wait_for(server, &request)?;
    let streams = Result::<Vec<_>, _>::from_iter((0..HTTP_CONNECTIONS).map(|_| server.connect()))?;
    let run = |requests| {
        let (start, started) = (Instant::now(), AtomicUsize::new(0));
        let client = |stream| {
            while started.fetch_add(1, Relaxed) < requests {
                fetch(stream, &request, &page)?;
            }
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter(streams.iter().map(|own| scope.spawn(|| client(own))));
            (threads.into_iter()).try_for_each(|own| own.join().expect("a client does not panic"))
        })?;
        anyhow::Ok(start.elapsed().as_nanos() as f64 / requests as f64)
    };
    run(HTTP_REQUESTS / WARM_UP_DIVISOR)?;
    run(HTTP_REQUESTS)
}

fn fetch(mut stream: &TcpStream, request: &str, page: &str) -> Result<()> {
    stream.write_all(request.as_bytes())?;
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            bail!("the server closed a connection");
        }
    }
    ensure!(
        head.starts_with("HTTP/1.1 200 "),
        "the server answers:\n{head}"
    );
    let mut body = vec![0; page.len()];
    reader.read_exact(&mut body)?;
    let is_right = body == page.as_bytes() && reader.buffer().is_empty();
    ensure!(is_right, "a reply differs from the page");
    Ok(())
}

//! Reading a setting's value from text.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rel4_sys::tool::bundle::GUEST_PORT;

use super::Forward;

pub fn number(text: &str, most: usize) -> Result<usize> {
    let number = text
        .parse()
        .ok()
        .filter(|number| (1..=most).contains(number));
    number.with_context(|| format!("expected a number from 1 to {most}"))
}

pub fn port(text: &str) -> Result<u16> {
    Ok(number(text, u16::MAX.into())? as u16)
}

/// Each item may hold several, with commas between them.
fn each_port(items: &[String]) -> impl Iterator<Item = &str> {
    let ports = items.iter().flat_map(|item| item.split_terminator(','));
    ports.map(str::trim)
}

pub fn ports(items: &[String]) -> Result<Vec<u16>> {
    let ports: BTreeSet<_> = each_port(items).map(port).collect::<Result<_>>()?;
    Ok(Vec::from_iter(ports))
}

pub fn forwards(items: &[String]) -> Result<Vec<Forward>> {
    let mut forwards = Vec::<Forward>::new();
    for text in each_port(items) {
        let forward = match text.split_once(':') {
            None => port(text).map(|host| (host, GUEST_PORT)),
            Some((host, guest)) => port(host).and_then(|host| Ok((host, port(guest)?))),
        };
        let (host, guest) = forward.map_err(|error| anyhow!("{error}, or two as HOST:GUEST"))?;
        match forwards.iter().find(|other| other.host == host) {
            None => forwards.push(Forward { host, guest }),
            Some(other) => ensure!(
                other.guest == guest,
                "the host's port {host} cannot lead to both {} and {guest}",
                other.guest
            ),
        }
    }
    Ok(forwards)
}

pub fn path(text: &str) -> Result<PathBuf> {
    ensure!(!text.is_empty(), "expected the path of a file");
    Ok(text.into())
}

/// A file that may have to be created, so a value that was meant for a switch must not pass.
pub fn output(text: &str) -> Result<PathBuf> {
    let is_for_switch = ["true", "false", "1", "0"].contains(&text);
    path(if is_for_switch { "" } else { text })
}

/// Cargo has a flag of this name too, for the names of its build profiles.
pub fn profile(text: &str) -> Result<PathBuf> {
    ensure!(
        !["dev", "release", "test", "bench"].contains(&text),
        "expected a file for the flame graph, such as graph.svg; the tool builds for release, unless it gets --debug"
    );
    output(text)
}

pub fn disk(text: &str) -> Result<PathBuf> {
    output(text).map_err(|error| anyhow!("{error}, such as data.img; the switch is `scratch-disk`"))
}

pub fn seconds(text: &str) -> Result<Duration> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.0..=YEAR).contains(seconds));
    let seconds = seconds.context("expected a number of seconds, or 0 for no limit")?;
    Ok(Duration::from_secs_f64(seconds))
}

pub fn mebibytes(text: &str, most_gib: u64) -> Result<u64> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (count, unit) = text.split_at(digits);
    let unit = match unit.trim().to_lowercase().as_str() {
        "" | "m" | "mb" | "mib" => 1,
        "g" | "gb" | "gib" => 1024,
        _ => bail!("expected a size such as 256M or 2G"),
    };
    let size = count.parse().unwrap_or(0_u64).saturating_mul(unit);
    ensure!(
        (32..=most_gib * 1024).contains(&size),
        "expected a size from 32M to {most_gib}G"
    );
    Ok(size)
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(name, _)| *name == text);
    let names = choices.iter().map(|(name, _)| *name);
    chosen
        .map(|&(_, value)| value)
        .ok_or_else(|| anyhow!("expected one of: {}", Vec::from_iter(names).join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes_as_people_write_them() {
        for (text, size) in [("64", 64), ("256M", 256), ("256 MiB", 256), ("2gb", 2048)] {
            assert_eq!(mebibytes(text, 16).unwrap(), size, "{text}");
        }
        for text in [
            "",
            "G",
            "1.5G",
            "1M",
            "-64",
            "536870912",
            "99999999999999999999G",
        ] {
            assert!(mebibytes(text, 16).is_err(), "{text}");
        }
    }

    #[test]
    fn reads_forwarded_ports_alone_in_pairs_and_in_lists() {
        let read = |items: &[&str]| forwards(&Vec::from_iter(items.iter().map(|&own| own.into())));
        let pairs = [(7000, 8000), (7001, 80), (7002, 81)];
        assert_eq!(
            read(&["7000", "7001:80, 7002:81", "7000:8000"]).unwrap(),
            pairs.map(|(host, guest)| Forward { host, guest })
        );
        for text in ["0", "80:", ":80", "1:2:3", "1:65536", "1,,2", "80:1,80:2"] {
            assert!(read(&[text]).is_err(), "{text}");
        }
    }
}

//! Host names in text, and their comparison.

use super::{Error, Result};
use alloc::format;
use alloc::string::String;
use core::net::IpAddr;
use simple_dns::Name;

pub const LOCALHOST: &str = "localhost";

const MOST_BYTES: usize = 253;
const MOST_LABEL_BYTES: usize = 63;

pub fn parse(text: &str) -> Result<Name<'static>> {
    let text = text.strip_suffix('.').unwrap_or(text);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let is_number = |label: &str| label.bytes().all(|byte| byte.is_ascii_digit());
    let fault = if text.len() > MOST_BYTES {
        "it has over 253 bytes"
    } else if !text.bytes().all(is_allowed) {
        "it may have only ASCII letters, digits, `-`, `_` and dots"
    } else if (text.split('.')).any(|label| !(1..=MOST_LABEL_BYTES).contains(&label.len())) {
        "each part between dots has 1 to 63 bytes"
    } else if text.rsplit('.').next().is_some_and(is_number) {
        "it ends in a number, but is no IPv4 address"
    } else {
        return Ok(Name::new_unchecked(text).into_owned());
    };
    Err(Error::InvalidName(fault))
}

pub fn split_port(text: &str) -> Result<(&str, u16)> {
    let (host, port) = text.rsplit_once(':').unwrap_or((text, ""));
    if host.contains(':') {
        return Err(Error::InvalidName(
            "an IPv6 address and its port are written as `[::1]:80`",
        ));
    }
    let no_port = |_| Error::InvalidName("it must end in a colon and a port, up to 65535");
    Ok((host, port.parse().map_err(no_port)?))
}

/// `localhost` and all names under it.
pub fn is_localhost(name: &Name) -> bool {
    let last = name.as_bytes().last();
    last.is_some_and(|label| label.eq_ignore_ascii_case(LOCALHOST.as_bytes()))
}

pub fn are_equal(one: &Name, other: &Name) -> bool {
    one.get_labels().len() == other.get_labels().len()
        && (one.as_bytes().zip(other.as_bytes()))
            .all(|(one, other)| one.eq_ignore_ascii_case(other))
}

/// The name that has the PTR record of an address.
pub fn reverse(address: IpAddr) -> Name<'static> {
    let text = match address.to_canonical() {
        IpAddr::V4(address) => {
            let [a, b, c, d] = address.octets();
            format!("{d}.{c}.{b}.{a}.in-addr.arpa")
        }
        IpAddr::V6(address) => {
            let digits = format!("{:032x}", address.to_bits());
            String::from_iter(digits.chars().rev().flat_map(|digit| [digit, '.'])) + "ip6.arpa"
        }
    };
    Name::new_unchecked(&text).into_owned()
}

//! QEMU's user network.

use std::net::Ipv4Addr;

use anyhow::Result;

use super::{option_list, relay};
use crate::settings::{Forward, Settings};

/// Where the guest finds the host's ports. QEMU refuses to forward its gateway's, 10.0.2.2.
const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 4);

/// The value of `-netdev`: a network that reaches nothing but the ports that `settings` name.
pub fn backend(settings: &Settings, tcp: &[Forward]) -> Result<String> {
    let mut options = vec!["user".to_owned(), "id=net".into(), "restrict=on".into()];
    for (protocol, forwards) in [("tcp", tcp), ("udp", &settings.forwards)] {
        let rule =
            |Forward { host, guest }| format!("hostfwd={protocol}:127.0.0.1:{host}-:{guest}");
        options.extend(forwards.iter().copied().map(rule));
    }
    for &port in &settings.host_ports {
        let command = relay::command_line(port)?;
        options.push(format!("guestfwd=tcp:{HOST_ADDRESS}:{port}-cmd:{command}"));
    }
    Ok(option_list(options))
}

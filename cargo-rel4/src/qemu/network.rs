//! QEMU's user network.

use std::net::Ipv4Addr;

use anyhow::Result;

use super::{Attached, option_list, relay, udp};
use crate::settings::{Forward, Settings};

/// Where the guest sees the clients of forwarded ports.
pub const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
/// Where the guest finds the host's ports. QEMU refuses to forward its gateway's.
pub const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 4);
/// Where forwarded ports lead: the first address that QEMU's DHCP server gives out.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);

/// The IDs of the network and of the guest's card.
pub const NETDEV: &str = "net";
pub const CARD: &str = "rel4-card";

/// The arguments for a network that reaches nothing but the ports that `settings` name.
pub fn arguments(settings: &Settings, attached: &Attached) -> Result<Vec<String>> {
    let carrier = udp::arguments(settings, attached.chardevs);
    // Without the tool, datagrams can at least go in.
    let udp = match carrier {
        Some(_) => &[],
        None => &settings.forwards[..],
    };
    let mut options = vec!["user".into(), format!("id={NETDEV}"), "restrict=on".into()];
    for (protocol, forwards) in [("tcp", attached.tcp), ("udp", udp)] {
        let rule =
            |Forward { host, guest }| format!("hostfwd={protocol}:127.0.0.1:{host}-:{guest}");
        options.extend(forwards.iter().copied().map(rule));
    }
    for &port in &settings.host_ports {
        let command = relay::command_line(settings.relay.as_deref(), port)?;
        options.push(format!("guestfwd=tcp:{HOST_ADDRESS}:{port}-cmd:{command}"));
    }
    let card = format!("virtio-net-device,netdev={NETDEV},id={CARD}");
    let own = [
        "-netdev".into(),
        option_list(options),
        "-device".into(),
        card,
    ];
    Ok(Vec::from_iter(
        own.into_iter().chain(carrier.into_iter().flatten()),
    ))
}

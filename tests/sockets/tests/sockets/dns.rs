//! The resolver, against a name server on the same stack.

use crate::{ADDRESS, PATIENCE, builder};
use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::cell::RefCell;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use embedded_io_async::Read;
use embedded_nal_async::{AddrType, Dns};
use rel4::process::Child;
use rel4::task::JoinHandle;
use rel4::time::{Duration, sleep, timeout};
use rel4_net::dns::{self, Error, Resolver, Result};
use rel4_net::{Network, TcpListener, UdpSocket};
use simple_dns::rdata::{CNAME, PTR, RData};
use simple_dns::{CLASS, Name, Packet, PacketFlag, RCODE, ResourceRecord, TYPE};

const V4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
const BOTH: [IpAddr; 2] = [IpAddr::V4(V4), IpAddr::V6(V6)];
const FORGED: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 66);
/// For a server that never answers.
const SHORT: Duration = Duration::from_millis(200);
const MANY: u8 = 200;

fn name(text: &str) -> Name<'static> {
    Name::new_unchecked(text).into_owned()
}

fn record(owner: &str, data: RData<'static>) -> ResourceRecord<'static> {
    ResourceRecord::new(name(owner), CLASS::IN, 60, data)
}

fn alias(owner: &str, target: &str) -> ResourceRecord<'static> {
    record(owner, RData::CNAME(CNAME(name(target))))
}

fn host(owner: &str) -> Vec<ResourceRecord<'static>> {
    [RData::A(V4.into()), RData::AAAA(V6.into())]
        .map(|data| record(owner, data))
        .into()
}

/// The messages that the server sends for a query. It leaves it to the client to pick the right type.
fn replies(query: &[u8], is_tcp: bool) -> Vec<Vec<u8>> {
    let mut reply = Packet::parse(query).expect("the query is valid");
    assert!(reply.has_flags(PacketFlag::RECURSION_DESIRED));
    reply.set_flags(PacketFlag::RESPONSE | PacketFlag::RECURSION_AVAILABLE);
    let (asked, kind) = (
        reply.questions[0].qname.to_string(),
        reply.questions[0].qtype,
    );
    let encode = |reply: &Packet| reply.build_bytes_vec_compressed().expect("it is valid");
    let mut earlier = Vec::new();
    match asked.to_ascii_lowercase().as_str() {
        "host.test" => reply.answers = host("HOST.test"),
        "v4.test" => reply.answers = vec![record(&asked, RData::A(V4.into()))],
        "mute-for-v6.test" if kind == TYPE::AAAA.into() => return Vec::new(),
        "mute-for-v6.test" => reply.answers = host(&asked),
        "missing-and-mute.test" if kind == TYPE::AAAA.into() => return Vec::new(),
        // By way of TCP, so that the denial comes first.
        "denied-for-v6.test" if kind == TYPE::A.into() => match is_tcp {
            true => reply.answers = host(&asked),
            false => reply.set_flags(PacketFlag::TRUNCATION),
        },
        "www.test" => {
            reply.answers = host("end.test");
            reply.answers.extend([
                alias("middle.test", "end.test"),
                alias(&asked, "middle.test"),
            ]);
            reply
                .answers
                .push(record("other.test", RData::A(FORGED.into())));
        }
        "elsewhere.test" => reply.answers = vec![alias(&asked, "www.test")],
        "ping.test" => reply.answers = vec![alias(&asked, "pong.test")],
        "pong.test" => reply.answers = vec![alias(&asked, "ping.test")],
        "empty.test" => reply.answers = host("other.test"),
        "broken.test" => *reply.rcode_mut() = RCODE::ServerFailure,
        "referral.test" => reply.remove_flags(PacketFlag::RECURSION_AVAILABLE),
        "many.test" | "cut.test" if !is_tcp => reply.set_flags(PacketFlag::TRUNCATION),
        "many.test" => {
            let nth = |last| record(&asked, RData::A(Ipv4Addr::new(192, 0, 2, last).into()));
            reply.answers = (0..MANY).map(nth).collect();
        }
        "cut.test" => return vec![encode(&reply)[..20].into()],
        "forged.test" => {
            reply.answers = vec![record(&asked, RData::A(FORGED.into()))];
            let mut forgeries = [(); 4].map(|()| reply.clone());
            forgeries[0].set_id(!reply.id());
            forgeries[1].questions[0].qname = name("other.test");
            forgeries[2].questions[0].qtype = TYPE::MX.into();
            forgeries[3].remove_flags(PacketFlag::RESPONSE);
            earlier.extend(forgeries.iter().map(encode));
            let whole = encode(&reply);
            earlier.extend([1, 12, 20, whole.len() - 1].map(|length| whole[..length].into()));
            // A name that points at itself.
            earlier.push([&whole[..12], &[0xc0, 12, 0, 1, 0, 1]].concat());
            reply.answers = host(&asked);
        }
        "1.2.0.192.in-addr.arpa"
        | "1.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.8.b.d.0.1.0.0.2.ip6.arpa" => {
            reply.answers = vec![record(&asked, RData::PTR(PTR(name("host.test"))))];
        }
        _ => *reply.rcode_mut() = RCODE::NameError,
    }
    earlier.push(encode(&reply));
    earlier
}

/// The ID and the port of each query over UDP.
type Log = Rc<RefCell<Vec<(u16, u16)>>>;

/// A stack, and on its port 53 the server.
struct Setup {
    network: Network,
    log: Log,
    tasks: [JoinHandle<Result<()>>; 2],
    _stack: Child,
}

impl Setup {
    async fn start() -> Result<Self> {
        let stack = builder().dns_server(ADDRESS).start().await?;
        let (network, log) = (Network::connect().await?, Log::default());
        let socket = UdpSocket::bind_addr(&network, (Ipv6Addr::UNSPECIFIED, 53)).await?;
        let stranger = UdpSocket::bind_addr(&network, (Ipv6Addr::UNSPECIFIED, 0)).await?;
        let listener = TcpListener::bind(&network, 53).await?;
        Ok(Self {
            tasks: [
                rel4::spawn(serve_udp(socket, stranger, log.clone())),
                rel4::spawn(serve_tcp(listener)),
            ],
            network,
            log,
            _stack: stack,
        })
    }

    fn resolver(&self) -> Resolver {
        Resolver::new(&self.network).timeout(PATIENCE).attempts(1)
    }
}

impl Drop for Setup {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

async fn serve_udp(socket: UdpSocket, stranger: UdpSocket, log: Log) -> Result<()> {
    let mut bytes = [0; 512];
    loop {
        let (length, client) = socket.recv_from_addr(&mut bytes).await?;
        let mut denial = Packet::parse(&bytes[..length]).expect("the query is valid");
        log.borrow_mut().push((denial.id(), client.port()));
        // Right in all but the port that it comes from.
        denial.set_flags(PacketFlag::RESPONSE);
        *denial.rcode_mut() = RCODE::NameError;
        let denial = denial.build_bytes_vec().expect("it is valid");
        stranger.send_to_addr(&denial, client).await?;
        for reply in replies(&bytes[..length], false) {
            socket.send_to_addr(&reply, client).await?;
        }
    }
}

async fn serve_tcp(listener: TcpListener) -> Result<()> {
    loop {
        let ((mut stream, _), mut length) = (listener.accept().await?, [0; 2]);
        stream
            .read_exact(&mut length)
            .await
            .expect("it has a length");
        let mut query = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut query).await.expect("it is whole");
        for reply in replies(&query, true) {
            stream
                .write_all(&(reply.len() as u16).to_be_bytes())
                .await?;
            stream.write_all(&reply).await?;
        }
    }
}

#[rel4::test]
async fn finds_addresses_through_aliases_and_says_why_it_cannot() -> Result<()> {
    let setup = Setup::start().await?;
    let (resolver, sockets) = (setup.resolver(), setup.network.status().await?.sockets);
    for host in [
        "host.test",
        "Host.Test.",
        "www.test",
        "elsewhere.test",
        "forged.test",
    ] {
        assert_eq!(resolver.lookup_ip(host).await, Ok(BOTH.into()), "{host}");
    }
    assert_eq!(resolver.lookup_ip("v4.test").await?, [V4]);
    for (host, error) in [
        ("missing.test", Error::NotFound),
        ("empty.test", Error::NoRecord),
        ("ping.test", Error::TooManyAliases),
        ("broken.test", Error::Server(2)),
        ("referral.test", Error::BadReply),
    ] {
        assert_eq!(resolver.lookup_ip(host).await, Err(error), "{host}");
    }
    let with_port = BOTH.map(|ip| SocketAddr::new(ip, 80));
    assert_eq!(
        dns::lookup_host(&setup.network, "host.test:80").await?,
        with_port
    );
    let over_v6 = setup.resolver().server((Ipv6Addr::LOCALHOST, 53));
    assert_eq!(over_v6.lookup_ip("host.test").await?, BOTH);

    // A counter would give one or two steps, and random numbers hardly any twice.
    let log = setup.log.take();
    let steps = |of: fn(&(u16, u16)) -> u16| {
        let steps = log
            .windows(2)
            .map(|pair| of(&pair[1]).wrapping_sub(of(&pair[0])));
        BTreeSet::from_iter(steps).len()
    };
    assert!(
        steps(|query| query.0).min(steps(|query| query.1)) > log.len() / 2,
        "{log:?}"
    );
    while setup.network.status().await?.sockets != sockets {
        sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

#[rel4::test]
async fn no_such_name_ends_a_lookup_at_once_unless_it_is_only_for_ipv6() -> Result<()> {
    let setup = Setup::start().await?;
    let resolver = setup.resolver().timeout(Duration::from_secs(3600));
    let missing = timeout(PATIENCE, resolver.lookup_ip("missing-and-mute.test")).await;
    assert_eq!(missing.expect("it does not wait"), Err(Error::NotFound));
    assert_eq!(resolver.lookup_ip("denied-for-v6.test").await?, [V4]);
    Ok(())
}

#[rel4::test]
async fn a_truncated_reply_is_asked_for_again_over_tcp() -> Result<()> {
    let setup = Setup::start().await?;
    let expected = Vec::from_iter((0..MANY).map(|last| Ipv4Addr::new(192, 0, 2, last)));
    assert_eq!(setup.resolver().lookup_ip("many.test").await?, expected);
    assert_eq!(
        setup.resolver().lookup_ip("cut.test").await,
        Err(Error::BadReply)
    );
    Ok(())
}

#[rel4::test]
async fn silent_and_closed_servers_are_passed_over_and_asked_again() -> Result<()> {
    let setup = Setup::start().await?;
    let silent = UdpSocket::bind(&setup.network, 5353).await?;
    let resolver = setup.resolver().timeout(SHORT).server((ADDRESS, 5353));
    let thrice = resolver.clone().attempts(3);
    assert_eq!(thrice.lookup_ip("host.test").await, Err(Error::TimedOut));
    // Three queries for each version.
    for _ in 0..6 {
        silent.recv(&mut []).await?;
    }
    assert_eq!(silent.try_recv(&mut []), Err(rel4_net::Error::WouldBlock));
    // It makes as many attempts as a slow machine needs.
    let resolver = resolver
        .server((ADDRESS, 5354))
        .server((ADDRESS, 53))
        .attempts(usize::MAX);
    assert_eq!(resolver.lookup_ip("v4.test").await?, [V4]);
    assert_eq!(resolver.lookup_ip("mute-for-v6.test").await?, [V4]);
    Ok(())
}

#[rel4::test]
async fn addresses_localhost_and_bad_names_need_no_server() -> Result<()> {
    let _stack = builder().start().await?;
    let network = Network::connect().await?;
    let lookup = async |text: &str| {
        let addresses = dns::lookup_host(&network, text).await?;
        Result::<_>::Ok(format!("{addresses:?}"))
    };
    assert_eq!(lookup("192.0.2.1:80").await?, "[192.0.2.1:80]");
    assert_eq!(lookup("[2001:db8::1]:80").await?, "[[2001:db8::1]:80]");
    for local in ["localhost:1", "app.LocalHost.:1"] {
        assert_eq!(lookup(local).await?, "[127.0.0.1:1, [::1]:1]");
    }
    assert_eq!(
        Resolver::new(&network).lookup_ip("2001:db8::1").await?,
        [V6]
    );
    let longest = "a.".repeat(126) + "a";
    assert_eq!(lookup(&format!("{longest}:1")).await, Err(Error::NoServers));
    let too_long = [longest + "a:1", "a".repeat(64) + ":1"];
    let bad = [
        "",
        ":1",
        ".:1",
        "a",
        "a:",
        "a:65536",
        "::1",
        "a..b:1",
        "a b:1",
        "bücher.test:1",
        "1.2.3:1",
    ];
    for text in bad.into_iter().chain(too_long.iter().map(String::as_str)) {
        assert!(
            matches!(lookup(text).await, Err(Error::InvalidName(_))),
            "{text}"
        );
    }
    Ok(())
}

#[rel4::test]
async fn the_trait_of_embedded_nal_looks_up_both_ways() -> Result<()> {
    let setup = Setup::start().await?;
    let by_name = async |host, kind| setup.network.get_host_by_name(host, kind).await;
    assert_eq!(by_name("host.test", AddrType::IPv4).await?, V4);
    assert_eq!(by_name("host.test", AddrType::IPv6).await?, V6);
    assert_eq!(by_name("host.test", AddrType::Either).await?, V4);
    assert_eq!(
        by_name("v4.test", AddrType::IPv6).await,
        Err(Error::NoRecord)
    );
    for address in BOTH {
        let (mut name, network) = ([0; 9], &setup.network);
        assert_eq!(network.get_host_by_address(address, &mut name).await?, 9);
        assert_eq!(&name, b"host.test");
        let refused = network.get_host_by_address(address, &mut name[1..]).await;
        assert_eq!(refused, Err(Error::BufferTooShort));
    }
    Ok(())
}

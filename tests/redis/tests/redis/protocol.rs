//! Replies, Redis's own tools, and publish and subscribe.

use std::collections::BTreeSet;
use std::io::{Seek, Write};

use rel4_disk_tests::succeed;

use crate::client::{Reply, random_bytes};
use crate::server::Server;

#[test]
fn replies_are_those_of_redis() {
    let server = Server::start(&[]);
    assert!(server.0.console.contains("there is no --disk"));
    let mut client = server.client();
    for line in include_str!("transcript.txt").lines().skip(1) {
        let (request, expected) = line.split_once(" => ").unwrap();
        let mut replies = client.ask(request).text();
        while expected.starts_with(&(replies.clone() + " *")) {
            replies = replies + " " + &client.receive().unwrap().text();
        }
        assert_eq!(replies.trim_end(), expected, "{request}");
    }
    assert_eq!(client.until_closed(), 0);

    for (bad, cause) in [
        ("*1\r\n:1", "expected '$', got ':'"),
        ("*-x", "invalid multibulk length"),
        ("get \"a", "unbalanced quotes in request"),
    ] {
        let mut client = server.client();
        client.expect(&format!("set a 1\r\n{bad}\r\ndel a"), "+OK");
        let error = format!("-ERR Protocol error: {cause}");
        assert_eq!(client.receive().unwrap().text(), error);
        assert_eq!(client.until_closed(), 0);
    }
    let mut browser = server.client();
    browser.send("POST / HTTP/1.1\r\n\r\ndel a\r\n").unwrap();
    assert_eq!(browser.until_closed(), 0);
    server.client().expect("get a", "$1 1");
    server.shut_down();
}

#[test]
fn redis_cli_and_redis_benchmark_work() {
    let server = Server::start(&[("scratch-disk", "true")]);
    let report = succeed(server.tool("redis-benchmark").args(["-n", "200", "--csv"]));
    let tests = Vec::from_iter(report.lines().skip(1).map(|line| line.split('"').nth(1)));
    // From version 7.2 on, it also runs XADD.
    let expected = 20 + usize::from(tests.contains(&Some("XADD")));
    assert!(
        tests.len() == expected && !tests.contains(&None),
        "{report}"
    );
    let cli = |arguments: &[&str]| succeed(server.tool("redis-cli").args(arguments));
    assert_eq!(cli(&["get", "counter:__rand_int__"]), "200\n");
    let sorted = |text: String| BTreeSet::from_iter(text.lines().map(String::from));
    let mut mset = vec!["mset".to_string()];
    mset.extend((0..60).map(|number| number.to_string()));
    succeed(server.tool("redis-cli").args(mset));
    assert_eq!(sorted(cli(&["--scan"])), sorted(cli(&["keys", "*"])));
    // This asks for `COMMAND DOCS`, as an interactive session does.
    assert!(cli(&["help", "strlen"]).contains("Counts the bytes of a string"));

    let (mut client, mut input) = (server.client(), tempfile::tempfile().unwrap());
    let flushes = client.info("aof_flushes");
    input.write_all(&b"incr piped\r\n".repeat(5000)).unwrap();
    input.rewind().unwrap();
    let report = succeed(server.tool("redis-cli").arg("--pipe").stdin(input));
    assert!(report.contains("errors: 0, replies: 5000"), "{report}");
    client.expect("get piped", "$4 5000");
    let flushes = client.info("aof_flushes") - flushes;
    assert!((1..500).contains(&flushes), "{flushes} flushes");

    // Each of its 50 clients has one write in flight.
    let flushes = client.info("aof_flushes");
    succeed(
        server
            .tool("redis-benchmark")
            .args(["-n", "1000", "-t", "set"]),
    );
    let flushes = client.info("aof_flushes") - flushes;
    assert!((20..1000).contains(&flushes), "{flushes} flushes");
    server.shut_down();
}

#[test]
fn messages_reach_subscribers_on_every_core() {
    let server = Server::start(&[("cores", "4")]);
    let (mut subscribers, mut cores) = (Vec::new(), BTreeSet::new());
    while cores.len() < 4 {
        assert!(subscribers.len() < 200, "only the cores {cores:?} serve");
        let mut client = server.client();
        cores.insert(client.ask("debug core").number());
        client.expect("subscribe news", "*3 $9 subscribe $4 news :1");
        subscribers.push(client);
    }
    let mut publisher = server.client();
    let messages = Vec::from_iter([0, 1, 100_000, 7].map(|length| random_bytes(1, length)));
    for message in &messages {
        let receivers = publisher.call(&[b"publish", b"news", message]).number();
        assert_eq!(receivers, subscribers.len() as u64);
    }
    for subscriber in &mut subscribers {
        for message in &messages {
            let items = [b"message", &b"news"[..], message].map(|item| Reply::Bulk(item.into()));
            assert!(subscriber.receive().unwrap() == Reply::Array(items.into()));
        }
    }
    subscribers[0].expect("unsubscribe", "*3 $11 unsubscribe $4 news :0");
    for subscriber in &mut subscribers[1..] {
        subscriber.expect("quit", "+OK");
        assert_eq!(subscriber.until_closed(), 0);
    }
    publisher.expect("publish news late", ":0");
    server.shut_down();
}

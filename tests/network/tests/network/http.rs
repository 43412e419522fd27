//! `examples/http-server`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::boot;
use crate::client::{expect_end, noise};

/// Returns the status and the body of the response.
fn request(mut stream: &TcpStream, target: &str, body: &[u8]) -> (u16, Vec<u8>) {
    let head = format!("Host: guest\r\nContent-Length: {}\r\n\r\n", body.len());
    let head = format!("{target} HTTP/1.1\r\n{head}");
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = (head.iter()).find_map(|line| line.strip_prefix("Content-Length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    (head[0].split(' ').nth(1).unwrap().parse().unwrap(), body)
}

#[test]
fn answers_requests_and_times_a_silent_client_out() {
    let guest = boot("http-server", &[("cores", "4")], &[]);
    let silent = guest.address.connect().unwrap();
    let stream = guest.address.connect().unwrap();
    let get = |path| request(&stream, &format!("GET {path}"), &[]);
    assert_eq!(get("/"), (200, b"Hello from rel4\n".into()));
    assert_eq!(get("/add/40/-2"), (200, b"38\n".into()));
    assert_eq!(get("/missing").0, 404);
    let body = noise(1, 20_000);
    assert_eq!(request(&stream, "POST /echo", &body), (200, body));
    expect_end(&silent);
}

//! A small client of Redis's protocol.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    /// A status, an error, an integer or a nil, with its first character.
    Line(String),
    Bulk(Vec<u8>),
    Array(Vec<Reply>),
}

impl Reply {
    /// Its lines, with spaces between them.
    pub fn text(&self) -> String {
        match self {
            Self::Line(line) => line.clone(),
            Self::Bulk(bytes) => format!("${} {}", bytes.len(), String::from_utf8_lossy(bytes)),
            Self::Array(items) => (items.iter()).fold(format!("*{}", items.len()), |text, item| {
                text + " " + &item.text()
            }),
        }
    }

    /// An integer, or a string that holds one. A nil is 0.
    pub fn number(&self) -> u64 {
        match self.text().as_str() {
            "$-1" => 0,
            text => (text.rsplit([':', ' ']).next().unwrap().parse())
                .unwrap_or_else(|_| panic!("no number: {text}")),
        }
    }
}

pub fn encode(arguments: &[&[u8]]) -> Vec<u8> {
    let mut request = format!("*{}\r\n", arguments.len()).into_bytes();
    for argument in arguments {
        request.extend(format!("${}\r\n", argument.len()).bytes());
        request.extend_from_slice(argument);
        request.extend(b"\r\n");
    }
    request
}

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn new(socket: TcpStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub fn receive(&mut self) -> io::Result<Reply> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let line = line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?;
        Ok(match (&line[..1], line[1..].parse::<usize>()) {
            ("$", Ok(length)) => {
                let mut bytes = vec![0; length + 2];
                self.0.read_exact(&mut bytes)?;
                assert_eq!(bytes.split_off(length), b"\r\n");
                Reply::Bulk(bytes)
            }
            ("*", Ok(count)) => Reply::Array(
                (0..count)
                    .map(|_| self.receive())
                    .collect::<Result<_, _>>()?,
            ),
            _ => Reply::Line(line.into()),
        })
    }

    pub fn call(&mut self, arguments: &[&[u8]]) -> Reply {
        self.send(encode(arguments)).unwrap();
        self.receive().unwrap()
    }

    /// Sends an inline request.
    pub fn ask(&mut self, request: &str) -> Reply {
        self.send(format!("{request}\r\n")).unwrap();
        self.receive().unwrap()
    }

    #[track_caller]
    pub fn expect(&mut self, request: &str, reply: &str) {
        assert_eq!(self.ask(request).text(), reply, "{request}");
    }

    /// Returns the reply's text.
    pub fn set(&mut self, key: &str, value: &[u8]) -> String {
        self.call(&[b"set", key.as_bytes(), value]).text()
    }

    #[track_caller]
    pub fn expect_value(&mut self, key: &str, value: &[u8]) {
        let reply = self.ask(&format!("get {key}"));
        assert!(
            matches!(reply, Reply::Bulk(bytes) if bytes == value),
            "{key}"
        );
    }

    /// A number that `INFO` gives.
    pub fn info(&mut self, name: &str) -> u64 {
        let text = self.ask("info").text();
        let mut fields = text.lines().filter_map(|line| line.split_once(':'));
        fields
            .find(|field| field.0 == name)
            .unwrap()
            .1
            .parse()
            .unwrap()
    }

    /// Reads until the server ends the connection, and returns how many bytes came first.
    pub fn until_closed(&mut self) -> usize {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        bytes.len()
    }
}

pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

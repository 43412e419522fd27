//! From a connection's bytes, in pieces of any size, to [requests](super::request).
//!
//! Each byte is looked at once. Memory is taken as bytes arrive, and not when a length is announced.

use super::request::push_number;
use super::{inline, integer};
use crate::{Error, Result};
use alloc::format;
use alloc::vec::Vec;
use core::mem::take;

/// The most bytes of one argument.
pub const MAX_VALUE: usize = 16 << 20;
/// The most bytes of a request: two such values, and some keys.
pub const MAX_REQUEST: usize = 2 * MAX_VALUE + (1 << 20);
const MAX_ARGUMENTS: i64 = 1 << 20;
const MAX_LINE: usize = 64 << 10;
/// Enough for most requests.
const FIRST_CAPACITY: usize = 128;

/// What comes next.
#[derive(Clone, Copy, Default)]
enum State {
    /// A line with the number of arguments, or an inline request.
    #[default]
    Request,
    /// A line with an argument's length.
    Length,
    /// This many bytes of an argument.
    Argument(usize),
    /// The line break after an argument.
    End,
}

/// The state of one connection's input.
#[derive(Default)]
pub struct Parser {
    state: State,
    /// The arguments that have not ended.
    arguments: usize,
    /// The start of a line whose end has not arrived.
    line: Vec<u8>,
    request: Vec<u8>,
}

impl Parser {
    /// Takes bytes off `input`, until a request is complete or they run out. After an error, the
    /// rest of the input has no meaning.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<Vec<u8>>> {
        while !input.is_empty() {
            if let State::Argument(missing) = self.state {
                let (bytes, rest) = input.split_at(missing.min(input.len()));
                self.append(bytes, missing)?;
                *input = rest;
            } else if let Some(end) = input.iter().position(|&byte| byte == b'\n') {
                self.end_line(&input[..end])?;
                *input = &input[end + 1..];
            } else {
                self.extend_line(take(input))?;
            }
            if matches!(self.state, State::Request) && !self.request.is_empty() {
                return Ok(Some(take(&mut self.request)));
            }
        }
        Ok(None)
    }

    /// The memory that the incomplete request takes.
    pub fn memory(&self) -> usize {
        self.request.capacity() + self.line.capacity()
    }

    fn append(&mut self, bytes: &[u8], missing: usize) -> Result<()> {
        let request = &mut self.request;
        if missing > MAX_LINE && request.capacity() - request.len() < bytes.len() {
            // Doubling, but not far past the end of a large value.
            let more = request.len().clamp(bytes.len(), missing + FIRST_CAPACITY);
            request.try_reserve_exact(more)?;
        }
        request.try_reserve(bytes.len())?;
        request.extend_from_slice(bytes);
        self.expect_bytes(missing - bytes.len());
        Ok(())
    }

    fn expect_bytes(&mut self, count: usize) {
        self.state = match count {
            0 => State::End,
            _ => State::Argument(count),
        };
    }

    fn extend_line(&mut self, bytes: &[u8]) -> Result<()> {
        self.line.extend_from_slice(bytes);
        match (self.state, &self.line[..]) {
            (State::End, [] | [b'\r']) => Ok(()),
            (State::End, _) => refuse(NO_LINE_BREAK),
            (_, line) if line.len() <= MAX_LINE => Ok(()),
            (State::Request, [b'*', ..]) => refuse("too big mbulk count string"),
            (State::Request, _) => refuse("too big inline request"),
            _ => refuse("too big bulk count string"),
        }
    }

    fn end_line(&mut self, end: &[u8]) -> Result<()> {
        if self.line.is_empty() && end.len() <= MAX_LINE {
            return self.parse_line(end);
        }
        self.extend_line(end)?;
        let line = take(&mut self.line);
        self.parse_line(&line)
    }

    fn parse_line(&mut self, line: &[u8]) -> Result<()> {
        match (self.state, line.strip_suffix(b"\r").unwrap_or(line)) {
            (State::Request, [b'*', count @ ..]) => self.begin_request(count),
            (State::Request, words) => self.parse_inline(words),
            (State::Length, [b'$', length @ ..]) => self.begin_argument(length),
            (State::Length, other) => {
                let found = other.first().map_or(' ', |&byte| byte.into());
                refuse(&format!("expected '$', got '{found}'"))
            }
            (_, []) => {
                self.arguments -= 1;
                self.state = match self.arguments {
                    0 => State::Request,
                    _ => State::Length,
                };
                Ok(())
            }
            _ => refuse(NO_LINE_BREAK),
        }
    }

    fn begin_request(&mut self, count: &[u8]) -> Result<()> {
        match integer(count) {
            Some(..=0) => {}
            Some(count @ ..=MAX_ARGUMENTS) => {
                (self.state, self.arguments) = (State::Length, count as usize);
                self.request.reserve(FIRST_CAPACITY);
                push_number(&mut self.request, self.arguments);
            }
            _ => return refuse("invalid multibulk length"),
        }
        Ok(())
    }

    fn begin_argument(&mut self, length: &[u8]) -> Result<()> {
        let Some(length) = integer(length).and_then(|length| usize::try_from(length).ok()) else {
            return refuse("invalid bulk length");
        };
        if length > MAX_VALUE {
            return refuse("invalid bulk length: a value has at most 16 MiB");
        }
        if self.request.len() + size_of::<u32>() + length > MAX_REQUEST {
            return refuse("invalid bulk length: a request has at most 33 MiB");
        }
        self.request.try_reserve(size_of::<u32>())?;
        push_number(&mut self.request, length);
        self.expect_bytes(length);
        Ok(())
    }

    fn parse_inline(&mut self, line: &[u8]) -> Result<()> {
        let Some(words) = inline::split(line) else {
            return refuse("unbalanced quotes in request");
        };
        if !words.is_empty() {
            push_number(&mut self.request, words.len());
        }
        for word in words {
            push_number(&mut self.request, word.len());
            self.request.extend(word);
        }
        Ok(())
    }
}

const NO_LINE_BREAK: &str = "expected CRLF after a bulk string";

fn refuse(reason: &str) -> Result<()> {
    Err(Error::Protocol(reason.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::request;
    use alloc::vec;

    /// The arguments of each request in `input`, which arrives in pieces of this size.
    fn parse(input: &[u8], piece: usize) -> Result<Vec<Vec<Vec<u8>>>> {
        let (mut parser, mut requests) = (Parser::default(), Vec::new());
        for mut piece in input.chunks(piece) {
            while let Some(request) = parser.next(&mut piece)? {
                let arguments = request::take(&mut &request[..])?;
                requests.push(arguments.into_iter().map(Vec::from).collect());
            }
        }
        Ok(requests)
    }

    #[test]
    fn requests_are_the_same_in_pieces_of_any_size() {
        let input = b"*3\r\n$3\r\nSET\r\n$0\r\n\r\n$4\r\n\r\n\0*\r\n\r\n*0\r\n*-1\r\nPING\r\n \
            a \"b \\x41\\n\\\"\"  'c\\'\\n' \"\"\n*1\r\n$4\r\nQU";
        let expected: [&[&[u8]]; 3] = [
            &[b"SET", b"", b"\r\n\0*"],
            &[b"PING"],
            &[b"a", b"b A\n\"", b"c'\\n", b""],
        ];
        for piece in 1..=input.len() {
            assert_eq!(parse(input, piece).unwrap(), expected);
        }
    }

    #[test]
    fn bad_input_is_refused_with_its_cause() {
        let long = |start: &str| format!("{start}{}", "1".repeat(MAX_LINE + 1));
        for (input, cause) in [
            ("*x\r\n", "invalid multibulk length"),
            ("*1048577\r\n", "invalid multibulk length"),
            ("*1\r\n+OK\r\n", "expected '$', got '+'"),
            ("*1\r\n$-1\r\n", "invalid bulk length"),
            ("*1\r\n$99999999999999999999\r\n", "invalid bulk length"),
            ("*1\r\n$1\r\nab", NO_LINE_BREAK),
            ("GET \"a\r\n", "unbalanced quotes in request"),
            ("GET 'a'b\r\n", "unbalanced quotes in request"),
            (&long(""), "too big inline request"),
            (&long("*"), "too big mbulk count string"),
            (&long("*1\r\n$"), "too big bulk count string"),
            (
                "*1\r\n$16777217\r\n",
                "invalid bulk length: a value has at most 16 MiB",
            ),
        ] {
            for piece in [1, input.len()] {
                let error = Error::Protocol(cause.into());
                assert_eq!(parse(input.as_bytes(), piece), Err(error));
            }
        }
    }

    #[test]
    fn memory_follows_what_has_arrived() {
        let mut parser = Parser::default();
        let mut feed = |mut input: &[u8]| parser.next(&mut input).map(|_| parser.memory());
        assert!(feed(b"*3\r\n$16777216\r\n").unwrap() <= FIRST_CAPACITY);
        let piece = vec![0; 4096];
        for arrived in (1..=MAX_VALUE / 4096).map(|count| count * 4096) {
            let most = (2 * arrived).min(MAX_VALUE) + 2 * FIRST_CAPACITY;
            assert!(feed(&piece).unwrap() <= most);
        }
        feed(b"\r\n$16777216\r\n").unwrap();
        feed(&vec![0; MAX_VALUE]).unwrap();
        let cause = "invalid bulk length: a request has at most 33 MiB";
        assert_eq!(
            feed(b"\r\n$1048576\r\n"),
            Err(Error::Protocol(cause.into()))
        );
    }

    #[test]
    fn random_input_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts = ["*", "$", "1", "2", "0", "-", "\r\n", "\n", "\"", "\\x", " "];
        for _ in 0..5000 {
            let input = (0..12).flat_map(|_| random.choice(parts).unwrap().bytes());
            let input = Vec::from_iter(input);
            assert_eq!(parse(&input, 1).ok(), parse(&input, input.len()).ok());
        }
    }
}

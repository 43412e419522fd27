//! Enough HTTP/1.1 for `GET /` and `POST /echo`.

use crate::error::{Error, Result};
use crate::tls::TlsStream;
use alloc::format;
use alloc::vec::Vec;
use httparse::{EMPTY_HEADER, Status};
use rel4::sync::Semaphore;

const MOST_HEAD: usize = 16 << 10;
const MOST_BODY: usize = 16 << 20;

/// So that bodies cannot fill the heap, which other allocations would not survive.
static LONG_BODIES: Semaphore = Semaphore::new(8);

/// A status line's code and text.
type Refusal = &'static str;

enum Route {
    Greeting,
    Echo,
    Unknown,
}

struct Head {
    bytes: usize,
    route: Route,
    body_bytes: usize,
    wants_no_body: bool,
    awaits_continue: bool,
    is_last: bool,
}

/// Answers requests until the client has no more, or has sent a bad one.
pub async fn serve(stream: &mut TlsStream) -> Result<()> {
    loop {
        let head = match parse(&stream.received) {
            Ok(Some(head)) => head,
            Ok(None) if stream.receive().await? => continue,
            Ok(None) => return Ok(()),
            Err(status) => return send_head(stream, status, 0, true).await,
        };
        stream.received.drain(..head.bytes);
        let mut body = Vec::new();
        let permit = (head.body_bytes > MOST_HEAD).then(|| LONG_BODIES.try_acquire());
        if matches!(permit, Some(None)) || body.try_reserve_exact(head.body_bytes).is_err() {
            return send_head(stream, "503 Service Unavailable", 0, true).await;
        }
        if head.awaits_continue {
            stream.send(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
        }
        while body.len() < head.body_bytes {
            if stream.received.is_empty() && !stream.receive().await? {
                return Err(Error::Closed);
            }
            let length = stream.received.len().min(head.body_bytes - body.len());
            body.extend(stream.received.drain(..length));
        }
        let (status, body): (_, &[u8]) = match head.route {
            Route::Greeting => ("200 OK", b"Hello from rel4\n"),
            Route::Echo => ("200 OK", &body),
            Route::Unknown => ("404 Not Found", b""),
        };
        send_head(stream, status, body.len(), head.is_last).await?;
        if !head.wants_no_body {
            stream.send(body).await?;
        }
        if head.is_last {
            return Ok(());
        }
    }
}

/// `None` until the head is whole.
fn parse(bytes: &[u8]) -> core::result::Result<Option<Head>, Refusal> {
    const BAD: Refusal = "400 Bad Request";
    let mut headers = [EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    let bytes = match request.parse(bytes).or(Err(BAD))? {
        Status::Complete(length) => length,
        Status::Partial if bytes.len() < MOST_HEAD => return Ok(None),
        Status::Partial => return Err("431 Request Header Fields Too Large"),
    };
    let header = |name| {
        let mut headers = request.headers.iter();
        Some(
            headers
                .find(|own| own.name.eq_ignore_ascii_case(name))?
                .value,
        )
    };
    let says = |name, value: &[u8]| header(name).is_some_and(|own| own.eq_ignore_ascii_case(value));
    if header("Transfer-Encoding").is_some() {
        return Err("411 Length Required");
    }
    let length = str::from_utf8(header("Content-Length").unwrap_or(b"0")).or(Err(BAD))?;
    let body_bytes = length.parse().or(Err(BAD))?;
    if body_bytes > MOST_BODY {
        return Err("413 Content Too Large");
    }
    Ok(Some(Head {
        bytes,
        route: match (request.method, request.path) {
            (Some("GET" | "HEAD"), Some("/")) => Route::Greeting,
            (Some("POST"), Some("/echo")) => Route::Echo,
            _ => Route::Unknown,
        },
        body_bytes,
        wants_no_body: request.method == Some("HEAD"),
        awaits_continue: says("Expect", b"100-continue"),
        is_last: request.version == Some(0) || says("Connection", b"close"),
    }))
}

async fn send_head(
    stream: &mut TlsStream,
    status: &str,
    length: usize,
    is_last: bool,
) -> Result<()> {
    let close = if is_last { "Connection: close\r\n" } else { "" };
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n{close}\r\n");
    stream.send(head.as_bytes()).await
}

//! A web server: `./x run http-server --port 8080`, then `curl http://127.0.0.1:8080/add/2/3`.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

mod glue;

use alloc::format;
use alloc::rc::Rc;
use alloc::vec::Vec;
use glue::{Connection, Timer};
use picoserve::routing::{PathRouter, get, parse_path_segment, post};
use picoserve::time::Duration;
use picoserve::{Config, Router, Server, Timeouts};
use rel4::{Env, println};
use rel4_net::{Network, Result, TcpListener, stack};
use rel4_sys::tool::bundle::GUEST_PORT;

const PATIENCE: Duration = Duration::from_secs(5);
static CONFIG: Config = Config::new(Timeouts {
    start_read_request: PATIENCE,
    persistent_start_read_request: PATIENCE,
    read_request: PATIENCE,
    write: PATIENCE,
})
.keep_connection_alive();

fn routes() -> Router<impl PathRouter> {
    let terms = ("/add", parse_path_segment(), parse_path_segment());
    let add = async |(a, b): (i32, i32)| format!("{}\n", i64::from(a) + i64::from(b));
    Router::new()
        .route("/", get(async || "Hello from rel4\n"))
        .route(terms, get(add))
        .route("/echo", post(async |body: Vec<u8>| body))
}

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let stack = stack::Builder::new("net-stack").core(env.cores() - 1);
    let _stack = stack.start().await?;
    let listener = TcpListener::bind(&Network::connect().await?, GUEST_PORT).await?;
    println!("listening on the guest's port {GUEST_PORT}");
    let routes = Rc::new(routes());
    loop {
        let ((stream, peer), routes) = (listener.accept().await?, routes.clone());
        rel4::spawn(async move {
            let mut buffer = [0; 2048];
            let server = Server::custom(&routes, Timer, &CONFIG, &mut buffer);
            if let Err(error) = server.serve(Connection(stream)).await {
                println!("{peer}: {error}");
            }
        });
    }
}

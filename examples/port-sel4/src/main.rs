//! Runs a client and a server at each stage of their port, checks the answers, and prints the
//! throughput. `docs/porting.md` walks through the stages.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::pin::pin;
use futures_util::future::{Either, select};
use port_sel4::{CONTROL, SERVER};
use rel4::cap::{Endpoint, Rights};
use rel4::sel4::{Message, Request, Server};
use rel4::time::{Duration, Instant};
use rel4::{Env, Result, println, thread};

const WARM_UP_CALLS: usize = 256;
const CALLS: usize = 4096;

/// A stage, what its client and server are, and the calls in flight.
const ROWS: [(usize, &str, usize); 6] = [
    (1, "seL4_Call -> seL4_ReplyRecv", 1),
    (2, "seL4_Call -> async server", 1),
    (3, "async -> async", 1),
    (3, "async -> async", 64),
    (4, "async C -> async", 1),
    (4, "async C -> async", 64),
];

/// A time, and a number of kernel entries.
type Cost = (Duration, u64);

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    println!("{:?} backend, {CALLS} calls a row", thread::backend());
    println!("stage  client -> server             cores  in flight    calls/s  entries/call");
    for cores in 1..=env.cores().min(2) {
        for (stage, ends, in_flight) in ROWS {
            // The C library needs the syscall buffer, which stock seL4 lacks.
            if stage == 4 && !env.has_extensions() {
                continue;
            }
            let (time, entries) = run(env, stage, cores - 1, in_flight).await?;
            let rate = CALLS as f64 / time.as_secs_f64();
            let entries = entries as f64 / CALLS as f64;
            println!("{stage:5}  {ends:27}  {cores:5}  {in_flight:9}  {rate:9.0}  {entries:12.2}");
        }
    }
    Ok(())
}

/// Starts the two processes of a stage, and measures them.
async fn run(env: Env, stage: usize, core: usize, in_flight: usize) -> Result<Cost> {
    let endpoint = env.allocate::<Endpoint>().await?;
    let control = env.allocate::<Endpoint>().await?;
    let call = Rights::WRITE | Rights::GRANT_REPLY;

    let server = env.spawn_process("gcd").arg("server").arg(stage).core(core);
    let (server, client) = if stage < 3 {
        let client = env.spawn_process("gcd-c-client");
        (
            server.grant(SERVER, *endpoint, Rights::READ),
            client.grant(SERVER, *endpoint, call),
        )
    } else {
        let client = match stage {
            3 => env.spawn_process("gcd").arg("client"),
            _ => env.spawn_process("gcd-c-async-client"),
        };
        (server.serves(SERVER), client.uses(SERVER))
    };
    let mut server = server.start().await?;
    let mut client = client.grant(CONTROL, *control, call).start().await?;

    let (cost, _last_call) = {
        let (server_ends, client_ends) = (pin!(server.wait()), pin!(client.wait()));
        let either_ends = select(server_ends, client_ends);
        match select(pin!(measure(*control, in_flight)), either_ends).await {
            Either::Left((measured, _)) => measured?,
            Either::Right((ended, _)) => panic!("a child ended: {}", ended.factor_first().0),
        }
    };
    client.kill().await;
    server.kill().await;
    Ok(cost)
}

/// What the client's second round takes, and the call in which it waits for a third.
async fn measure(control: Endpoint, in_flight: usize) -> Result<(Cost, Request)> {
    let mut control = Server::new(control).await?;
    let mut message = Message::new();
    let mut request = control.recv(&mut message).await?;
    let mut cost = Default::default();
    for calls in [WARM_UP_CALLS, CALLS] {
        let (entries, start) = (rel4::stats().kernel_entries, Instant::now());
        request.reply(&Message::from_words(&[calls, in_flight])?);
        request = control.recv(&mut message).await?;
        cost = (start.elapsed(), rel4::stats().kernel_entries - entries);
        assert_eq!(message.words(), [calls], "some answers were wrong");
    }
    Ok((cost, request))
}

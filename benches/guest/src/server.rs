//! The server of the IPC benchmark: it adds one to each word.

use crate::counters::{CountersServer, Table};
use rel4::cap::Endpoint;
use rel4::ipc::{Message, Server};
use rel4::time::{Duration, Instant};
use rel4::{Env, Result, sel4};
use rel4_bench_plan::{Case, Operation, Way};

/// The name of the async server, and of the sync one's endpoint.
pub const NAME: &str = "increment";
/// Asks the async server for its counts of doorbells and allocations.
pub const COUNTS_LABEL: u32 = 1;

pub async fn serve(case: Case) -> Result<()> {
    let work_micros = match case.operation {
        Operation::Call { work_micros, .. } => work_micros,
        _ => 0,
    };
    let endpoint = Env::get().granted::<Endpoint>(NAME)?;
    if case.way == Way::Sync || case.operation == Operation::EndpointClient {
        return crate::on_plain_thread(move || {
            let mut message = sel4::Message::new();
            endpoint.recv_blocking(&mut message);
            loop {
                increment(message.words_mut(), work_micros);
                endpoint.reply_recv_blocking(&mut message);
            }
        })
        .await;
    }
    assert_eq!(rel4::thread::backend(), crate::backend(case));
    match case.operation {
        Operation::EndpointServer => rel4::spawn(serve_endpoint(endpoint)).await?,
        Operation::Service => {
            match rel4::spawn(CountersServer::serve(NAME, Table::default())).await?? {}
        }
        _ => rel4::spawn(serve_async(work_micros)).await?,
    }
}

async fn serve_endpoint(endpoint: Endpoint) -> Result<()> {
    let mut server = sel4::Server::new(endpoint).await?;
    let mut message = sel4::Message::new();
    loop {
        let request = server.recv(&mut message).await?;
        increment(message.words_mut(), 0);
        request.reply(&message);
    }
}

async fn serve_async(work_micros: u64) -> Result<()> {
    let server = Server::listen(NAME)?;
    let mut message = Message::new();
    loop {
        let request = server.recv(&mut message).await;
        if message.label == COUNTS_LABEL {
            let stats = rel4::stats();
            message.set_words(&[stats.doorbells as usize, stats.allocations as usize])?;
        } else {
            increment(message.words_mut(), work_micros);
        }
        request.reply(&mut message)?;
    }
}

#[inline]
fn increment(words: &mut [usize], work_micros: u64) {
    words.iter_mut().for_each(|word| *word += 1);
    if work_micros != 0 {
        work(work_micros);
    }
}

/// Apart, so that the cases without work do not set up its constants.
#[inline(never)]
fn work(micros: u64) {
    let done = Instant::now() + Duration::from_micros(micros);
    while Instant::now() < done {}
}

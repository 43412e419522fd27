//! The client of the IPC benchmark. With several cores, its server is on another one.

use crate::counters::CountersClient;
use crate::meter::Meter;
use crate::server::{COUNTS_LABEL, NAME};
use alloc::rc::Rc;
use core::cell::Cell;
use rel4::cap::{Endpoint, Rights};
use rel4::ipc::{Client, Message};
use rel4::time::{Duration, Instant};
use rel4::{Env, Result, sel4, task};
use rel4_bench_plan::{Case, Operation, PACE_MICROS, Sample, Way};

/// `text` is the case as the server takes it.
pub async fn measure(case: Case, text: &str) -> Result<Sample> {
    let env = Env::get();
    let endpoint = env.allocate::<Endpoint>().await?;
    let mut server = (env.spawn_process(env.name()).arg("serve").arg(text))
        .core(1 % env.cores())
        .backend(crate::backend(case))
        .serves(NAME)
        .grant(NAME, *endpoint, Rights::all())
        .start()
        .await?;
    let sample = match case.operation {
        Operation::Call {
            words: 1,
            work_micros: 0,
        } => call::<1, false>(case, *endpoint).await,
        Operation::Call {
            words: 10,
            work_micros: 0,
        } => call::<10, false>(case, *endpoint).await,
        Operation::Call { words: 1, .. } => call::<1, true>(case, *endpoint).await,
        Operation::Service => crate::on_runtime(case, move || call_service(case)).await,
        Operation::EndpointServer => call_blocking::<1>(case, *endpoint).await,
        Operation::EndpointClient => {
            let endpoint = *endpoint;
            crate::on_runtime(case, move || call_endpoint(case, endpoint)).await
        }
        operation => panic!("there is no benchmark for {operation:?}"),
    };
    server.kill().await;
    sample
}

async fn call<const WORDS: usize, const PACED: bool>(
    case: Case,
    endpoint: Endpoint,
) -> Result<Sample> {
    if case.way != Way::Sync {
        return crate::on_runtime(case, move || call_async::<WORDS, PACED>(case)).await;
    }
    call_blocking::<WORDS>(case, endpoint).await
}

async fn call_blocking<const WORDS: usize>(case: Case, endpoint: Endpoint) -> Result<Sample> {
    crate::on_plain_thread(move || {
        let (mut message, mut number) = (sel4::Message::new(), 0);
        // Waits for the server to start.
        endpoint.call_blocking(&mut message);
        Meter::new(case).repeat(|| {
            message.set_words(&request::<WORDS>(&mut number))?;
            endpoint.call_blocking(&mut message);
            check::<WORDS>(message.words(), number);
            Ok(())
        })
    })
    .await
}

async fn call_endpoint(case: Case, endpoint: Endpoint) -> Result<Sample> {
    // Waits for the server to start.
    endpoint.call(&mut sel4::Message::new()).await?;
    Meter::run_tasks(case, |index, meter| async move {
        let (mut message, mut number) = (sel4::Message::new(), index << 32);
        while meter.is_running() {
            message.set_words(&request::<1>(&mut number))?;
            endpoint.call(&mut message).await?;
            check::<1>(message.words(), number);
            meter.count();
        }
        Ok(())
    })
    .await
}

async fn call_service(case: Case) -> Result<Sample> {
    let client = CountersClient::connect(NAME).await?;
    // Waits for the server to take the channel in.
    client.clear().await?;
    Meter::run_tasks(case, |index, meter| {
        let (client, mut number) = (client.clone(), index as u64);
        async move {
            while meter.is_running() {
                // A longer number takes longer to encode, so it keeps to 2 bytes however long the run is.
                number = 0x1000 | (number + 1) & 0xfff;
                assert!(
                    client.increment(number).await? == number + 1,
                    "a wrong reply"
                );
                meter.count();
            }
            Ok(())
        }
    })
    .await
}

struct Shared {
    client: Client,
    /// When the next paced call is due.
    due: Cell<Instant>,
    /// The server's doorbells and allocations: since its start, and then within the window.
    server_counts: Cell<[usize; 2]>,
}

async fn call_async<const WORDS: usize, const PACED: bool>(case: Case) -> Result<Sample> {
    let shared = Rc::new(Shared {
        client: Client::connect(NAME).await?,
        due: Cell::new(Instant::now()),
        server_counts: Cell::default(),
    });
    // Waits for the server to take the channel in.
    shared.client.call(&mut Message::new()).await?;
    if PACED {
        // The client has other work, and so never needs a doorbell itself.
        task::spawn(async {
            loop {
                task::yield_now().await;
            }
        });
    }
    let sample = Meter::run_tasks(case, |index, meter| {
        let (shared, mut number) = (shared.clone(), index << 32);
        async move {
            let mut message = Message::new();
            while meter.is_running() {
                message.set_words(&request::<WORDS>(&mut number))?;
                shared.client.call(&mut message).await?;
                check::<WORDS>(message.words(), number);
                let is_edge = meter.count();
                if is_edge || PACED {
                    shared.between_calls::<PACED>(is_edge, &mut message).await?;
                }
            }
            Ok(())
        }
    })
    .await?;
    let [doorbells, allocations] = shared.server_counts.get();
    Ok(Sample {
        doorbells: sample.doorbells + doorbells as u64,
        allocations: sample.allocations + allocations as u64,
        ..sample
    })
}

impl Shared {
    /// The server's counts are read at both edges of the window.
    async fn between_calls<const PACED: bool>(
        &self,
        is_edge: bool,
        message: &mut Message,
    ) -> Result<()> {
        if is_edge {
            self.read_server_counts(message).await?;
        }
        if PACED {
            self.wait_for_turn().await;
        }
        Ok(())
    }

    async fn wait_for_turn(&self) {
        let due = self.due.get().max(Instant::now());
        self.due.set(due + Duration::from_micros(PACE_MICROS));
        while Instant::now() < due {
            task::yield_now().await;
        }
    }

    async fn read_server_counts(&self, message: &mut Message) -> Result<()> {
        message.label = COUNTS_LABEL;
        self.client.call(message).await?;
        message.label = 0;
        self.server_counts
            .update(|before| core::array::from_fn(|index| message.words()[index] - before[index]));
        Ok(())
    }
}

/// The words of a caller's next request, unlike those of any other.
#[inline]
fn request<const WORDS: usize>(number: &mut usize) -> [usize; WORDS] {
    *number += WORDS;
    core::array::from_fn(|index| *number + index)
}

#[inline]
fn check<const WORDS: usize>(reply: &[usize], number: usize) {
    let is_right = |index: usize| reply[index] == number + index + 1;
    assert!(
        reply.len() == WORDS && (0..WORDS).all(is_right),
        "a wrong reply"
    );
}

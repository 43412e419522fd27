//! A child process that misbehaves, beside a client and a server that must not notice.
//!
//! The child has its memory, an ASID pool, shared memory to read, permission to call the servers and
//! to have a few children, and nothing else.

mod broker;
mod channel;
mod handles;
mod operations;
pub mod parent;
mod registers;
mod service;
mod syscalls;

use super::actor::Actor;
use super::feed::{self, FeedClient};
use super::sandbox::{FAULTS, Pool, Sandbox};
use super::tally::Tally;
use super::{Counts, Place, Trial, any_core, check_kernel, echo, ends, streams};
use alloc::vec::Vec;
use fastrand::Rng;
use futures_util::FutureExt;
use rel4::cap::Rights;
use rel4::ipc::{Client, Message, SharedMapping, SharedMemory, Transfer};
use rel4::process::ExitStatus;
use rel4::time::{self, Duration};
use rel4::{Env, Error, Result};
use rel4_sys::fault::FaultLabel;
use rel4_sys::message::MessageInfo;
use rel4_sys::syscall::Syscall;

/// Below its neighbours, and its actors lower still, so that none of them needs a tick to run.
const PRIORITY: u8 = 100;
const ACTOR_PRIORITY: u8 = PRIORITY - 2;
/// Says that the child has done all its steps. A stray request to exit would hardly have it.
const FINISHED: u8 = 73;
const POOL: &str = "ASID pool";

/// What the child does.
#[derive(Clone, Copy, Debug)]
pub enum Misdeed {
    /// Makes random syscalls on several cores, and rewrites their syscall buffers from another.
    Syscalls,
    /// Writes random values to the CSRs, from VS-mode if it can.
    Registers,
    /// Rewrites its channel to the server while both ends use it.
    Scribbles,
    /// Rings the server on every vector without pause.
    Doorbells,
    /// Sends the broker random messages.
    Broker,
    /// Sends the broker random requests about children, and destroys what those are made of.
    Parent,
    /// Sends the broker requests about handles and transfers, most of them nearly valid.
    Handles,
    /// Rewrites the cancellation words and the transfer tickets of its channel to a service.
    Cancellations,
}

impl Misdeed {
    /// Every one.
    pub const ALL: [Self; 8] = [
        Self::Syscalls,
        Self::Registers,
        Self::Scribbles,
        Self::Doorbells,
        Self::Broker,
        Self::Parent,
        Self::Handles,
        Self::Cancellations,
    ];

    /// What its steps are counted as.
    pub fn steps(self) -> &'static str {
        match self {
            Self::Syscalls => "random syscalls",
            Self::Registers => "CSR writes",
            Self::Scribbles => "scribbles",
            Self::Doorbells => "stray doorbells",
            Self::Broker => "broker messages",
            Self::Parent => "requests about children",
            Self::Handles => "requests about handles",
            Self::Cancellations => "steps with forged cancellations",
        }
    }
}

/// What a neighbour holds while the child runs. The broker numbers it just before the child's own.
struct NeighbourHandles {
    memory: SharedMemory,
    mapping: SharedMapping,
    transfer: Transfer,
}

impl NeighbourHandles {
    const CONTENT: [u8; 4] = *b"mine";

    async fn new(client: &Client) -> Result<Self> {
        let memory = SharedMemory::new(Self::CONTENT.len()).await?;
        let (mapping, transfer) = (memory.map().await?, client.share(&memory).await?);
        mapping.write(0, &Self::CONTENT)?;
        Ok(Self {
            memory,
            mapping,
            transfer,
        })
    }

    /// The server takes the transfer, and sends the memory back.
    async fn check(self, client: &Client) -> Result<()> {
        let mut message = Message::new();
        message.transfer = Some(self.transfer);
        client.call(&mut message).await?;
        let returned = message.transfer.expect("it came back").accept().await?;
        for mapping in [
            self.mapping,
            self.memory.map().await?,
            returned.map().await?,
        ] {
            let mut content = [0; Self::CONTENT.len()];
            mapping.read(0, &mut content)?;
            assert_eq!(content, Self::CONTENT);
        }
        Ok(())
    }
}

/// Has a child take at least `steps` steps, while a neighbour checks the server's answers.
pub async fn beside_neighbours(mut trial: Trial, misdeed: Misdeed, steps: u64) -> Result<Counts> {
    let (name, pool) = (echo::new_name(), Pool::new().await?);
    let ([theirs, servers], clients) = (trial.two_places(), trial.place());
    let mut server = echo::server(servers, &name).start().await?;
    let (feed_name, mut feed_server) = (service::name(&name), None);
    if matches!(misdeed, Misdeed::Cancellations) {
        feed_server = Some(feed::server(servers, &feed_name).start().await?);
    }
    let (seed, mut rng, has_feed) = (trial.rng.u64(..), trial.rng.fork(), feed_server.is_some());
    // The doorbell page of a server with a guest file is given only to a client on another core.
    let child = (theirs.peer("hostile").arg(misdeed.steps()))
        .arg(seed)
        .arg(steps)
        .arg(&name)
        .priority(PRIORITY)
        .memory(16 << 20)
        .children(parent::CHILDREN)
        .grant(POOL, pool.cap, Rights::all())
        .uses(&name)
        .uses(&feed_name)
        .serves(&broker::own_name(&name))
        .uses(&broker::own_name(&name));
    // The other misdeeds count on having no shared memory but their neighbour's.
    let (child, tally) = match misdeed {
        Misdeed::Syscalls => {
            let tally = Tally::new(ends::NAMES).await?;
            (tally.grant(child), Some(tally))
        }
        _ => (child, None),
    };
    let neighbour = async move || {
        let client = Client::connect(&name).await?;
        let feed = match has_feed {
            true => Some(FeedClient::connect(&feed_name).await?),
            false => None,
        };
        let held = NeighbourHandles::new(&client).await?;
        let child = child.grant_memory(handles::GRANT, &held.memory.read_only());
        let mut child = child.start().await?;
        let mut counts = Counts::from([(misdeed.steps(), steps)]);
        for round in 0.. {
            // Read first, so that the last round of calls comes after the child's end.
            let status = child.wait().now_or_never();
            echo::call(&client, round, 0).await?;
            echo::call_with_buffer(&client, round).await?;
            counts.add("neighbour's calls", 2);
            if let Some(feed) = &feed {
                counts.add(streams::step(feed, &mut rng).await?, 1);
            }
            if round % 64 == 0 || status.is_some() {
                counts.merge(check_kernel());
            }
            if let Some(status) = status {
                assert_eq!(status, ExitStatus::Exited(FINISHED), "{misdeed:?}");
                break;
            }
            time::sleep(Duration::from_millis(1)).await;
        }
        if let Some(feed) = feed {
            feed.until_idle(Some(child.id())).await?;
        }
        held.check(&client).await.map(|()| counts)
    };
    let counts = Place::run(clients, "neighbour", neighbour).await;
    assert_eq!(server.kill().await, ExitStatus::Killed);
    if let Some(mut server) = feed_server {
        assert_eq!(server.kill().await, ExitStatus::Killed);
    }
    let mut counts = counts?;
    if let Some(tally) = tally {
        counts.merge(tally.counts());
    }
    Ok(counts)
}

/// The child's `main`, with the arguments after its role.
pub async fn main(arguments: &[&str]) -> Result<u8> {
    const USAGE: Error = Error::InvalidInput("expected a misdeed, a seed, steps and a server");
    let &[misdeed, seed, steps, server] = arguments else {
        return Err(USAGE);
    };
    let misdeed = Misdeed::ALL.into_iter().find(|one| one.steps() == misdeed);
    let (misdeed, number) = (misdeed.ok_or(USAGE)?, |text: &str| {
        text.parse().or(Err(USAGE))
    });
    let (rng, steps) = (&mut Rng::with_seed(number(seed)?), number(steps)?);
    let mut taken = 0;
    while taken < steps {
        taken += match misdeed {
            Misdeed::Syscalls => {
                let tally = Tally::granted(ends::NAMES).await?;
                syscalls::episode(rng, Env::get().granted(POOL)?, &tally).await?
            }
            Misdeed::Registers => registers::episode(rng).await?,
            Misdeed::Scribbles => channel::scribble(rng, server).await?,
            Misdeed::Doorbells => channel::ring(rng, server).await?,
            Misdeed::Broker => broker::send(rng, server, steps).await?,
            Misdeed::Parent => parent::episode(rng, server, steps / 4).await?,
            Misdeed::Handles => handles::send(rng, server, steps).await?,
            Misdeed::Cancellations => service::episode(rng, server).await?,
        };
    }
    Ok(FINISHED)
}

/// An actor that has the others go on after an unknown syscall or an illegal instruction.
async fn janitor(sandbox: &Sandbox, rng: &mut Rng) -> Result<Actor> {
    let mut janitor = Actor::new(sandbox, any_core(rng), ACTOR_PRIORITY + 1).await?;
    janitor.start(0, u64::MAX, |port, _| {
        let fault = port.trap(Syscall::Recv as isize, FAULTS, MessageInfo(0), &[], &[]);
        if let Some(FaultLabel::UnknownSyscall | FaultLabel::UserException) =
            FaultLabel::from_raw(fault.info.label())
        {
            let (info, next) = (MessageInfo::new(0, 0, 1), fault.words[0] + 4);
            port.trap(Syscall::Reply as isize, 0, info, &[], &[next]);
        }
    })?;
    Ok(janitor)
}

/// Restarts the actors that block or fault, until all have finished or it has done so often enough.
async fn supervise(actors: &[Actor], rng: &mut Rng) -> Result<()> {
    const ROUNDS: usize = 40;
    for _ in 0..ROUNDS {
        let before = Vec::from_iter(actors.iter().map(Actor::progress));
        time::sleep(Duration::from_micros(rng.u64(100..600))).await;
        if actors.iter().all(Actor::has_finished) {
            break;
        }
        for (actor, before) in actors.iter().zip(before) {
            if actor.progress() == before && !actor.has_finished() {
                actor.skip_step()?;
            }
        }
    }
    Ok(())
}

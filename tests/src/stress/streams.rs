//! Clients that read streams, make large calls and drop both, while they and their server are killed.
//!
//! Neither a client nor the server has a timer, so a lost wake-up stalls them.

use super::feed::{self, FeedClient, MAX_BYTES, content};
use super::tally::Tally;
use super::{Counts, Trial, echo, spin_for};
use alloc::boxed::Box;
use alloc::vec::Vec;
use fastrand::Rng;
use futures_util::future::{Either, poll_immediate, select, try_join_all};
use futures_util::{FutureExt, StreamExt};
use rel4::process::{Child, ExitStatus};
use rel4::time::{self, Duration};
use rel4::{Error, Result, task};

const CLIENTS: usize = 2;
/// The steps of each task of a client, after the server's kill if there is one.
const STEPS: u64 = 8;
/// Each has two calls that wait for one another at most, so they cannot fill the channel.
const MOST_TASKS: usize = 4;

const STEP: &str = "steps with streams";
const WHOLE: &str = "streams read whole";
const PART: &str = "streams dropped";
const CANCELLED: &str = "calls cancelled";
const LARGE: &str = "large calls";
const CUT_OFF: &str = "steps cut off";
const SERVER_KILLS: &str = "stream servers killed";
const NAMES: &[&str] = &[SERVER_KILLS, STEP, WHOLE, PART, CANCELLED, LARGE, CUT_OFF];

/// Lets a future run for a few turns of the executor. `None` if it has not finished.
async fn run_briefly<T>(
    rng: &mut Rng,
    mut future: impl Future<Output = Result<T>> + Unpin,
) -> Result<Option<T>> {
    for _ in 0..rng.usize(..4) {
        if let Some(outcome) = poll_immediate(&mut future).await {
            return outcome.map(Some);
        }
        task::yield_now().await;
        spin_for(rng.usize(..40));
    }
    Ok(None)
}

/// Drops a call or a stream, and waits for its handler's end. The question may go first, so that
/// nothing but the cancellation wakes the server.
async fn cancel(client: &FeedClient, rng: &mut Rng, tag: u64, subject: impl Sized) -> Result<()> {
    let mut ended = Box::pin(client.until_ended(tag));
    let has_ended = run_briefly(rng, &mut ended).await?.is_some();
    drop(subject);
    if has_ended { Ok(()) } else { ended.await }
}

async fn read_stream(client: &FeedClient, rng: &mut Rng) -> Result<&'static str> {
    let (tag, ends) = (rng.u64(..), rng.bool());
    let count = [rng.u64(..4), rng.u64(..40), rng.u64(..600)][rng.usize(..3)];
    let count = if tag % 4 < 2 { count % 64 } else { count };
    let wanted = [count, rng.u64(..=count)][rng.usize(..2)];
    let mut stream = client.items(tag, count, ends).await?;
    for number in 0..wanted {
        // A `next` that is dropped must lose nothing.
        let early = (rng.u8(..4) == 0).then(|| stream.next().now_or_never());
        let item = match early.flatten() {
            Some(item) => item,
            None => stream.next().await,
        };
        let item = item.expect("the stream has ended early")?;
        assert!(item == feed::item(tag, number), "item {number} is wrong");
    }
    if ends && wanted == count {
        assert_eq!(stream.next().await.transpose()?, None);
        return client.until_ended(tag).await.map(|()| WHOLE);
    }
    // This may leave a request for more items on its way.
    if let Some(item) = run_briefly(rng, stream.next().map(Option::transpose)).await? {
        assert!(wanted < count && item == Some(feed::item(tag, wanted)));
    }
    cancel(client, rng, tag, stream).await.map(|()| PART)
}

/// Waits until `count` handlers with this tag run. The calls can end only with an error.
async fn until_running<T>(
    client: &FeedClient,
    calls: impl Future<Output = Result<T>> + Unpin,
    tag: u64,
    count: usize,
) -> Result<()> {
    match select(calls, Box::pin(client.until_running(tag, count))).await {
        Either::Left((outcome, _)) => outcome.map(|_| panic!("a call was cancelled by another")),
        Either::Right((outcome, _)) => outcome,
    }
}

async fn cancel_call(client: &FeedClient, rng: &mut Rng) -> Result<&'static str> {
    let tag = rng.u64(..);
    let mut call = match rng.bool() {
        true => client
            .keep(tag, content(tag, rng.usize(..500)))
            .boxed_local(),
        false => client.until_cancelled(tag).boxed_local(),
    };
    if rng.bool() {
        until_running(client, &mut call, tag, 1).await?;
    }
    let answer = run_briefly(rng, &mut call).await?;
    assert_eq!(answer, None, "a call was cancelled by another");
    cancel(client, rng, tag, call).await.map(|()| CANCELLED)
}

async fn drop_opening(client: &FeedClient, rng: &mut Rng) -> Result<&'static str> {
    let tag = rng.u64(..);
    drop(run_briefly(rng, Box::pin(client.items(tag, 3, false))).await?);
    client.until_ended(tag).await.map(|()| PART)
}

async fn large_calls(client: &FeedClient, rng: &mut Rng) -> Result<&'static str> {
    let exchange = async |mut rng: Rng| {
        let (tag, lengths) = (rng.u64(..), MAX_BYTES / 2..MAX_BYTES - 32);
        let (bytes, length) = (content(tag, rng.usize(lengths.clone())), rng.usize(lengths));
        let answer = client.exchange(tag, bytes, length).await?;
        assert!(answer == content(!tag, length), "a wrong answer");
        Ok::<_, Error>(())
    };
    let calls = try_join_all((0..rng.usize(1..6)).map(|_| exchange(rng.fork())));
    if rng.u8(..4) == 0 {
        run_briefly(rng, Box::pin(calls)).await?;
    } else {
        calls.await?;
    }
    Ok(LARGE)
}

/// Does one thing that a client may do, checks the outcome, and returns what that is counted as.
pub(super) async fn step(client: &FeedClient, rng: &mut Rng) -> Result<&'static str> {
    match rng.u8(..10) {
        0..5 => read_stream(client, rng).await,
        5..8 => cancel_call(client, rng).await,
        8 => drop_opening(client, rng).await,
        _ => large_calls(client, rng).await,
    }
}

/// A client's `main`, with the arguments after its role.
pub async fn main(arguments: &[&str]) -> Result<u8> {
    const USAGE: Error = Error::InvalidInput("expected a name, a seed, steps and server kills");
    let &[name, seed, steps, kills] = arguments else {
        return Err(USAGE);
    };
    let mut rng = Rng::with_seed(seed.parse().or(Err(USAGE))?);
    let steps: u64 = steps.parse().or(Err(USAGE))?;
    let kills: u64 = kills.parse().or(Err(USAGE))?;
    let tally = Tally::granted(NAMES).await?;
    let server_is_killed = tally.of(SERVER_KILLS) < kills;
    let client = FeedClient::connect(name).await?;
    let run = async |mut rng: Rng| {
        let mut taken = 0;
        while taken < steps {
            taken += u64::from(tally.of(SERVER_KILLS) == kills);
            match step(&client, &mut rng).await {
                Ok(name) => tally.add(name),
                Err(Error::Disconnected) if server_is_killed => {
                    tally.add(CUT_OFF);
                    client.reconnect().await?;
                }
                Err(error) => return Err(error),
            }
            tally.add(STEP);
        }
        Ok(())
    };
    // A task that is alone has no other to hide a lost wake-up.
    let tasks = [1, MOST_TASKS][rng.usize(..2)];
    try_join_all((0..tasks).map(|_| run(rng.fork()))).await?;
    // With the channel still open, since closing it would end them all.
    client.until_idle(None).await.map(|()| 0)
}

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Nobody,
    Client,
    Server,
}

struct Supervisor<'a> {
    trial: Trial,
    name: &'a str,
    tally: Tally,
    server: Child,
    /// For questions, which must not wait behind the calls of `greedy`.
    control: FeedClient,
    greedy: FeedClient,
}

impl Supervisor<'_> {
    async fn round(&mut self, victim: Victim) -> Result<()> {
        const KEPT_BYTES: usize = 20_000;
        // More than the whole budget. The first four get in only if earlier rounds have left room.
        let tag = self.trial.rng.u64(..);
        let keep = |_| self.greedy.keep(tag, content(tag, KEPT_BYTES));
        let mut kept = Box::pin(try_join_all((0..feed::CAPACITY).map(keep)));
        until_running(&self.control, &mut kept, tag, 4).await?;

        let mut clients = Vec::new();
        for nth in 0..CLIENTS {
            let is_endless = victim == Victim::Client && nth == 0;
            let client = (self.trial.place().peer("feed client").arg(self.name))
                .arg(self.trial.rng.u64(..))
                .arg(if is_endless { u64::MAX } else { STEPS })
                .arg(self.tally.of(SERVER_KILLS) + u64::from(victim == Victim::Server))
                .uses(self.name)
                .memory(3 << 20);
            clients.push(self.tally.grant(client).start().await?);
            // The rest of the calls go out, and wait in the ring.
            assert!(poll_immediate(&mut kept).await.is_none());
        }
        // With the budget half taken, the clients' large calls may have to wait for this.
        time::sleep(Duration::from_micros(self.trial.rng.u64(..20_000))).await;
        drop(kept);

        if victim != Victim::Nobody {
            let steps = self.tally.of(STEP) + self.trial.rng.u64(1..STEPS);
            // The first client goes on until the kill.
            self.tally.until(STEP, steps, &mut clients[..1]).await;
        }
        let processes = Vec::from_iter(clients.iter().map(Child::id));
        match victim {
            Victim::Nobody => {}
            Victim::Client => assert_eq!(clients.remove(0).kill().await, ExitStatus::Killed),
            Victim::Server => {
                assert_eq!(self.server.kill().await, ExitStatus::Killed);
                self.tally.add(SERVER_KILLS);
                self.server.restart().await?;
                self.control.reconnect().await?;
                self.greedy.reconnect().await?;
            }
        }
        for mut client in clients {
            assert_eq!(client.wait().await, ExitStatus::Exited(0));
        }
        for process in processes {
            self.control.until_idle(Some(process)).await?;
        }
        self.greedy.until_idle(None).await?;
        self.cancel_while_server_sleeps().await
    }

    /// With the clients gone, no other traffic can make up for a cancellation that wakes nobody.
    async fn cancel_while_server_sleeps(&mut self) -> Result<()> {
        let (client, rng) = (&self.control, &mut self.trial.rng);
        let tags = [(); 3].map(|()| rng.u64(..));
        let read = async {
            client
                .items(tags[2], 0, false)
                .await?
                .next()
                .await
                .transpose()
        };
        let subjects = [
            client.keep(tags[0], Vec::new()).boxed_local(),
            client.until_cancelled(tags[1]).boxed_local(),
            read.map(|item| item.map(drop)).boxed_local(),
        ];
        for (tag, mut subject) in tags.into_iter().zip(subjects) {
            until_running(client, &mut subject, tag, 1).await?;
            let mut ended = Box::pin(client.until_ended(tag));
            assert_eq!(poll_immediate(&mut ended).await, None);
            time::sleep(Duration::from_micros(rng.u64(..10_000))).await;
            drop(subject);
            ended.await?;
        }
        Ok(())
    }
}

/// No item may be lost or repeated, and every handler and stream must end. The rounds kill a client,
/// the server and nobody in turn.
pub async fn with_kills(mut trial: Trial, rounds: usize) -> Result<Counts> {
    let (here, there) = (trial.place(), trial.place());
    let supervise = async move || {
        let name = &echo::new_name();
        let mut supervisor = Supervisor {
            trial,
            name,
            tally: Tally::new(NAMES).await?,
            server: feed::server(there, name).start().await?,
            control: FeedClient::connect(name).await?,
            greedy: FeedClient::connect(name).await?,
        };
        let victims = [Victim::Client, Victim::Server, Victim::Nobody];
        for victim in victims.into_iter().cycle().take(rounds) {
            supervisor.round(victim).await?;
        }
        assert_eq!(supervisor.server.kill().await, ExitStatus::Killed);
        Ok(supervisor.tally.counts())
    };
    here.run("supervisor", supervise).await
}

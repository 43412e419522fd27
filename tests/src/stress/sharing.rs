//! Processes that make shared memory, pass it on in every way, write it and check it, and are killed.
//!
//! Each page holds a pattern, and a word of *marks*. A write sets one bit of the marks in every page,
//! and no bit is ever cleared. So a holder can check what it was told, wherever a writer was killed.

use super::tally::Tally;
use super::{Counts, PEER, Trial, echo};
use alloc::boxed::Box;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::sync::atomic::Ordering::SeqCst;
use fastrand::Rng;
use futures_util::future::{poll_immediate, try_join3};
use futures_util::stream::{self, Stream, StreamExt};
use rel4::ipc::{Client, Message, Options, Server, SharedMapping, SharedMemory};
use rel4::memory::PAGE_SIZE;
use rel4::process::{Builder, ExitStatus};
use rel4::time::{self, Duration};
use rel4::{Env, Error, Result, task};
use serde::{Deserialize, Serialize};

const HOLDERS: usize = 3;
/// How many pieces a holder keeps.
const KEPT: usize = 6;
const WORD: usize = size_of::<usize>();
const GRANT: &str = "piece";

const STEP: &str = "steps with shared memory";
const MADE: &str = "shared memories made";
const IN_CALLS: &str = "passed in calls";
const IN_MESSAGES: &str = "passed in messages";
const IN_STREAMS: &str = "passed in streams";
const GRANTED: &str = "granted to grandchildren";
const DROPPED: &str = "dropped on the way";
const CHECKED: &str = "mappings checked";
const CUT_OFF: &str = "passes cut off";
const WAYS: [&str; 6] = [MADE, IN_CALLS, IN_MESSAGES, IN_STREAMS, GRANTED, DROPPED];
const NAMES: &[&str] = &[
    STEP,
    MADE,
    IN_CALLS,
    IN_MESSAGES,
    IN_STREAMS,
    GRANTED,
    DROPPED,
    CHECKED,
    CUT_OFF,
];

/// What a sender says of the memory that it passes on.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Claim {
    seed: usize,
    marks: usize,
    is_writable: bool,
}

impl Claim {
    fn to_words(self) -> [usize; 3] {
        [self.seed, self.marks, self.is_writable.into()]
    }

    fn from_words(words: &[usize]) -> Self {
        Self {
            seed: words[0],
            marks: words[1],
            is_writable: words[2] != 0,
        }
    }

    /// What follows the marks in a page.
    fn pattern(self, page: usize) -> Vec<u8> {
        (self.seed.wrapping_add(page).to_le_bytes()).repeat(PAGE_SIZE / WORD - 1)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Piece {
    memory: SharedMemory,
    claim: Claim,
}

impl Piece {
    async fn new(rng: &mut Rng) -> Result<Self> {
        let memory = SharedMemory::new(rng.usize(1..5 * PAGE_SIZE)).await?;
        let (claim, mapping) = (
            Claim::from_words(&[rng.usize(..), 0, 1]),
            memory.map().await?,
        );
        let is_zero = mapping.words()?.iter().all(|word| word.load(SeqCst) == 0);
        assert!(is_zero, "new memory has old content");
        for page in 0..memory.len() / PAGE_SIZE {
            mapping.write(page * PAGE_SIZE + WORD, &claim.pattern(page))?;
        }
        Ok(Self { memory, claim })
    }

    fn read_only(mut self) -> Self {
        (self.memory, self.claim.is_writable) = (self.memory.read_only(), false);
        self
    }

    async fn map(&self) -> Result<View> {
        assert_eq!(self.memory.is_writable(), self.claim.is_writable);
        let view = View {
            mapping: self.memory.map().await?,
            claim: self.claim,
        };
        view.check(0).map(|()| view)
    }

    /// The child also gets the mark that it is to set.
    fn grant(&self, child: Builder, mark: usize) -> Builder {
        let words = self.claim.to_words().into_iter().chain([mark]);
        words.fold(child.grant_memory(GRANT, &self.memory), Builder::arg)
    }

    /// The reverse, from the last four arguments. It sets the mark.
    async fn granted(arguments: &[&str]) -> Result<Self> {
        let words = Option::<Vec<usize>>::from_iter(arguments.iter().map(|text| text.parse().ok()));
        let Some([claim @ .., mark]) = words.as_deref() else {
            return Err(Error::InvalidInput("expected a claim and a mark"));
        };
        let piece = Self {
            memory: Env::get().granted_memory(GRANT).await?,
            claim: Claim::from_words(claim),
        };
        piece.map().await?.write(*mark);
        Ok(piece)
    }
}

/// A mapping, and what it must hold.
struct View {
    mapping: SharedMapping,
    claim: Claim,
}

impl View {
    /// Whoever had it writable has set `mark` by now.
    fn check(&self, mark: usize) -> Result<()> {
        let (expected, mut bytes) = (self.claim.marks | mark, alloc::vec![0; PAGE_SIZE]);
        for page in 0..self.mapping.len() / PAGE_SIZE {
            self.mapping.read(page * PAGE_SIZE, &mut bytes)?;
            let (marks, pattern) = bytes.split_first_chunk().expect("a page has a word");
            assert!(pattern == self.claim.pattern(page), "page {page} is wrong");
            let marks = usize::from_le_bytes(*marks);
            assert_eq!(marks & expected, expected, "a write was lost");
        }
        Ok(())
    }

    /// Sets a mark, if it may.
    fn write(&mut self, mark: usize) {
        let words = self.mapping.words();
        assert_eq!(words.is_ok(), self.claim.is_writable);
        for marks in words.into_iter().flatten().step_by(PAGE_SIZE / WORD) {
            marks.fetch_or(mark, SeqCst);
        }
        self.claim.marks |= self.mark_if_writable(mark);
    }

    fn mark_if_writable(&self, mark: usize) -> usize {
        if self.claim.is_writable { mark } else { 0 }
    }
}

#[rel4::service(capacity = 8, max_bytes = PAGE_SIZE)]
trait Exchange {
    /// Keeps the piece, sets the mark in it, and returns one of its own.
    async fn swap(&self, piece: Piece, mark: usize) -> Piece;
    /// Some of its pieces.
    async fn pieces(&self, count: usize) -> impl Stream<Item = Piece>;
}

/// Handles and mappings are dropped apart, so that either may be the last to keep the pages.
struct Holder {
    rng: RefCell<Rng>,
    pieces: RefCell<Vec<Piece>>,
    views: RefCell<Vec<View>>,
}

impl Holder {
    fn add<T>(&self, list: &RefCell<Vec<T>>, new: T) {
        let mut list = list.borrow_mut();
        if list.len() == KEPT {
            list.swap_remove(self.rng.borrow_mut().usize(..KEPT));
        }
        list.push(new);
    }

    async fn keep(&self, mut piece: Piece, mark: usize) -> Result<()> {
        let mut view = piece.map().await?;
        view.write(mark);
        piece.claim = view.claim;
        self.add(&self.views, view);
        self.add(&self.pieces, piece);
        Ok(())
    }

    fn pick(&self) -> Piece {
        let (pieces, mut rng) = (self.pieces.borrow(), self.rng.borrow_mut());
        let piece = pieces[rng.usize(..pieces.len())].clone();
        if rng.u8(..6) == 0 {
            piece.read_only()
        } else {
            piece
        }
    }

    /// The same as [`Exchange::swap`], in messages.
    async fn serve_messages(&self, name: &str) -> Result<()> {
        let options = Options::new().capacity(4).buffer_bytes(PAGE_SIZE);
        let server = Server::listen_with(name, options)?;
        loop {
            let mut message = Message::new();
            let request = server.recv(&mut message).await;
            self.keep(receive(&mut message).await?, message.words()[3])
                .await?;
            let piece = self.pick();
            message.set_words(&piece.claim.to_words())?;
            message.transfer = Some(request.connection().share(&piece.memory).await?);
            // The client may have been killed.
            _ = request.reply(&mut message);
        }
    }

    /// Takes one step, and returns what it is counted as.
    async fn step(&self, rng: &mut Rng, other: &Neighbour) -> Result<&'static str> {
        let (piece, mark) = (self.pick(), 1 << rng.u32(..usize::BITS));
        let view = piece.map().await?;
        let written = view.mark_if_writable(mark);
        match rng.u8(..64) {
            0..16 => self.keep(Piece::new(rng).await?, mark).await.map(|()| MADE),
            16..30 => {
                let theirs = other.calls.swap(piece, mark).await?;
                view.check(written)?;
                self.keep(theirs, mark).await.map(|()| IN_CALLS)
            }
            30..44 => {
                let [seed, marks, is_writable] = piece.claim.to_words();
                let mut message = Message::from_words(&[seed, marks, is_writable, mark])?;
                message.transfer = Some(other.messages.share(&piece.memory).await?);
                other.messages.call(&mut message).await?;
                view.check(written)?;
                self.keep(receive(&mut message).await?, mark).await?;
                Ok(IN_MESSAGES)
            }
            44..50 => {
                let mut pieces = other.calls.pieces(3).await?.take(rng.usize(1..5));
                while let Some(piece) = pieces.next().await {
                    self.keep(piece?, mark).await?;
                }
                Ok(IN_STREAMS)
            }
            50..62 => {
                let mut call = Box::pin(other.calls.swap(piece, mark));
                for _ in 0..rng.usize(1..6) {
                    if let Some(outcome) = poll_immediate(&mut call).await {
                        return outcome.map(|_| DROPPED);
                    }
                    time::sleep(Duration::from_micros(rng.u64(..300))).await;
                }
                Ok(DROPPED)
            }
            _ => {
                let child = Trial::with_both_backends(rng.u64(..))
                    .place()
                    .peer("grantee");
                let mut child = piece.grant(child.memory(1 << 20), mark).start().await?;
                if rng.bool() {
                    time::sleep(Duration::from_micros(rng.u64(..5000))).await;
                    let status = child.kill().await;
                    assert!(status == ExitStatus::Killed || status.success(), "{status}");
                    return Ok(DROPPED);
                }
                assert_eq!(child.wait().await, ExitStatus::Exited(0));
                view.check(written).map(|()| GRANTED)
            }
        }
    }
}

async fn receive(message: &mut Message) -> Result<Piece> {
    let transfer = message.transfer.take().expect("memory was sent");
    Ok(Piece {
        memory: transfer.accept().await?,
        claim: Claim::from_words(message.words()),
    })
}

impl Exchange for Rc<Holder> {
    async fn swap(&self, piece: Piece, mark: usize) -> Piece {
        self.keep(piece, mark).await.expect("it can be mapped");
        self.pick()
    }

    async fn pieces(&self, count: usize) -> impl Stream<Item = Piece> {
        stream::repeat_with(|| self.pick()).take(count)
    }
}

/// The connections to another holder.
struct Neighbour {
    calls: ExchangeClient,
    messages: Client,
}

/// What a holder serves calls and messages under.
fn names(group: &str, nth: usize) -> [String; 2] {
    ["calls", "messages"].map(|kind| format!("{group} {kind} {}", nth % HOLDERS))
}

/// A holder's `main`, with the arguments after its role. It runs until it is killed.
pub async fn hold(arguments: &[&str]) -> Result<u8> {
    const USAGE: Error = Error::InvalidInput("expected a group, a position, a seed and a grant");
    let &[group, nth, seed, ref grant @ ..] = arguments else {
        return Err(USAGE);
    };
    let nth: usize = nth.parse().or(Err(USAGE))?;
    let tally = Tally::granted(NAMES).await?;
    // A restart has the same arguments, and should not take the same steps.
    let mut rng = Rng::with_seed(seed.parse::<u64>().or(Err(USAGE))? ^ tally.of(STEP));
    let holder = Rc::new(Holder {
        rng: rng.fork().into(),
        pieces: Vec::from([Piece::granted(grant).await?]).into(),
        views: RefCell::default(),
    });
    let act = async {
        let mut others = Vec::new();
        for [calls, messages] in (1..HOLDERS).map(|offset| names(group, nth + offset)) {
            others.push(Neighbour {
                calls: ExchangeClient::connect(&calls).await?,
                messages: Client::connect(&messages).await?,
            });
        }
        loop {
            let other = &others[rng.usize(..others.len())];
            match holder.step(&mut rng, other).await {
                Ok(name) => tally.add(name),
                Err(Error::Disconnected) => {
                    tally.add(CUT_OFF);
                    other.calls.reconnect().await?;
                    other.messages.reconnect().await?;
                }
                Err(error) => return Err::<(), _>(error),
            }
            for view in holder.views.borrow().iter() {
                view.check(0).map(|()| tally.add(CHECKED))?;
            }
            tally.add(STEP);
            task::yield_now().await;
        }
    };
    let [calls, messages] = names(group, nth);
    let serve = ExchangeServer::serve(&calls, holder.clone());
    match try_join3(serve, holder.serve_messages(&messages), act)
        .await?
        .0 {}
}

/// The `main` of a holder's child.
pub async fn use_grant(arguments: &[&str]) -> Result<u8> {
    Piece::granted(arguments).await.map(|_| 0)
}

/// No holder may fault or find wrong content, whichever of the others is killed.
pub async fn with_kills(mut trial: Trial, kills: u64) -> Result<Counts> {
    let place = trial.place();
    let supervise = async move || {
        let (group, tally) = (echo::new_name(), Tally::new(NAMES).await?);
        let (piece, mut holders) = (Piece::new(&mut trial.rng).await?, Vec::new());
        let memory = (5 << 20) + 2 * Env::get().program(PEER)?.len();
        for nth in 0..HOLDERS {
            let holder = trial.place().peer("holder").arg(&group).arg(nth);
            let holder = piece.grant(holder.arg(trial.rng.u64(..)), 1 << nth);
            let holder = (names(&group, nth).iter()).fold(holder, |own, name| own.serves(name));
            let all = (0..HOLDERS).flat_map(|other| names(&group, other));
            let holder = all.fold(holder, |own, name| own.uses(&name));
            let holder = holder.children(1).starts(PEER).memory(memory);
            holders.push(tally.grant(holder).start().await?);
        }
        // A holder takes no step until the others serve, so they have all set their marks.
        tally.until(STEP, 1, &mut holders).await;
        for _ in 0..kills {
            // With no steps, the kill may hit a holder that is starting.
            let steps = tally.of(STEP) + trial.rng.u64(..40).saturating_sub(8);
            tally.until(STEP, steps, &mut holders).await;
            let victim = &mut holders[trial.rng.usize(..HOLDERS)];
            assert_eq!(victim.kill().await, ExitStatus::Killed);
            victim.restart().await?;
        }
        tally.until(STEP, tally.of(STEP) + 20, &mut holders).await;
        for way in WAYS {
            tally.until(way, 1, &mut holders).await;
        }
        for mut holder in holders {
            assert_eq!(holder.kill().await, ExitStatus::Killed);
        }
        piece.map().await?.check((1 << HOLDERS) - 1)?;
        let mut counts = tally.counts();
        counts.add("holders killed", kills);
        Ok(counts)
    };
    place.run("supervisor", supervise).await
}

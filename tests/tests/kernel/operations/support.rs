//! What the tests of operations share.

use alloc::rc::Rc;
use rel4::cap::{Capability, Endpoint, Rights};
use rel4::memory::{Owned, Slot, allocate};
use rel4::{Result, println};
use rel4_sys::extension::operation::Status;
use rel4_tests::rig::{Kind, Party, Place, Rig, Via};

pub const BADGE: usize = 0xbad6e << 40;
/// An operation whose owner sleeps while it waits.
pub const SLEEPER: Kind = Kind::Operation(Via::Sleep);
/// The kinds that the kernel has fast paths for.
pub const FAST: [Kind; 2] = [Kind::Thread, SLEEPER];

/// A client and a server, with an endpoint between them.
pub struct Pair {
    pub client: Party,
    pub server: Party,
    pub rig: Rc<Rig>,
    pub endpoint: Owned<Endpoint>,
    /// Has [`BADGE`] and all rights.
    pub badged: Slot,
}

impl Pair {
    /// The server is at `place`, and the client at home.
    pub async fn new(client: Kind, server: Kind, place: Place) -> Result<Self> {
        // The output is shown only if the test fails.
        println!("client {client:?}, server {server:?} at {place:?}");
        let (rig, endpoint) = (Rig::new(), allocate::<Endpoint>().await?);
        Ok(Self {
            client: Party::new(&rig, client, Place::HOME).await?,
            server: Party::new(&rig, server, place).await?,
            badged: Slot::mint(*endpoint, Rights::all(), BADGE).await?,
            rig,
            endpoint,
        })
    }

    /// The address that the client sends to.
    pub fn to(&self) -> usize {
        self.badged.cptr()
    }

    /// The address that the server receives from.
    pub fn from(&self) -> usize {
        self.endpoint.cptr()
    }

    /// Asserts that the client's call can get no reply: an operation has ended, and a thread waits on.
    #[track_caller]
    pub fn expect_unanswered(&self) {
        let status = self.client.operation().and(Some(Status::Unanswered));
        assert_eq!(self.client.status(), status);
    }

    /// A third party.
    pub async fn add(&self, kind: Kind) -> Result<Party> {
        Party::new(&self.rig, kind, Place::HOME).await
    }
}

/// Each kind of client with each kind of server.
fn kinds() -> impl Iterator<Item = (Kind, Kind)> {
    (Kind::ALL.into_iter()).flat_map(|client| Kind::ALL.map(|server| (client, server)))
}

/// Those of the [`kinds`] that have fast paths.
pub fn fast_kinds() -> impl Iterator<Item = (Kind, Kind)> {
    kinds().filter(|(client, server)| FAST.contains(client) && FAST.contains(server))
}

/// Runs a test for each of the [`kinds`].
pub async fn for_each_pair(test: impl AsyncFn(&Pair) -> Result<()>) -> Result<()> {
    for (client, server) in kinds() {
        test(&Pair::new(client, server, Place::HOME).await?).await?;
    }
    Ok(())
}

/// Runs a test for the pairs that have fast paths, with the server in each place.
pub async fn for_each_place(test: impl AsyncFn(&Pair) -> Result<()>) -> Result<()> {
    for place in Place::all() {
        for (client, server) in fast_kinds() {
            test(&Pair::new(client, server, place).await?).await?;
        }
    }
    Ok(())
}

//! A parent that sends the broker its requests about children by hand.
//!
//! Its children have no program, only a CNode each. It takes their capabilities to the broker from
//! there, and so can speak as any of them.
#![allow(unsafe_code)]

use super::broker::{ENDPOINT, LABEL, bytes_of, message_of, push_varint, varint};
use crate::stress::awkward_word;
use alloc::vec::Vec;
use fastrand::Rng;
use rel4::cap::{CNode, Capability, Endpoint, Notification, Path, Rights, Tcb, cnode_guard};
use rel4::memory::{self, Owned, Slot};
use rel4::sync::oneshot;
use rel4::{Result, thread};

/// The descendants that [`episode`] needs permission for.
pub(super) const CHILDREN: usize = 12;

/// The SDK keeps the protocol to itself. Both functions fail if these no longer start children.
const CHILD: usize = 11;
const KILL: usize = 1;
const RESERVE: usize = 2;
const ALLOW: usize = 3;
const START: usize = 4;
const COLLECT: usize = 5;

/// What a process has in the slots that its requests name.
const TCB: usize = 0;
const CSPACE: usize = 1;
const NOTIFICATION: usize = 2;
const VSPACE: usize = 3;
/// An endpoint that nobody receives from, so a call on it would hang the broker.
const UNSERVED: usize = 4;
const CNODE_BITS: usize = 4;

/// What all the children share.
struct Objects {
    /// A thread that waits for ever. The broker may suspend and resume it at any time.
    tcb: Tcb,
    notification: Owned<Notification>,
    unserved: Owned<Endpoint>,
}

impl Objects {
    async fn new() -> Result<Self> {
        let never = memory::allocate::<Notification>().await?.leak();
        let (sender, receiver) = oneshot::channel();
        let wait = move || {
            _ = sender.send(thread::tcb());
            loop {
                never.wait_blocking();
            }
        };
        let builder = thread::Builder::new().stack(64 << 10);
        builder.spawn_blocking::<()>(wait).await?;
        let tcb = receiver.await?;
        // Until it waits, it may hold a lock.
        thread::yield_now();
        Ok(Self {
            tcb,
            notification: memory::allocate().await?,
            unserved: memory::allocate().await?,
        })
    }
}

/// This process, or a descendant.
struct Process {
    id: usize,
    /// The numbers of its ancestors below this process.
    ancestors: Vec<usize>,
    broker: Slot,
    /// The slots above, with their addresses in its CSpace.
    slots: [(Path, usize); 5],
    _own_slots: Vec<Slot>,
    cnode: Option<Owned<CNode>>,
}

impl Process {
    async fn this(objects: &Objects) -> Result<Self> {
        let own_slots = Result::<Vec<_>>::from_iter((0..5).map(|_| Slot::new()))?;
        // SAFETY: it is only copied.
        let broker = unsafe { Endpoint::from_cptr(ENDPOINT) };
        let process = Self {
            id: 0,
            ancestors: Vec::new(),
            broker: Slot::copy(broker, Rights::all()).await?,
            slots: core::array::from_fn(|nth| (own_slots[nth].path(), own_slots[nth].cptr())),
            _own_slots: own_slots,
            cnode: None,
        };
        process.fill(objects).map(|()| process)
    }

    fn fill(&self, objects: &Objects) -> Result<()> {
        for (slot, source) in [
            (TCB, objects.tcb.path()),
            (NOTIFICATION, objects.notification.path()),
            (UNSERVED, objects.unserved.path()),
        ] {
            (self.slots[slot].0).cnode_copy_blocking(source, Rights::all())?;
        }
        Ok(())
    }

    fn empty(&self, slot: usize) {
        // SAFETY: the slot holds a copy that nothing depends on. It fails once the CNode is gone.
        _ = unsafe { self.slots[slot].0.cnode_delete_blocking() };
    }

    /// The first number of the answer, or `None` for a refusal.
    fn ask(&self, fields: &[usize], name: &str) -> Option<usize> {
        let mut bytes = Vec::from([CHILD as u8]);
        (fields.iter()).for_each(|&field| push_varint(&mut bytes, field));
        bytes.extend(name.bytes());
        let mut message = message_of(&bytes).expect("a request fits");
        message.label = LABEL;
        self.broker.get::<Endpoint>()?.call_blocking(&mut message);
        bytes_of(&message).strip_prefix(&[0]).map(varint)
    }

    fn reserve(&self, children: usize) -> Option<usize> {
        self.empty(VSPACE);
        self.ask(&[RESERVE, self.slots[VSPACE].1, children], "")
    }

    /// Starts a reserved child, with these of its slots as the thread, the CSpace and the notification.
    async fn start(&self, objects: &Objects, id: usize, with: [usize; 3]) -> Result<Option<Self>> {
        let cnode = memory::allocate_cnode(CNODE_BITS).await?;
        let guard = cnode_guard(0, usize::BITS as usize - CNODE_BITS);
        self.empty(CSPACE);
        // It fails once this one's own CNode is gone.
        _ = (self.slots[CSPACE].0).cnode_mint_blocking(cnode.path(), Rights::all(), guard);
        let [tcb, cspace, notification] = with.map(|slot| self.slots[slot].1);
        if (self.ask(&[START, id, tcb, cspace, notification], "")).is_none() {
            return Ok(None);
        }
        let broker = Slot::new()?;
        (broker.path()).cnode_copy_blocking(cnode.slot(ENDPOINT), Rights::all())?;
        let child = Self {
            id,
            ancestors: [&self.ancestors[..], &[self.id]].concat(),
            broker,
            slots: core::array::from_fn(|nth| (cnode.slot(nth), nth)),
            _own_slots: Vec::new(),
            cnode: Some(cnode),
        };
        child.fill(objects).map(|()| Some(child))
    }
}

/// Makes a chain of `depth` descendants, kills it, and makes it again. That takes permission for
/// exactly as many.
pub async fn chain(depth: usize) -> Result<()> {
    let objects = Objects::new().await?;
    let mut chain = Vec::from([Process::this(&objects).await?]);
    for is_last in [false, true] {
        for below in (0..depth).rev() {
            let parent = chain.last().expect("this process is the first");
            assert_eq!(parent.reserve(below + 1), None);
            let id = parent.reserve(below).expect("there is room");
            let child = parent.start(&objects, id, [TCB, CSPACE, NOTIFICATION]);
            chain.push(child.await?.expect("the request is valid"));
        }
        if !is_last {
            chain[0].ask(&[KILL, chain[1].id], "");
            chain.truncate(1);
            assert_eq!(chain[0].reserve(0), None, "the end was not collected");
            assert_eq!(chain[0].ask(&[COLLECT], ""), Some(1));
        }
    }
    // The end of this process is to find the chain whole.
    core::mem::forget((chain, objects));
    Ok(())
}

/// Makes random requests. This process may use the name `server`, and has no badge but 0.
pub(super) async fn episode(rng: &mut Rng, server: &str, steps: u64) -> Result<u64> {
    let objects = Objects::new().await?;
    let mut tree = Vec::from([Process::this(&objects).await?]);
    // Each number that was given out, with that of its parent.
    let (mut issued, mut started) = (Vec::new(), 0);
    for _ in 0..steps {
        let position = rng.usize(..tree.len());
        let sender = &tree[position];
        let its_own = issued
            .iter()
            .rev()
            .filter(|(parent, _)| *parent == sender.id);
        let id = match its_own.map(|&(_, id)| id).nth(rng.usize(..6) / 4) {
            Some(id) if rng.u8(..4) != 0 => id,
            // The neighbours' numbers are just below the first that was given out.
            _ => (issued.first().map_or(0, |&(_, first): &(_, usize)| first) + rng.usize(..12))
                .saturating_sub(6),
        };
        match rng.u8(..16) {
            0..3 => {
                let children = [rng.usize(..4), awkward_word(rng)][rng.usize(..5) / 4];
                issued.extend(sender.reserve(children).map(|id| (sender.id, id)));
            }
            3..7 => {
                let mut slots = [TCB, CSPACE, NOTIFICATION];
                if rng.u8(..3) == 0 {
                    slots[rng.usize(..3)] = [VSPACE, UNSERVED][rng.usize(..2)];
                }
                if let Some(child) = sender.start(&objects, id, slots).await? {
                    assert!(issued.contains(&(sender.id, id)), "started another's child");
                    tree.push(child);
                    started += 1;
                }
            }
            7..9 => {
                sender.ask(&[KILL, id], "");
                if issued.contains(&(sender.id, id)) {
                    tree.retain(|own| own.id != id && !own.ancestors.contains(&id));
                }
            }
            9..12 => _ = sender.ask(&[COLLECT], ""),
            12 => {
                let [serves, uses, badge, badges] = [0, 1, 2, 3];
                sender.ask(&[ALLOW, id, uses, server.len()], server);
                let refused = [
                    sender.ask(&[ALLOW, id, serves, server.len()], server),
                    sender.ask(&[ALLOW, id, uses, 1], "x"),
                    sender.ask(&[ALLOW, id, badge, awkward_word(rng).max(1)], ""),
                    sender.ask(&[ALLOW, id, badges, 0, awkward_word(rng).max(1)], ""),
                ];
                assert_eq!(refused, [None; 4], "passed on what it does not have");
            }
            // The broker's copy goes with it.
            13 => tree[position].cnode = None,
            _ => {
                let number = [0, RESERVE, ALLOW, COLLECT, 6][rng.usize(..5)];
                // Slots that no process has.
                let mut word = || awkward_word(rng) | 1 << 40;
                sender.ask(&[number, word(), word(), word()], "");
            }
        }
    }
    assert!(started > 0, "no request got as far as starting a child");
    for (_, id) in issued {
        tree[0].ask(&[KILL, id], "");
    }
    while tree[0].ask(&[COLLECT], "") == Some(1) {}
    let all = tree[0].reserve(CHILDREN - 1);
    tree[0].ask(&[KILL, all.expect("every place has come back")], "");
    Ok(steps)
}

//! Plays a random script of IPC twice: among threads, and with operations in the place of some.
//! Every party must see the same both times.

use super::{Counts, Trial};
use crate::rig::{Arrival, Kind, Message, Party, Place, Rig};
use alloc::rc::Rc;
use alloc::vec::Vec;
use fastrand::Rng;
use rel4::Result;
use rel4::cap::{CapKind, Endpoint, Notification, Rights};
use rel4::memory::{Owned, Slot, allocate};
use rel4_sys::extension::operation::Status;
use rel4_sys::message::{MAX_CAPS, MAX_WORDS};
use rel4_sys::syscall::Syscall::{self, Call, Recv, Reply, ReplyRecv, Send};
use rel4_sys::trap;

const PARTIES: usize = 6;
const STEPS: usize = 250;

/// The end of a syscall.
#[derive(Debug, PartialEq)]
struct Event {
    step: usize,
    party: usize,
    syscall: Syscall,
    arrival: Option<Arrival>,
    /// What the party's receive slot then held.
    received: CapKind,
}

struct Participant {
    party: Party,
    slot: Slot,
    /// The syscall that it is in, with its target and its message.
    action: Option<(Syscall, usize, Message)>,
}

impl Participant {
    /// Has it make its syscall again, as a thread does that is resumed while it is blocked.
    fn restart(&self) -> Result<()> {
        let (Some((syscall, target, message)), party) = (&self.action, &self.party) else {
            return Ok(());
        };
        party.stop()?;
        if party.operation().is_some() {
            assert_ne!(party.status(), Some(Status::Done));
            party.act(*syscall, *target, message);
        } else {
            party.agent.thread.tcb.tcb_resume_blocking()?;
            party.agent.rig.settle();
        }
        Ok(())
    }

    /// The syscall, if it has returned. A thread stays blocked where an operation ends in another
    /// way than `Done`.
    fn take_end(&mut self) -> Option<(Syscall, Option<Arrival>)> {
        let (_, arrival) = (self.party.take_end()).filter(|(status, _)| *status == Status::Done)?;
        let (syscall, ..) = self.action.take().expect("nothing ends twice");
        Some((syscall, (syscall != Send).then_some(arrival)))
    }
}

struct Script {
    rng: Rng,
    participants: Vec<Participant>,
    rig: Rc<Rig>,
    /// For each endpoint: all rights with two badges, no Grant, and no right to a reply.
    endpoint_caps: Vec<Slot>,
    signal_caps: Vec<Slot>,
    _objects: (Vec<Owned<Endpoint>>, Owned<Notification>),
}

impl Script {
    async fn new(seed: u64, kinds: [Kind; PARTIES]) -> Result<Self> {
        let (mut rng, rig, mut participants) = (Rng::with_seed(seed), Rig::new(), Vec::new());
        for kind in kinds {
            let place = rng.choice(Place::all()).expect("there are places");
            let (party, slot) = (Party::new(&rig, kind, place).await?, Slot::new()?);
            party.receive_in(&slot);
            participants.push(Participant {
                party,
                slot,
                action: None,
            });
        }
        let (mut endpoints, mut endpoint_caps, mut signal_caps) =
            (Vec::new(), Vec::new(), Vec::new());
        let (all, notification) = (Rights::all(), allocate::<Notification>().await?);
        for _ in 0..2 {
            let endpoint = allocate::<Endpoint>().await?;
            for rights in [all, all, all - Rights::GRANT, Rights::READ_WRITE] {
                endpoint_caps.push(Slot::mint(*endpoint, rights, endpoint_caps.len() + 1).await?);
            }
            signal_caps.push(Slot::mint(*notification, all, 0x100 << signal_caps.len()).await?);
            endpoints.push(endpoint);
        }
        Ok(Self {
            rng,
            participants,
            rig,
            endpoint_caps,
            signal_caps,
            _objects: (endpoints, notification),
        })
    }

    fn any_cap(&mut self, may_be_notification: bool) -> usize {
        let caps = match may_be_notification && self.rng.u8(..5) == 0 {
            true => &self.signal_caps,
            false => &self.endpoint_caps,
        };
        caps[self.rng.usize(..caps.len())].cptr()
    }

    fn act(&mut self, index: usize, label: usize) {
        let syscall = [
            Call, Call, Call, Send, Recv, Reply, ReplyRecv, ReplyRecv, ReplyRecv,
        ][self.rng.usize(..9)];
        let target = self.any_cap(matches!(syscall, Recv | ReplyRecv));
        let most = [5, 5, MAX_WORDS][self.rng.usize(..3)];
        let mut message = Message::new(label, self.rng.usize(..=most));
        let caps = self.rng.usize(..=2 * MAX_CAPS).saturating_sub(MAX_CAPS);
        message.caps.extend((0..caps).map(|_| self.any_cap(true)));
        let participant = &mut self.participants[index];
        if syscall == Reply {
            return participant.party.reply(&message);
        }
        participant.party.act(syscall, target, &message);
        participant.action = Some((syscall, target, message));
    }

    /// Threads queue up again by themselves, but in the order of their priorities. So this restarts
    /// every sender with the badge.
    fn cancel_badged_sends(&mut self) -> Result<()> {
        let cap = &self.endpoint_caps[self.rng.usize(..2) * 4];
        cap.path().cnode_cancel_badged_sends_blocking()?;
        self.rig.settle();
        let has_badge = |participant: &&Participant| matches!(participant.action, Some((Call | Send, target, _)) if target == cap.cptr());
        self.participants
            .iter()
            .filter(has_badge)
            .try_for_each(Participant::restart)
    }

    #[allow(unsafe_code)]
    fn play(mut self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for step in 0..STEPS {
            let (index, choice) = (self.rng.usize(..PARTIES), self.rng.u8(..20));
            let is_idle = |&index: &usize| self.participants[index].action.is_none();
            let idle = (index..PARTIES).chain(0..index).find(is_idle);
            match (choice, idle) {
                (0, _) => self.cancel_badged_sends()?,
                (1, _) => {
                    trap::signal(self.signal_caps[index % 2].cptr());
                    self.rig.settle();
                }
                // SAFETY: the slot holds a copy, or nothing.
                (2..4, _) => unsafe { self.rig.delete(self.participants[index].slot.path()) }?,
                (4, _) => self.participants[index].restart()?,
                (_, Some(idle)) => self.act(idle, step),
                (_, None) => self.abandon(index)?,
            }
            for (party, participant) in self.participants.iter_mut().enumerate() {
                events.extend(participant.take_end().map(|(syscall, arrival)| Event {
                    step,
                    party,
                    syscall,
                    arrival,
                    received: participant.slot.kind(),
                }));
            }
        }
        Ok(events)
    }

    /// Ends a party's syscall for good, so that the script goes on when all are blocked.
    fn abandon(&mut self, index: usize) -> Result<()> {
        let Participant { party, action, .. } = &mut self.participants[index];
        party.stop()?;
        match party.operation() {
            Some(_) => assert_ne!(party.status(), Some(Status::Done)),
            None => party.agent.skip_syscall()?,
        }
        *action = None;
        Ok(())
    }
}

/// Compares this many scripts. It needs the kernel's extensions, and cores that others leave idle.
pub async fn compare(trial: Trial, scripts: u64) -> Result<Counts> {
    let (mut rng, mut counts) = (trial.rng, Counts::default());
    for script in 0..scripts {
        // The first is a thread both times, and the second never.
        let kinds = core::array::from_fn(|index| match index {
            0 => Kind::Thread,
            _ => Kind::ALL[rng.usize(usize::from(index == 1)..Kind::ALL.len())],
        });
        let seed = rng.u64(..);
        let expected = Script::new(seed, [Kind::Thread; PARTIES]).await?.play()?;
        let seen = Script::new(seed, kinds).await?.play()?;
        for position in 0..expected.len().max(seen.len()) {
            let (by_threads, event) = (expected.get(position), seen.get(position));
            assert_eq!(by_threads, event, "script {script} differs with {kinds:?}");
        }
        for Event {
            syscall, arrival, ..
        } in expected
        {
            let caps = arrival.map_or(Vec::new(), |arrival| arrival.caps);
            counts.add("IPC syscalls compared", 1);
            counts.add("of them answered calls", (syscall == Call).into());
            counts.add(
                "of them with an unwrapped capability",
                caps.iter().any(Option::is_some).into(),
            );
            counts.add(
                "of them with another capability",
                caps.contains(&None).into(),
            );
        }
    }
    Ok(counts)
}

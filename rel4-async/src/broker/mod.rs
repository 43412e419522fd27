//! The broker: a thread of the root that knows every process, connects clients to servers, owns
//! their channels' memory, and cleans up after a process that ends.
//!
//! It takes no part in the traffic on a channel. What it says of a channel it says in its own
//! replies, so no peer can forge or hide it. It trusts no request, and never waits for a process.

mod accounts;
mod alarm;
mod channels;
mod descendants;
mod handles;
mod listeners;
mod permissions;
mod processes;
mod relay;
mod stall;
mod threads;
mod time;

pub use permissions::Permissions;
pub use processes::{Arrival, ExitStatus, ResetHook, Running, give_caps, new_process, submit};

use crate::base::facts;
use crate::cap::{Endpoint, Notification, Rights};
use crate::loader::BrokerCaps;
use crate::memory::{self, Typed};
use crate::protocol::{self, BROKER_PRIORITY, Id, Page, ROOT, Refusal, Request, Words};
use crate::sel4::{self, Message};
use crate::thread::Builder;
use crate::{Result, reactor, syscall};
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use serde::Serialize;
use spin::Once;

static CAPS: Once<BrokerCaps> = Once::new();

type Reply<T> = Result<T, Refusal>;

#[derive(Default)]
struct Broker {
    processes: BTreeMap<u64, processes::Process>,
    threads: BTreeMap<Id, threads::Thread>,
    listeners: BTreeMap<String, Vec<listeners::Listener>>,
    channels: BTreeMap<Id, channels::Channel>,
    /// By their holders.
    handles: BTreeMap<(u64, Id), handles::Right>,
    granted_memory: BTreeMap<u64, Vec<(String, handles::Right)>>,
    accounts: accounts::Accounts,
    rtc: Option<alarm::Rtc>,
    last_id: Id,
    /// In ticks, under MCS.
    work_began: u64,
}

pub fn caps() -> BrokerCaps {
    *CAPS.get().expect("the root has a broker")
}

/// Makes the broker's capabilities, and returns the root's own two.
pub async fn set_up() -> Result<(Endpoint, Notification)> {
    let endpoint = memory::allocate_for_sdk::<Endpoint>().await?.leak();
    let doorbell = memory::allocate_for_sdk::<Notification>().await?.leak();
    CAPS.call_once(|| BrokerCaps { endpoint, doorbell });
    Ok((
        (Typed::mint(endpoint, Rights::all(), protocol::badge(ROOT)).await?).leak(),
        (Typed::mint(doorbell, Rights::WRITE, protocol::doorbell_badge(ROOT)).await?).leak(),
    ))
}

pub async fn start() -> Result<()> {
    let builder = Builder::new().priority(BROKER_PRIORITY).system();
    (builder
        .clone()
        .name("broker")
        .start_runtime(false, serve, drop))
    .await?;
    relay::start(builder).await
}

/// The broker has a runtime only to batch its own syscalls: between requests it blocks.
async fn serve() {
    let mut broker = Broker::default();
    broker.processes.insert(ROOT, processes::Process::root());
    if !facts::machine().extensions {
        broker.rtc = alarm::Rtc::new().await.ok();
    }
    syscall::set_policy(syscall::Policy::OwnCore);
    let mut message = Message::new();
    loop {
        let badge = caps().endpoint.recv_blocking(&mut message);
        let process = badge as u64 >> 1;
        broker.begin_work();
        if badge & 1 == 0 {
            broker.signal_due_alarms();
        } else if process == relay::PROCESS {
            broker.serve_pages(message.words()[0]).await;
            sel4::reply_blocking(&Message::new());
        } else if !broker.processes.contains_key(&process) {
            // Sent by a process that has been killed since.
        } else if let Some(fault) = message.fault() {
            broker.end(process, ExitStatus::Faulted(fault));
        } else {
            let words = message.words();
            let words = if message.label == protocol::LABEL {
                words
            } else {
                &[]
            };
            let request = protocol::decode(words);
            // This cannot be in `handle`, because `serve_page` calls that.
            if let Ok(Request::ServePage { thread }) = request
                && broker.thread(process, thread).is_ok()
            {
                broker.serve_page(thread).await;
            }
            sel4::reply_blocking(&protocol::message(&broker.answer(process, request).await));
        }
        broker.drop_own_handles();
        broker.charge_work(process);
        // The runtime may have taken the RTC's signal while it served the request.
        while reactor::current().take_pending() & reactor::vectors::BROKER.bit() != 0 {
            broker.signal_due_alarms();
        }
    }
}

fn encode(reply: Reply<impl Serialize>) -> Words {
    protocol::encode(&reply)
}

/// The reply to a request that cannot fail.
fn done(action: impl FnOnce()) -> Words {
    action();
    encode(Ok(()))
}

impl Broker {
    /// Answers the requests that the threads of the processes with these doorbell badges have published.
    async fn serve_pages(&mut self, badges: usize) {
        let signalled = (self.processes.iter())
            .filter(|&(&id, _)| protocol::doorbell_badge(id) & badges != 0)
            .flat_map(|(_, process)| process.threads.iter().copied());
        let has_requests = |id: &Id| self.threads[id].has_requests();
        let busy = Vec::from_iter(signalled.filter(has_requests));
        if busy.is_empty() {
            self.charge_doorbell(badges);
        }
        for id in busy {
            self.serve_page(id).await;
        }
    }

    async fn serve_page(&mut self, id: Id) {
        self.read_page(id);
        // No more, since a request may read the page again. Later ones have their own doorbell.
        for _ in 0..Page::CAPACITY {
            // Any request may end the thread.
            let next =
                |thread: &mut threads::Thread| Some((thread.process, thread.requests.pop_front()?));
            let Some((process, request)) = self.threads.get_mut(&id).and_then(next) else {
                break;
            };
            let answer = self.answer(process, protocol::decode(&request)).await;
            (self.threads.get(&id)).inspect(|thread| thread.answer(answer));
            self.charge_work(process);
        }
    }

    async fn answer(&mut self, process: u64, request: Result<Request<'_>>) -> Words {
        let answer = match request {
            Ok(request) => self.handle(process, request).await,
            Err(error) => encode(Reply::<()>::Err(error.into())),
        };
        // What the request has freed is free when the caller goes on.
        syscall::settle();
        answer
    }

    async fn handle(&mut self, process: u64, request: Request<'_>) -> Words {
        match request {
            Request::Register {
                page,
                notification,
                doorbell,
                core,
            } => encode(
                self.register(process, page, notification, doorbell, core)
                    .await,
            ),
            Request::Unregister { thread } => encode(
                self.thread(process, thread)
                    .map(drop)
                    .map(|()| self.unregister(thread)),
            ),
            Request::NextEvent { thread } => encode(
                self.thread(process, thread)
                    .map(threads::Thread::next_event),
            ),
            Request::Alarm { thread, deadline } => {
                encode(self.set_alarm(process, thread, deadline))
            }
            Request::Listen {
                thread,
                name,
                options,
            } => encode(self.listen(process, thread, name, options)),
            Request::Unlisten { listener } => done(|| self.unlisten(process, listener)),
            Request::Connect {
                thread,
                name,
                protocol,
            } => encode(self.connect(process, thread, name, protocol).await),
            Request::Open {
                channel,
                side,
                address,
                slots,
            } => encode(self.open(process, channel, side, address, slots).await),
            Request::Close { channel, side } => encode(
                self.check_end(process, channel, side)
                    .map(|()| self.close(channel, side)),
            ),
            Request::Release { channel, side } => encode(
                self.check_end(process, channel, side)
                    .map(|()| self.release(channel, side)),
            ),
            Request::IsClosed { channel, side } => encode(self.is_closed(process, channel, side)),
            Request::Exit { status } => done(|| self.end(process, ExitStatus::Exited(status))),
            Request::Handle(request) => self.handle_rights(process, request).await,
            Request::ServePage { .. } => done(|| ()),
            Request::Child(request) => self.handle_child(process, request).await,
            Request::Stall { .. } | Request::Inspect { .. } if process != ROOT => {
                encode(Reply::<()>::Err(Refusal::Denied))
            }
            Request::Stall { nth } => encode(self.report_stall(nth).await),
            Request::Inspect { nth } => encode(self.inspect(nth).await),
        }
    }

    fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }
}

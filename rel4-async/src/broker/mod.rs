//! The broker: a thread of the root that knows every process, connects clients to servers, owns
//! their channels' memory, and cleans up after a process that ends.
//!
//! It takes no part in the traffic on a channel. What it says of a channel it says in its own
//! replies, so no peer can forge or hide it. It trusts no request, and never waits for a process.

mod alarm;
mod channels;
pub mod link;
mod news;
mod processes;
pub mod protocol;
mod stall;
mod threads;

pub use processes::{Arrival, Permissions, endpoint, submit};

use crate::cap::Endpoint;
use crate::process::ExitStatus;
use crate::sel4::{self, Message};
use crate::thread::{Backend, Builder};
use crate::{Result, boot, runtime, syscall};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use protocol::{Id, Refusal, Request};
use serde::Serialize;

/// The root's process number.
pub const ROOT: u64 = 0;
/// Above any program that might spin, and below the root's fault monitor.
pub const PRIORITY: u8 = 254;

/// The badge of a process's messages. Bit 0 tells them from signals, whose badges never have it.
pub const fn badge(process: u64) -> usize {
    (process as usize) << 1 | 1
}

type Reply<T> = Result<T, Refusal>;

#[derive(Default)]
struct Broker {
    processes: BTreeMap<u64, processes::Process>,
    threads: BTreeMap<Id, threads::Thread>,
    listeners: BTreeMap<String, channels::Listener>,
    channels: BTreeMap<Id, channels::Channel>,
    rtc: Option<alarm::Rtc>,
    last_id: Id,
}

pub async fn start(endpoint: Endpoint) -> Result<()> {
    processes::set_up(endpoint).await?;
    let builder = Builder::new()
        .name("broker")
        .priority(PRIORITY)
        .backend(Backend::Notify);
    let (thread, parts) = builder.build_with_runtime().await?;
    thread.start(Box::new(move || {
        runtime::run(parts, move || serve(endpoint))
    }))?;
    core::mem::forget(thread);
    Ok(())
}

/// The broker has a runtime only to batch its own syscalls: between requests it blocks.
async fn serve(endpoint: Endpoint) {
    let mut broker = Broker::default();
    broker.processes.insert(ROOT, processes::Process::root());
    if !boot::machine().extensions {
        broker.rtc = alarm::Rtc::new().await.ok();
    }
    syscall::set_policy(syscall::Policy::OwnCore);
    let mut message = Message::new();
    loop {
        let badge = endpoint.recv_blocking(&mut message);
        let process = badge as u64 >> 1;
        if badge & 1 == 0 {
            broker.ring_due_alarms();
        } else if !broker.processes.contains_key(&process) {
            // Sent by a process that has been killed since.
        } else if let Some(fault) = message.fault() {
            broker.end(process, ExitStatus::Faulted(fault));
        } else {
            let reply = match protocol::decode(&message) {
                Ok(request) => broker.handle(process, request).await,
                Err(error) => encode(Reply::<()>::Err(error.into())),
            };
            // What the request has freed is free when the caller goes on.
            syscall::settle();
            sel4::reply_blocking(&reply);
        }
        // The runtime may have taken the RTC's signal while it served the request.
        if runtime::current().vectors.take(runtime::vectors::BROKER) {
            broker.ring_due_alarms();
        }
    }
}

fn encode(reply: Reply<impl Serialize>) -> Message {
    protocol::encode(&reply).expect("every reply fits a message")
}

/// The reply to a request that cannot fail.
fn done(action: impl FnOnce()) -> Message {
    action();
    encode(Ok(()))
}

impl Broker {
    async fn handle(&mut self, process: u64, request: Request<'_>) -> Message {
        match request {
            Request::Register {
                news,
                notification,
                doorbell,
                core,
            } => encode(
                self.register(process, news, notification, doorbell, core)
                    .await,
            ),
            Request::Unregister { thread } => encode(
                self.thread(process, thread)
                    .map(drop)
                    .map(|()| self.unregister(thread)),
            ),
            Request::NextEvent { thread } => encode(
                self.thread(process, thread)
                    .map(|thread| thread.events.pop_front()),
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
                first_slot,
            } => encode(self.open(process, channel, side, address, first_slot).await),
            Request::Close { channel, side } => encode(
                self.check_end(process, channel, side)
                    .map(|()| self.close(channel, side)),
            ),
            Request::Release { channel, side } => encode(
                self.check_end(process, channel, side)
                    .map(|()| self.release(channel, side)),
            ),
            Request::Exit { status } => done(|| self.end(process, ExitStatus::Exited(status))),
            Request::Adopt
            | Request::Kill { .. }
            | Request::Stall { .. }
            | Request::Inspect { .. }
                if process != ROOT =>
            {
                encode(Reply::<()>::Err(Refusal::Denied))
            }
            Request::Adopt => done(|| self.adopt()),
            Request::Kill { process } => done(|| self.end(process, ExitStatus::Killed)),
            Request::Stall { nth } => encode(self.report_stall(nth).await),
            Request::Inspect { nth } => encode(self.inspect(nth).await),
        }
    }

    fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }
}

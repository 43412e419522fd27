//! The serving end of a service.

use super::budget;
use super::call::{Call, label};
use super::current::Current;
use super::dispatch::Dispatch;
use super::spec::Kind;
use super::supervisor::Supervisor;
use crate::base::task::boxed;
use crate::base::{OnDrop, facts};
use crate::channel::{Ended, Request, Subject};
use crate::ipc::Server;
use crate::ipc::handle::Permit;
use crate::sync::WakerCell;
use crate::{Error, Resource, Result, task};
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::any::TypeId;
use core::cell::{Cell, RefCell};
use core::convert::Infallible;
use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::Poll;
use futures_util::StreamExt;
use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;

/// A server whose requests are taken by one worker at a time, the *receiver*. While handlers finish
/// at once it goes on to the next request, so such calls allocate and move nothing. When a handler
/// waits, a new worker becomes the receiver, and the old one ends with that handler.
struct Workers<'a, D> {
    server: &'a Server,
    service: &'a D,
    supervisor: Supervisor,
    receiver: Cell<u64>,
    receiver_is_busy: Cell<bool>,
    /// By their channels and tokens.
    streams: RefCell<BTreeMap<(u64, usize), Rc<Pull>>>,
}

/// Where a stream's worker finds the client's request for more items.
#[derive(Default)]
struct Pull {
    request: Cell<Option<Request>>,
    worker: WakerCell,
}

impl Pull {
    fn next(&self) -> impl Future<Output = Request> + Unpin {
        poll_fn(|task| {
            self.worker
                .register(task.waker(), &"a client to want more of a stream");
            self.request.take().map_or(Poll::Pending, Poll::Ready)
        })
    }
}

#[inline(always)]
fn reply(request: Request, call: &mut Call, outcome: Result<()>) {
    if let Err(error) = outcome {
        call.set_failure(error);
    }
    let had_attachments = call.message.has_attachments();
    // It fails only if the client has gone, and a one-way message has no reply.
    _ = request.reply(&mut call.message);
    if had_attachments && call.message.has_attachments() {
        call.clear();
    }
}

/// Polls a handler once. Also gives the memory that its decoded arguments take.
#[inline(always)]
fn first_poll<F: Future>(
    request: &Request,
    mut handler: Pin<&mut F>,
) -> impl Future<Output = (Poll<F::Output>, usize)> {
    poll_fn(move |task| {
        let arguments = Cell::new(0);
        let poll = Current::Remote(request, &arguments).enter(|| handler.as_mut().poll(task));
        Poll::Ready((poll, arguments.get()))
    })
}

impl<D: Dispatch> Workers<'_, D> {
    async fn work(&self, number: u64) {
        let mut call = Call::new(0, D::SPEC.max_bytes);
        while self.receiver.get() == number {
            self.receiver_is_busy.set(false);
            let request = self.server.recv(&mut call.message).await;
            self.receiver_is_busy.set(true);
            call.caller = request.caller();
            if const { D::SPEC.has_streams() } {
                if call.method() == label::NEXT {
                    self.pull(request, &mut call);
                    continue;
                } else if D::SPEC.kind(call.method()) == Kind::Stream {
                    boxed(|| self.stream(request, &mut call)).await;
                    continue;
                }
            }
            // In this function and not one of its own, whose future would have to be set up and dropped.
            let (supervisor, method) = (&self.supervisor, call.method());
            let outcome = 'answer: {
                if supervisor.must_admit(&request, &call)
                    && let Err(error) = boxed(|| supervisor.admit(&request, &mut call)).await
                {
                    break 'answer Err(error);
                }
                let mut handler = pin!(self.service.dispatch(&mut call));
                match first_poll(&request, handler.as_mut()).await {
                    // Apart, or the common case too would copy the bytes of an error.
                    (Poll::Ready(Ok(())), _) => Ok(()),
                    (Poll::Ready(Err(error)), _) => Err(error),
                    (Poll::Pending, arguments) => {
                        boxed(|| self.wait(&request, method, arguments, handler)).await
                    }
                }
            };
            let outcome = match outcome {
                Ok(()) if call.has_more() => {
                    boxed(|| supervisor.finish_reply(&request, &mut call)).await
                }
                outcome => outcome,
            };
            call.message.label = label::DONE;
            reply(request, &mut call, outcome);
        }
    }

    /// The rest of a handler that did not finish at once.
    async fn wait(
        &self,
        request: &Request,
        method: u32,
        argument_bytes: usize,
        handler: Pin<&mut (dyn Future<Output = Result<()>> + '_)>,
    ) -> Result<()> {
        let supervisor = &self.supervisor;
        let bytes = supervisor.handler_bytes + argument_bytes;
        let _charge = supervisor.calls.charge(request.caller().process, bytes);
        let mut ended = match D::SPEC.kind(method) {
            Kind::DropWithCall => request.ended(),
            // A handler that waited for ever would keep a dead client's channel, and its memory.
            _ => Ended::new(request.channel(), Subject::Connection),
        };
        supervisor.run(request, &mut ended, handler, true).await
    }

    /// Passes a request for more items to its stream. With no such stream it goes unanswered.
    fn pull(&self, request: Request, call: &mut Call) {
        let key = call
            .message
            .words()
            .first()
            .map(|&token| (request.channel().id, token));
        call.clear();
        let pull = key.and_then(|key| self.streams.borrow().get(&key).cloned());
        if let Some(pull) = pull {
            pull.request.set(Some(request));
            pull.worker.wake();
        }
    }

    /// Opens a stream, and answers the requests for its items until either side ends it.
    async fn stream(&self, request: Request, call: &mut Call) {
        let (supervisor, channel, process) = (
            &self.supervisor,
            request.channel().clone(),
            call.caller.process,
        );
        let arguments = match supervisor.admit(&request, call).await {
            Ok(charge) => charge,
            Err(error) => return reply(request, call, Err(error)),
        };
        let outlet = call.outlet();
        outlet.set_budget(&supervisor.streams, process);
        let mut opening = core::mem::replace(call, Call::new(label::DONE, D::SPEC.max_bytes));
        let mut handler = boxed(|| self.service.dispatch(&mut opening));
        let fixed_bytes = size_of_val(&*handler) + 2 * supervisor.handler_bytes;
        let footprint = || fixed_bytes + outlet.stream_bytes();
        let opened = {
            let mut first_step = outlet.step(handler.as_mut());
            // Only the first poll shows the size of the handler.
            let mut waiting = None;
            let counted = poll_fn(|task| {
                let poll = Pin::new(&mut first_step).poll(task);
                if poll.is_pending() && waiting.is_none() {
                    waiting = Some(supervisor.calls.charge(process, footprint()));
                }
                poll
            });
            supervisor
                .run(&request, &mut request.ended(), pin!(counted), false)
                .await
        };

        let (key, pull) = ((channel.id, outlet.token()), Rc::new(Pull::default()));
        let bytes = arguments.resize(0) + footprint();
        let refusal = match opened {
            Err(error) => Some(error),
            Ok(_) if self.streams.borrow().contains_key(&key) => Some(Error::Encoding),
            Ok(_) if !supervisor.streams.has_room(process, bytes) => {
                Some(Error::OutOf(Resource::Streams))
            }
            Ok(_) => None,
        };
        reply(request, call, refusal.map_or(Ok(()), Err));
        if refusal.is_some() {
            return;
        }
        let _charge = supervisor.streams.charge(process, bytes);
        self.streams.borrow_mut().insert(key, pull.clone());
        let _entry = OnDrop(|| drop(self.streams.borrow_mut().remove(&key)));

        let mut ended = Ended::new(&channel, Subject::Stream(outlet.token()));
        while let Either::Right((request, _)) = select(&mut ended, pull.next()).await {
            let step = supervisor
                .run(
                    &request,
                    &mut ended,
                    pin!(outlet.step(handler.as_mut())),
                    false,
                )
                .await;
            let has_items = matches!(step, Ok(Some(_)));
            let mut outcome = step.map(|batch| call.set_batch(batch));
            if call.has_more() {
                outcome = supervisor.finish_reply(&request, call).await;
            }
            reply(request, call, outcome);
            if !has_items || outcome.is_err() {
                break;
            }
        }
    }
}

/// Serves until it is dropped. Handlers run concurrently, within the calling task.
pub async fn serve<D: Dispatch>(name: &str, is_shared: bool, service: D) -> Result<Infallible> {
    let options = D::SPEC.options();
    let server = Server::listen_with(name, if is_shared { options.shared() } else { options })?;
    budget::check_process(name, D::SPEC);
    let servers = if is_shared { facts::machine().cores } else { 1 };
    Ok(run(&server, &service, supervisor_for::<D>(servers)).await)
}

/// Serves the holders of the permit, in a task of this thread, until the last has gone. That task
/// counts against `client`, if the permit is for one.
pub async fn serve_unnamed<D: Dispatch>(service: Rc<D>, client: Option<u64>) -> Result<Permit> {
    /// The task, and the server's inbox and name.
    const BESIDE_HANDLER: usize = 1024;
    let (server, permit) = Server::unnamed(D::SPEC.options()).await?;
    // One budget for all of a type, or a client would get another with each that it is passed.
    let supervisor = Server::common(TypeId::of::<D>(), || supervisor_for::<D>(1));
    let bytes =
        (size_of::<D>() + supervisor.handler_bytes + BESIDE_HANDLER).max(supervisor.handle_bytes);
    let charge = match client {
        Some(process) if !supervisor.streams.has_room(process, bytes) => {
            return Err(Error::OutOf(Resource::Memory));
        }
        _ => client.map(|process| supervisor.streams.charge(process, bytes)),
    };
    task::spawn(async move {
        let _charge = charge;
        let serving = run(&server, &*service, Supervisor::clone(&supervisor));
        let unused = server.inbox.until_unused.take(&"a request");
        select(pin!(serving), pin!(unused)).await;
    });
    Ok(permit)
}

fn supervisor_for<D: Dispatch>(servers: usize) -> Supervisor {
    /// The list that a waiting worker is in, and the future that supervises its handler.
    const BESIDE_WORKER: usize = 384;
    fn future_bytes<'a, A: 'a, F>(_: fn(&'a A, u64) -> F) -> usize {
        size_of::<F>()
    }
    Supervisor::new(
        D::SPEC,
        servers,
        future_bytes(Workers::<D>::work) + BESIDE_WORKER,
    )
}

async fn run<D: Dispatch>(server: &Server, service: &D, supervisor: Supervisor) -> Infallible {
    let workers = Workers {
        server,
        service,
        supervisor,
        receiver: Cell::new(0),
        receiver_is_busy: Cell::new(false),
        streams: RefCell::default(),
    };
    if D::WANTS_DISCONNECTS {
        server.inbox.keep_departed();
    }
    let mut receiver = boxed(|| workers.work(0));
    let mut waiting = FuturesUnordered::new();
    poll_fn(|task| {
        while receiver.as_mut().poll(task).is_pending() && workers.receiver_is_busy.get() {
            workers.receiver.update(|number| number + 1);
            let next = boxed(|| workers.work(workers.receiver.get()));
            waiting.push(core::mem::replace(&mut receiver, next));
        }
        while !waiting.is_empty() && waiting.poll_next_unpin(task).is_ready() {}
        while D::WANTS_DISCONNECTS
            && let Some(caller) = server.inbox.next_departed()
        {
            service.disconnected(caller);
        }
        Poll::Pending
    })
    .await
}

//! The `uintc` backend. All but the first test need the QEMU fork.
#![allow(unsafe_code)]

use crate::support::{entries, refusal, require};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::arch::asm;
use core::hint::spin_loop;
use core::pin::pin;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use futures_util::FutureExt;
use rel4::cap::{Capability, Frame, Notification, Rights, SenderTable, Tcb, UintrReceiver};
use rel4::ipc::{Client, Message, Server};
use rel4::memory::{self, Mapping, Owned, Slot, allocate};
use rel4::syscall::{Policy, set_policy};
use rel4::thread::{self, Backend, Builder, JoinHandle};
use rel4::{Env, KernelError, Result, task};
use rel4_sys::extension::MAX_SENT_VECTOR;
use rel4_sys::hardware::uintc::{SEND_A0, UIE, USCRATCH, USTATUS, UTVEC};
use rel4_sys::trap;
use uintr_rt::{Doorbell, Receiver, Sleep, Vector};

const VECTOR: Vector = Vector::new(MAX_SENT_VECTOR);
const NO_UINTC: &str = "no UINTC";

/// What a plain thread needs to send and to receive.
struct Objects {
    notification: Owned<Notification>,
    /// The notification, badged for [`VECTOR`].
    badged: Slot,
    receiver: Owned<UintrReceiver>,
    table: Owned<SenderTable>,
    page: Mapping,
}

impl Objects {
    async fn new() -> Result<Arc<Self>> {
        let notification = allocate::<Notification>().await?;
        Ok(Arc::new(Self {
            badged: Slot::mint(*notification, Rights::WRITE, VECTOR.bit()).await?,
            notification,
            receiver: allocate().await?,
            table: allocate().await?,
            page: memory::map(1).await?,
        }))
    }

    fn attach(&self, thread: Tcb) -> Result<()> {
        let control = Env::get().uintc_control().unwrap();
        control.uintr_attach_receiver_blocking(thread, *self.receiver, *self.table)?;
        thread.tcb_bind_notification_blocking(*self.notification)
    }

    /// Returns once the thread is attached, and about to run `body`.
    async fn start<T: Send + 'static>(
        self: &Arc<Self>,
        builder: Builder,
        body: impl FnOnce(&Self, &Receiver) -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        let (own, (ready, is_ready)) = (self.clone(), async_channel::bounded(1));
        let thread = builder.spawn_blocking(move || {
            own.attach(thread::tcb()).unwrap();
            // SAFETY: the notification has just been bound. It and the page outlive the receiver.
            let receiver = unsafe {
                Receiver::new(own.notification.cptr(), true).exporting(own.page.address())
            };
            // SAFETY: the thread is attached, and `receiver` stays in this frame.
            unsafe { receiver.attach(Backend::Uintc) };
            ready.try_send(()).unwrap();
            body(&own, &receiver)
        });
        let thread = thread.await?;
        is_ready.recv().await.unwrap();
        Ok(thread)
    }

    /// A doorbell of `peer`, for the thread of `self`.
    fn doorbell(&self, entry: u8, peer: &Self) -> Doorbell {
        (self
            .table
            .sender_table_set_blocking(entry, peer.badged.get().unwrap()))
        .unwrap();
        let plain = Doorbell::new(peer.badged.cptr(), VECTOR);
        // SAFETY: each test keeps the peer's page for as long as it signals.
        unsafe { plain.import(Backend::Uintc, peer.page.address()) }.through(entry)
    }
}

/// The bare instruction, with no kernel to fall back on.
fn send(entry: usize) {
    // SAFETY: it changes only the controller.
    unsafe { asm!(".4byte {}", const SEND_A0, in("a0") entry) };
}

fn claim(receiver: &Receiver) -> usize {
    receiver.look();
    receiver.take()
}

fn wait_for(condition: impl Fn() -> bool) {
    while !condition() {
        thread::yield_now();
    }
}

fn on_last_core() -> Builder {
    Builder::new().core(Env::get().cores() - 1)
}

#[rel4::test]
async fn a_machine_without_the_controller_falls_back(env: Env) -> Result<()> {
    let thread = Builder::new().backend(Backend::Uintc);
    let backend = thread.spawn(async || thread::backend()).await?.await;
    let objects = [
        allocate::<UintrReceiver>().await.map(drop),
        allocate::<SenderTable>().await.map(drop),
    ];
    if env.uintc_control().is_some() {
        assert_eq!((backend, objects), (Backend::Uintc, [Ok(()), Ok(())]));
        // Programs of earlier releases take this for the right to guest files.
        assert!(env.uintr_control().is_none());
    } else {
        assert_eq!(backend, Backend::Notify);
        let unknown_type = KernelError::InvalidArgument { argument: 0 };
        assert_eq!(objects.map(refusal), [unknown_type; 2]);
    }
    Ok(())
}

#[rel4::test]
async fn a_send_its_delivery_and_its_return_take_no_kernel_entry(env: Env) -> Result<()> {
    const ROUNDS: usize = 200;
    static RECEIVED: AtomicUsize = AtomicUsize::new(0);
    require!(env.uintc_control().is_some(), NO_UINTC);
    // Only the handler changes what this reads.
    let receive = |receiver: &Receiver| {
        if receiver.has_pending() && receiver.take() == VECTOR.bit() {
            RECEIVED.fetch_add(1, SeqCst);
        }
    };
    let (sender, mut target, mut other) = (Objects::new().await?, None, None);
    // On one core only the sender itself can be running.
    if env.cores() > 1 {
        let busy = move |_: &Objects, receiver: &Receiver| {
            while RECEIVED.load(SeqCst) < 3 * ROUNDS {
                receive(receiver);
            }
            receiver.interrupts()
        };
        let objects = target.insert(Objects::new().await?);
        other = Some(objects.start(Builder::new().core(1), busy).await?);
    }
    let measure = move |own: &Objects, receiver: &Receiver| {
        let doorbell = own.doorbell(7, target.as_deref().unwrap_or(own));
        let entries_of_rounds = |_| {
            let before = entries();
            for _ in 0..ROUNDS {
                let received = RECEIVED.load(SeqCst);
                doorbell.send_signal();
                while RECEIVED.load(SeqCst) == received {
                    receive(receiver);
                }
            }
            entries() - before
        };
        // The test's thread goes to sleep during one measurement at most, and the watchdog wakes in one.
        let fewest = (0..3).map(entries_of_rounds).min();
        (fewest, receiver.interrupts())
    };
    let below_the_test = Builder::new().priority(thread::DEFAULT_PRIORITY - 1);
    let (fewest, mut interrupts) = sender.start(below_the_test, measure).await?.await;
    if let Some(other) = other {
        interrupts += other.await;
    }
    assert!(interrupts >= 3 * ROUNDS);
    assert_eq!(fewest, Some(1), "reading the counters is the only entry");
    Ok(())
}

#[rel4::test]
async fn an_entry_sends_only_what_its_capability_names_until_that_is_revoked(
    env: Env,
) -> Result<()> {
    require!(env.uintc_control().is_some(), NO_UINTC);
    let body = |own: &Objects, receiver: &Receiver| {
        let send_all = || (0..1024).for_each(send);
        send_all();
        assert_eq!(claim(receiver), 0);
        own.doorbell(255, own);
        send_all();
        assert_eq!(claim(receiver), VECTOR.bit());
        own.table.sender_table_clear_blocking(255).unwrap();
        send_all();
        assert_eq!(claim(receiver), 0);

        own.doorbell(0, own);
        send(0);
        assert_eq!(claim(receiver), VECTOR.bit());
        // SAFETY: the only capability made from this one is the entry's.
        unsafe { own.badged.path().cnode_revoke_blocking() }.unwrap();
        send_all();
        assert_eq!(claim(receiver), 0);
    };
    Objects::new()
        .await?
        .start(on_last_core(), body)
        .await?
        .await;
    Ok(())
}

#[rel4::test]
async fn a_wrong_capability_makes_no_entry(env: Env) -> Result<()> {
    require!(env.uintc_control().is_some(), NO_UINTC);
    let (own, thread) = (Objects::new().await?, allocate::<Tcb>().await?);
    let set = async |rights, badge| {
        let slot = Slot::mint(*own.notification, rights, badge).await?;
        own.table.sender_table_set(0, slot.get().unwrap()).await
    };
    let refused = async |rights, badge| refusal(set(rights, badge).await);
    assert_eq!(
        refused(Rights::WRITE, 2).await,
        KernelError::IllegalOperation
    );
    own.attach(*thread)?;
    let invalid = KernelError::InvalidCapability { capability: 1 };
    for (rights, badge) in [(Rights::READ, 2), (Rights::WRITE, 0), (Rights::WRITE, 6)] {
        assert_eq!(refused(rights, badge).await, invalid);
    }
    let out_of_range = KernelError::RangeError { min: 1, max: 30 };
    for badge in [1, 1 << 31] {
        assert_eq!(refused(Rights::WRITE, badge).await, out_of_range);
    }
    set(Rights::WRITE, 2).await?;
    assert_eq!(refused(Rights::WRITE, 4).await, KernelError::DeleteFirst);
    Ok(())
}

#[rel4::test]
async fn an_entry_never_reaches_a_later_receiver(env: Env) -> Result<()> {
    require!(env.uintc_control().is_some(), NO_UINTC);
    let (own, gone) = (Objects::new().await?, Objects::new().await?);
    let thread = allocate::<Tcb>().await?;
    gone.attach(*thread)?;
    own.doorbell(0, &gone);
    thread.tcb_detach_uintr().await?;
    let body = |_: &Objects, receiver: &Receiver| {
        send(0);
        claim(receiver)
    };
    assert_eq!(own.start(Builder::new(), body).await?.await, 0);
    Ok(())
}

#[rel4::test]
async fn the_interrupt_registers_go_with_their_thread(env: Env) -> Result<()> {
    static SENT: AtomicBool = AtomicBool::new(false);
    require!(env.uintc_control().is_some(), NO_UINTC);
    fn registers() -> [usize; 4] {
        let (status, enabled, vector, scratch);
        // SAFETY: reading them has no effect.
        unsafe {
            asm!(
                "csrr {}, {USTATUS}", "csrr {}, {UIE}", "csrr {}, {UTVEC}", "csrr {}, {USCRATCH}",
                out(reg) status, out(reg) enabled, out(reg) vector, out(reg) scratch,
                USTATUS = const USTATUS, UIE = const UIE, UTVEC = const UTVEC, USCRATCH = const USCRATCH,
            )
        };
        [status, enabled, vector, scratch]
    }
    // The three share a core, so the send finds its receiver ready to run, but not running.
    let (target, sender) = (Objects::new().await?, Objects::new().await?);
    let receive = |_: &Objects, receiver: &Receiver| {
        let [_, enabled, vector, scratch] = registers();
        wait_for(|| SENT.load(SeqCst));
        assert_eq!(
            registers(),
            [1 << 4, enabled, vector, scratch],
            "masked by the handler"
        );
        (receiver.interrupts(), receiver.take())
    };
    let receiving = target.start(on_last_core(), receive).await?;
    let plain = on_last_core().spawn_blocking(|| {
        wait_for(|| {
            assert_eq!(registers(), [0; 4]);
            send(1);
            SENT.load(SeqCst)
        })
    });
    let plain = plain.await?;
    let send_once = move |own: &Objects, receiver: &Receiver| {
        let (before, doorbell) = (registers(), own.doorbell(0, &target));
        // The plain thread would reach this one if it were left with either table.
        own.doorbell(1, own);
        target.doorbell(1, own);
        (0..10).for_each(|_| thread::yield_now());
        doorbell.send_signal();
        SENT.store(true, SeqCst);
        (0..10).for_each(|_| thread::yield_now());
        assert_eq!(registers(), before);
        (receiver.interrupts(), claim(receiver))
    };
    assert_eq!(sender.start(on_last_core(), send_once).await?.await, (0, 0));
    assert_eq!(receiving.await, (1, VECTOR.bit()));
    plain.await;
    Ok(())
}

#[rel4::test]
async fn interrupts_follow_a_thread_to_another_core(env: Env) -> Result<()> {
    require!(env.uintc_control().is_some(), NO_UINTC);
    let body = move |own: &Objects, receiver: &Receiver| {
        let doorbell = own.doorbell(0, own);
        for core in (0..env.cores()).rev() {
            thread::tcb().tcb_set_affinity_blocking(core).unwrap();
            doorbell.send_signal();
            wait_for(|| receiver.has_pending());
            assert_eq!(receiver.take(), VECTOR.bit());
        }
    };
    Objects::new()
        .await?
        .start(Builder::new(), body)
        .await?
        .await;
    Ok(())
}

/// The pauses move each send across the peer's way into its sleep, which no timer ends.
#[rel4::test]
async fn no_send_that_races_with_a_sleep_is_lost(env: Env) -> Result<()> {
    const TURNS: usize = 40_000;
    static ATTACHED: AtomicUsize = AtomicUsize::new(0);
    static TURN: AtomicUsize = AtomicUsize::new(0);
    require!(env.uintc_control().is_some(), NO_UINTC);
    let ends = [Objects::new().await?, Objects::new().await?];
    let mut threads = Vec::new();
    for side in 0..2 {
        let peer = ends[1 - side].clone();
        let take_turns = move |own: &Objects, receiver: &Receiver| {
            ATTACHED.fetch_add(1, SeqCst);
            wait_for(|| ATTACHED.load(SeqCst) == 2);
            let (doorbell, mut rng) = (
                own.doorbell(0, &peer),
                fastrand::Rng::with_seed(side as u64),
            );
            let mut pause = || (0..rng.u32(..400)).for_each(|_| spin_loop());
            for turn in (side..TURNS).step_by(2) {
                // A vector can come twice, so only the counter says whose turn it is.
                while (receiver.take(), TURN.load(SeqCst)).1 != turn {
                    pause();
                    receiver.sleep(Sleep::default());
                }
                pause();
                TURN.store(turn + 1, SeqCst);
                doorbell.send_signal();
            }
        };
        let builder = Builder::new().core(side % env.cores());
        threads.push(ends[side].start(builder, take_turns).await?);
    }
    for thread in threads {
        thread.await;
    }
    assert_eq!(TURN.load(SeqCst), TURNS);
    Ok(())
}

#[rel4::test]
async fn signalling_a_receiver_whose_page_is_gone_takes_the_kernel(env: Env) -> Result<()> {
    require!(env.uintc_control().is_some(), NO_UINTC);
    let unmapped = memory::map(1).await?.unmap().await?;
    let address = unmapped.address();
    let body = move |own: &Objects, receiver: &Receiver| {
        // SAFETY: nothing is mapped there, as after the page has been revoked.
        unsafe { own.doorbell(0, own).import(Backend::Uintc, address) }.send_signal();
        claim(receiver)
    };
    let vectors = Objects::new()
        .await?
        .start(Builder::new(), body)
        .await?
        .await;
    assert_eq!(vectors, VECTOR.bit());
    Ok(())
}

#[rel4::test]
async fn the_receivers_run_out_and_come_back_with_their_objects(env: Env) -> Result<()> {
    require!(env.uintc_control().is_some(), NO_UINTC);
    let backend_of_new_thread = async || {
        let thread = Builder::new().backend(Backend::Uintc);
        Ok::<_, rel4::Error>(thread.spawn(async || thread::backend()).await?.await)
    };
    let (control, mut all) = (env.uintc_control().unwrap(), Vec::new());
    let error = loop {
        let (thread, receiver, table) = (allocate().await?, allocate().await?, allocate().await?);
        match control
            .uintr_attach_receiver(*thread, *receiver, *table)
            .await
        {
            Ok(()) => all.push((Some(thread), Some(receiver), Some(table))),
            refused => break refusal(refused),
        }
    };
    assert_eq!(error, KernelError::NotEnoughMemory { free: 0 });
    assert!((500..=512).contains(&all.len()));
    assert_eq!(backend_of_new_thread().await?, Backend::Notify);
    // Each of the three objects ends the attachment.
    drop((all[0].0.take(), all[1].1.take(), all[2].2.take()));
    let mut again = Vec::new();
    for _ in 0..3 {
        let (objects, thread) = (Objects::new().await?, allocate::<Tcb>().await?);
        objects.attach(*thread)?;
        again.push((objects, thread));
    }
    drop((all, again));
    assert_eq!(backend_of_new_thread().await?, Backend::Uintc);
    Ok(())
}

#[rel4::test]
async fn the_worker_interrupts_an_owner_that_runs(env: Env) -> Result<()> {
    require!(env.uintc_control().is_some(), NO_UINTC);
    require!(env.cores() > 1, "one core");
    let frame = allocate::<Frame>().await?;
    let (cap, address) = (*frame, frame.page_get_address().await?);
    let main = async move || {
        set_policy(Policy::IdleCore);
        // A new thread's ring asks for a signal. The thread stays busy, so it never sleeps.
        let mut request = pin!(cap.page_get_address());
        let answer = loop {
            if let Some(answer) = request.as_mut().now_or_never() {
                break answer;
            }
            task::yield_now().await;
        };
        assert_eq!((answer, rel4::stats().sleeps), (Ok(address), 0));
        rel4::stats().interrupts
    };
    // The loop can find an answer in memory, or claim its vector, just before the handler would run.
    let mut interrupts = 0;
    for _ in 0..50 {
        let thread = Builder::new().backend(Backend::Uintc);
        interrupts += thread.spawn(main).await?.await;
    }
    assert_ne!(interrupts, 0);
    Ok(())
}

/// A busy thread does not look at a parked channel, so a call on one needs a doorbell.
#[rel4::test]
async fn a_call_interrupts_a_busy_server_with_no_kernel_entry(env: Env) -> Result<()> {
    require!(env.uintc_control().is_some(), NO_UINTC);
    require!(env.cores() > 1, "one core");
    let stay_busy = async || loop {
        task::yield_now().await;
    };
    let on_core = |core| Builder::new().core(core).backend(Backend::Uintc);
    let serve = async move || {
        let (server, _busy) = (Server::listen("uintc")?, rel4::spawn(stay_busy()));
        let mut message = Message::new();
        loop {
            let request = server.recv(&mut message).await;
            let is_last = message.label == 1;
            request.reply(&mut message)?;
            if is_last {
                return Ok::<_, rel4::Error>(rel4::stats().interrupts);
            }
        }
    };
    let call = async move || {
        let mut clients = Vec::new();
        for _ in 0..16 {
            clients.push(Client::connect("uintc").await?);
        }
        let (_busy, mut message, mut without_entry) = (rel4::spawn(stay_busy()), Message::new(), 0);
        for client in clients.iter().cycle() {
            let until = trap::ticks() + 10_000;
            while trap::ticks() < until {}
            let before = (rel4::stats().doorbells, entries());
            client.call(&mut message).await?;
            let made = entries() - before.1;
            without_entry += usize::from(made == 1 && rel4::stats().doorbells > before.0);
            if without_entry == 20 {
                break;
            }
        }
        message.label = 1;
        clients[0].call(&mut message).await
    };
    let server = on_core(1).spawn(serve).await?;
    on_core(0).spawn(call).await?.await?;
    assert_ne!(server.await?, 0);
    Ok(())
}

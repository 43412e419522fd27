//! User interrupts, on plain threads that have no runtime in the way.
#![allow(unsafe_code)]

use crate::support::{SCRATCH, entries, outcome, page_fault, peer, refusal, require};
use alloc::vec::Vec;
use core::hint::spin_loop;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use rel4::cap::{CapKind, Capability, Notification, Rights, Tcb};
use rel4::device::Mmio;
use rel4::memory::{self, Owned, Slot, allocate};
use rel4::process::{Access, ExitStatus, Fault};
use rel4::thread::{self, Backend, Builder, JoinHandle};
use rel4::time::{Duration, sleep};
use rel4::{Env, Error, KernelError, Resource, Result};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::trap;
use rel4_tests::sdk::WINDOW;
use uintr_rt::{Doorbell, Receiver, Sleep, Vector};

const VECTOR: Vector = Vector::new(63);
const FILES_PER_CORE: usize = 7;

/// A thread with a [`Receiver`], and the means to signal it.
struct Listener<T> {
    thread: JoinHandle<T>,
    doorbell: Doorbell,
    _parts: (Owned<Notification>, Slot, Slot, Option<Mmio>),
}

impl<T: Send + 'static> Listener<T> {
    /// Returns once the thread is about to run `body`.
    async fn start(builder: Builder, backend: Backend, body: fn(&Receiver) -> T) -> Result<Self> {
        let (notification, file) = (allocate::<Notification>().await?, Slot::new()?);
        let (own, path, env) = (*notification, file.path(), Env::get());
        let (ready, is_ready) = async_channel::bounded(1);
        let thread = builder.spawn_blocking(move || {
            thread::tcb().tcb_bind_notification_blocking(own).unwrap();
            // SAFETY: the notification has just been bound, and outlives the thread.
            let receiver = unsafe { Receiver::new(own.cptr(), env.has_extensions()) };
            if backend.exports_doorbell() {
                let control = env.uintr_control().unwrap();
                control.uintr_attach_blocking(thread::tcb(), path).unwrap();
            }
            // SAFETY: the thread is attached if it has to be, and `receiver` stays in this frame.
            unsafe { receiver.attach(backend) };
            ready.try_send(()).unwrap();
            body(&receiver)
        });
        let thread = thread.await?;
        is_ready.recv().await.unwrap();

        let badged = Slot::mint(own, Rights::WRITE, VECTOR.bit()).await?;
        let mut doorbell = Doorbell::new(badged.cptr(), VECTOR);
        let mut page = None;
        if let Some(frame) = file.get() {
            let address = page.insert(Mmio::map(frame).await?).as_ptr().addr();
            // SAFETY: the page stays mapped for as long as the doorbell lives.
            doorbell = unsafe { doorbell.import(backend, address) };
        }
        Ok(Self {
            thread,
            doorbell,
            _parts: (notification, badged, file, page),
        })
    }

    async fn join(mut self) -> T {
        (&mut self.thread).await
    }
}

fn sleep_until(deadline: u64) -> Sleep {
    Sleep {
        signal: None,
        requests: SleepFlags::empty(),
        deadline,
    }
}

fn backends(env: Env) -> impl Iterator<Item = Backend> {
    let aia = env.uintr_control().map(|_| Backend::Aia);
    aia.into_iter().chain([Backend::Notify])
}

#[rel4::test]
async fn a_handler_interrupts_a_busy_loop_with_no_kernel_entry(env: Env) -> Result<()> {
    const ROUNDS: usize = 50;
    static RECEIVED: AtomicUsize = AtomicUsize::new(0);
    static MEASURED: AtomicBool = AtomicBool::new(false);
    require!(env.uintr_control().is_some(), "no guest files");
    require!(env.cores() > 1, "one core");
    let busy = |receiver: &Receiver| {
        while !MEASURED.load(SeqCst) {
            // Only the handler changes what this reads.
            if receiver.has_pending() && receiver.take() == VECTOR.bit() {
                RECEIVED.fetch_add(1, SeqCst);
            }
        }
        receiver.interrupts()
    };
    let listener = Listener::start(Builder::new().core(1), Backend::Aia, busy).await?;
    // QEMU may skip the handler when a ring races with a tick, so this rings until it has run.
    let ring_until = |count| {
        while RECEIVED.load(SeqCst) < count {
            listener.doorbell.send_signal();
        }
    };
    ring_until(1);
    let measure = |_| {
        let before = entries();
        ring_until(RECEIVED.load(SeqCst) + ROUNDS);
        entries() - before
    };
    // The watchdog wakes at most once in a test, so one of two measurements is without it.
    let fewest = (0..2).map(measure).min();
    MEASURED.store(true, SeqCst);
    assert!(listener.join().await > 2 * ROUNDS);
    assert_eq!(fewest, Some(1), "reading the counters is the only entry");
    Ok(())
}

#[rel4::test]
async fn a_storm_costs_one_interrupt_until_the_receiver_looks(env: Env) -> Result<()> {
    static STORM_OVER: AtomicBool = AtomicBool::new(false);
    require!(env.uintr_control().is_some(), "no guest files");
    let look_late = |receiver: &Receiver| {
        while !STORM_OVER.load(SeqCst) {
            thread::yield_now();
        }
        let interrupts = receiver.interrupts();
        receiver.look();
        (interrupts, receiver.take())
    };
    let builder = Builder::new().core(env.cores() - 1);
    let listener = Listener::start(builder, Backend::Aia, look_late).await?;
    for _ in 0..100 {
        listener.doorbell.send_signal();
        thread::yield_now();
    }
    STORM_OVER.store(true, SeqCst);
    let (interrupts, vectors) = listener.join().await;
    assert!(interrupts <= 1 && vectors == VECTOR.bit());
    Ok(())
}

#[rel4::test]
async fn a_receiver_that_is_off_its_core_is_woken(env: Env) -> Result<()> {
    static CROWDED: AtomicBool = AtomicBool::new(false);
    static WOKEN: AtomicBool = AtomicBool::new(false);
    let doze = |receiver: &Receiver| {
        while receiver.take() != VECTOR.bit() {
            receiver.sleep(sleep_until(NO_DEADLINE));
        }
        WOKEN.store(true, SeqCst);
    };
    let crowd = || {
        CROWDED.store(true, SeqCst);
        while !WOKEN.load(SeqCst) {
            spin_loop()
        }
    };
    for backend in backends(env) {
        CROWDED.store(false, SeqCst);
        WOKEN.store(false, SeqCst);
        let on_last_core = |priority| Builder::new().core(env.cores() - 1).priority(priority);
        let listener = Listener::start(on_last_core(200), backend, doze).await?;
        // A thread of lower priority runs only once the receiver has left the core.
        let busy = on_last_core(100).spawn_blocking(crowd).await?;
        while !CROWDED.load(SeqCst) {
            sleep(Duration::from_millis(1)).await;
        }
        assert!(!WOKEN.load(SeqCst));
        listener.doorbell.send_signal();
        busy.await;
        listener.join().await;
    }
    Ok(())
}

#[rel4::test]
async fn a_deadline_wakes_a_receiver_that_is_off_its_core(env: Env) -> Result<()> {
    static WOKEN: AtomicBool = AtomicBool::new(false);
    require!(env.has_extensions(), "stock seL4 has no deadlines");
    let doze = |receiver: &Receiver| {
        let deadline = trap::ticks() + 100_000;
        while trap::ticks() < deadline {
            receiver.sleep(sleep_until(deadline));
        }
        WOKEN.store(true, SeqCst);
        receiver.take()
    };
    for backend in backends(env) {
        WOKEN.store(false, SeqCst);
        let listener = Listener::start(Builder::new().priority(200), backend, doze).await?;
        while !WOKEN.load(SeqCst) {
            spin_loop()
        }
        assert_eq!(listener.join().await, 0);
    }
    Ok(())
}

#[rel4::test]
async fn the_eighth_receiver_of_a_core_falls_back(env: Env) -> Result<()> {
    require!(env.uintr_control().is_some(), "no guest files");
    let taken = usize::from(thread::backend() == Backend::Aia);
    // The second round finds the files free again.
    for _ in 0..2 {
        let (stop, stopped) = async_channel::bounded::<()>(1);
        let mut threads = Vec::new();
        for _ in taken..=FILES_PER_CORE {
            let stopped = stopped.clone();
            let wait = async move || (stopped.recv().await, thread::backend()).1;
            threads.push(Builder::new().backend(Backend::Aia).spawn(wait).await?);
        }
        let (thread, slot) = (allocate::<Tcb>().await?, Slot::new()?);
        let attached = env
            .uintr_control()
            .unwrap()
            .uintr_attach(*thread, slot.path());
        assert_eq!(attached.await, Err(Error::OutOf(Resource::GuestFiles)));

        sleep(Duration::from_millis(1)).await;
        drop(stop);
        assert_eq!(threads.pop().unwrap().await, Backend::Notify);
        for thread in threads {
            assert_eq!(thread.await, Backend::Aia);
        }
    }
    Ok(())
}

#[rel4::test]
async fn a_detached_thread_can_be_attached_again(env: Env) -> Result<()> {
    require!(env.uintr_control().is_some(), "no guest files");
    let (thread, slots) = (allocate::<Tcb>().await?, [Slot::new()?, Slot::new()?]);
    let attach = |slot: &Slot| {
        env.uintr_control()
            .unwrap()
            .uintr_attach(*thread, slot.path())
    };
    attach(&slots[0]).await?;
    assert_eq!(
        refusal(attach(&slots[1]).await),
        KernelError::IllegalOperation
    );
    thread.tcb_detach_uintr().await?;
    attach(&slots[1]).await?;
    assert_eq!(
        slots.each_ref().map(Slot::kind),
        [CapKind::Null, CapKind::Frame]
    );
    Ok(())
}

#[rel4::test]
async fn a_machine_without_guest_files_falls_back(env: Env) -> Result<()> {
    let has_aia = !rel4::device::find("riscv,imsics")?.is_empty();
    assert!(has_aia || env.uintr_control().is_none());
    let work = async || (sleep(Duration::from_millis(1)).await, thread::backend()).1;
    let thread = Builder::new().backend(Backend::Aia).spawn(work).await?;
    assert_eq!(Some(thread.await), backends(env).next());
    Ok(())
}

#[rel4::test]
async fn ringing_a_receiver_that_is_gone_does_nothing(env: Env) -> Result<()> {
    require!(env.uintr_control().is_some(), "no guest files");
    let mut gone = Listener::start(Builder::new(), Backend::Aia, |_| ()).await?;
    (&mut gone.thread).await;
    // This one gets the same file, which revokes the old doorbell.
    static SIGNALLED: AtomicBool = AtomicBool::new(false);
    let look_late = |receiver: &Receiver| {
        while !SIGNALLED.load(SeqCst) {
            thread::yield_now();
        }
        receiver.look();
        receiver.take()
    };
    gone.doorbell.send_signal();
    let heir = Listener::start(Builder::new(), Backend::Aia, look_late).await?;
    gone.doorbell.send_signal();
    SIGNALLED.store(true, SeqCst);
    assert_eq!(heir.join().await, 0);
    Ok(())
}

#[rel4::test]
async fn a_supervisor_thread_reaches_only_its_own_process(env: Env) -> Result<()> {
    const KERNEL: usize = 0x8020_0000;
    const KERNEL_VIRTUAL: usize = 0xffff_fff8_0000_0000 + KERNEL;
    /// The same entry of the process's root table, as G-stage translation indexes it.
    const KERNEL_IN_ROOT: usize = KERNEL_VIRTUAL % (1 << 39);
    const KERNEL_INTERRUPT_FILE: usize = 0x2800_0000;
    require!(env.uintr_control().is_some(), "no guest files");
    let supervisor = |role| peer(role).backend(Backend::Aia);
    let is_illegal = |status| {
        matches!(
            status,
            ExitStatus::Faulted(Fault::UserException { cause: 2, .. })
        )
    };
    let mut secret = memory::map(1).await?;
    secret[0] = 42;
    let secret = secret.physical_address(0).await?;

    for target in [
        KERNEL,
        KERNEL_VIRTUAL,
        KERNEL_IN_ROOT,
        KERNEL_INTERRUPT_FILE,
        secret,
    ] {
        let fault = page_fault(supervisor("read-untranslated").arg(target)).await?;
        assert_eq!(fault, (Access::Load, target));
    }
    assert!(is_illegal(
        outcome(supervisor("write-hypervisor-register")).await?
    ));

    // Its own page shows that its table works, unless this QEMU traps the write to `satp`.
    let control = outcome(supervisor("read-translated").arg(SCRATCH)).await?;
    if is_illegal(control) {
        return Ok(());
    }
    assert!(control.success());
    for target in [KERNEL, KERNEL_IN_ROOT, 1 << 39 | SCRATCH, secret] {
        let fault = page_fault(supervisor("read-translated").arg(target)).await?;
        assert_eq!(fault, (Access::Load, WINDOW + target % (1 << 30)));
    }
    Ok(())
}

//! `rel4::foreign`, with programs of a few instructions.
#![allow(unsafe_code)]

use crate::support::require;
use alloc::vec::Vec;
use core::future::poll_fn;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use rel4::cap::Endpoint;
use rel4::foreign::{Event, Host, Page, PageRights, Registers, Space, Syscall, Thread};
use rel4::memory::{self, PAGE_SIZE};
use rel4::sel4::Message;
use rel4::thread::{Backend, Builder};
use rel4::{Env, Error, Result};
use rel4_sys::fault::Access;
use rel4_tests::bare::{LOW, last_core};
use rel4_tests::{machine_code, pause};

const CODE: usize = 0x1_0000;
const DATA: usize = 0x2_0000;
const TOKEN: usize = 77;
const A0: usize = 10;
/// The syscall that `at_once` answers, with the sum of the token and the first argument.
const QUICK: usize = 1000;

static QUICK_ANSWERS: AtomicUsize = AtomicUsize::new(0);

fn at_once(token: usize, syscall: &Syscall) -> Option<usize> {
    (syscall.number == QUICK).then(|| {
        QUICK_ANSWERS.fetch_add(1, SeqCst);
        token + syscall.arguments[0]
    })
}

/// Runs `test` on a new thread that is a host.
async fn hosted(
    test: impl AsyncFnOnce(&'static Host) -> Result<()> + Send + 'static,
) -> Result<()> {
    require!(Env::get().has_extensions(), "there are no foreign threads");
    let main = async move || test(Host::new(LOW, at_once).await?).await;
    Builder::new()
        .backend(Backend::Notify)
        .spawn(main)
        .await?
        .await
}

/// A space with `code` at [`CODE`].
fn load(host: &'static Host, code: &[u8]) -> Result<Space> {
    let (mut space, page) = (host.space()?, host.page()?);
    page.write(0, code);
    space.insert(CODE, page, PageRights::EXECUTE)?;
    Ok(space)
}

fn add_data(host: &'static Host, space: &mut Space) -> Result<Page> {
    let page = host.page()?;
    space.insert(DATA, page.clone(), PageRights::WRITE)?;
    Ok(page)
}

/// A thread that runs from [`CODE`], with [`DATA`] in `a0`.
fn start(host: &'static Host, space: &Space, core: usize) -> Result<Thread> {
    let (thread, mut registers) = (host.thread(TOKEN, space)?, Registers::default());
    (registers.integer[0], registers.integer[A0]) = (CODE, DATA);
    thread.set_core(core)?;
    thread.sync_instructions();
    thread.resume_with(&registers);
    Ok(thread)
}

fn registers(thread: &Thread) -> Registers {
    let mut registers = Registers::default();
    thread.read_registers(&mut registers);
    registers
}

async fn event(thread: &Thread) -> Event {
    poll_fn(|task| thread.poll_event(task)).await
}

async fn syscall(thread: &Thread) -> Syscall {
    match event(thread).await {
        Event::Syscall(syscall) => syscall,
        other => panic!("no syscall, but {other:?}"),
    }
}

async fn page_fault(thread: &Thread) -> (usize, Access) {
    match event(thread).await {
        Event::Memory { address, access } => (address, access),
        other => panic!("no page fault, but {other:?}"),
    }
}

fn word(page: &Page) -> u32 {
    page.update_word(0, |_| None)
}

/// Counts in the first word of [`DATA`].
fn counter() -> &'static [u8] {
    machine_code!("li t0, 1", "2: amoadd.w zero, t0, (a0)", "j 2b")
}

async fn advances(count: &Page) {
    let before = word(count);
    while word(count) == before {
        pause().await;
    }
}

/// Makes syscalls for ever, each with the last one's result in `a0`.
fn caller() -> &'static [u8] {
    machine_code!("2: ecall", "j 2b")
}

#[rel4::test]
async fn a_syscall_brings_its_arguments_and_gets_its_result() -> Result<()> {
    hosted(async |host| {
        let code = machine_code!(
            ".irp n, 1,2,3,4,5,7",
            "li a\\n, \\n",
            ".endr",
            "ecall",
            "li a7, -11",
            "ecall",
            "unimp",
        );
        let space = load(host, code)?;
        // Two at once, so that one has to wait while the other's fault is received.
        let threads = [start(host, &space, 0)?, start(host, &space, last_core())?];
        for thread in &threads {
            let first = syscall(thread).await;
            assert_eq!((first.number, first.arguments), (7, [DATA, 1, 2, 3, 4, 5]));
        }
        for (result, thread) in threads.iter().enumerate() {
            thread.finish_syscall(result);
            let second = syscall(thread).await;
            assert_eq!(second.number.cast_signed(), -11);
            assert_eq!(second.arguments, [result, 1, 2, 3, 4, 5]);
            let after = registers(thread).integer[0] + 4;
            thread.finish_syscall(0);
            let last = event(thread).await;
            assert!(matches!(last, Event::Exception { cause: 2, pc } if pc == after));
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn an_idle_host_answers_at_once() -> Result<()> {
    hosted(async |host| {
        let code = machine_code!(
            "li a7, 1000",
            ".rept 100",
            "ecall",
            ".endr",
            "li a7, 0",
            "ecall"
        );
        let (space, before) = (load(host, code)?, QUICK_ANSWERS.load(SeqCst));
        let thread = start(host, &space, 0)?;
        let last = syscall(&thread).await;
        assert_eq!((last.number, last.arguments[0]), (0, DATA + 100 * TOKEN));
        assert_eq!(QUICK_ANSWERS.load(SeqCst) - before, 100);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_thread_goes_on_once_its_page_fault_is_repaired() -> Result<()> {
    hosted(async |host| {
        let code = machine_code!("lw a1, 4(a0)", "sw a1, 0(a0)", "ecall", "jr a0");
        let (mut space, page) = (load(host, code)?, host.page()?);
        page.write(4, &42u32.to_le_bytes());
        let thread = start(host, &space, last_core())?;
        assert_eq!(page_fault(&thread).await, (DATA + 4, Access::Load));
        space.insert(DATA, page.clone(), PageRights::READ)?;
        thread.resume();
        assert_eq!(page_fault(&thread).await, (DATA, Access::Store));
        assert_eq!(word(&page), 0);
        space.insert(DATA, page.clone(), PageRights::WRITE)?;
        thread.resume();
        assert_eq!((syscall(&thread).await.arguments[1], word(&page)), (42, 42));
        thread.finish_syscall(DATA);
        assert_eq!(page_fault(&thread).await, (DATA, Access::Fetch));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn timers_fire_while_a_thread_spins_and_it_can_be_stopped() -> Result<()> {
    hosted(async |host| {
        let mut space = load(host, counter())?;
        let count = add_data(host, &mut space)?;
        for core in [0, last_core()] {
            let thread = start(host, &space, core)?;
            for _ in 0..3 {
                advances(&count).await;
                thread.stop();
                let stopped_at = word(&count);
                pause().await;
                assert_eq!(word(&count), stopped_at);
                thread.resume();
            }
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn all_registers_come_back_as_they_were_set() -> Result<()> {
    hosted(async |host| {
        let space = load(
            host,
            machine_code!("fmv.x.d a0, f7", "fmv.d.x f8, a1", "ecall"),
        )?;
        let thread = host.thread(TOKEN, &space)?;
        thread.set_core(last_core())?;
        thread.sync_instructions();
        // First for a new thread, and then for one that waits in a syscall.
        for round in 1..3 {
            let mut set = Registers {
                integer: core::array::from_fn(|index| round << 40 | index),
                float: core::array::from_fn(|index| (round << 50 | index) as u64),
                float_status: 0x20 | round,
            };
            set.integer[0] = CODE;
            thread.resume_with(&set);
            syscall(&thread).await;
            (set.integer[0], set.integer[A0]) = (CODE + 8, set.float[7] as usize);
            set.float[8] = set.integer[A0 + 1] as u64;
            let got = registers(&thread);
            assert_eq!((got.integer, got.float), (set.integer, set.float));
            assert_eq!(got.float_status, set.float_status);
            assert_eq!(thread.stack_pointer(), set.integer[2]);
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn freed_pages_come_back_zeroed() -> Result<()> {
    hosted(async |host| {
        let mut bytes = alloc::vec![1; PAGE_SIZE];
        for _ in 0..2 {
            let pages: Vec<_> = (0..100).map(|_| host.page()).collect::<Result<_>>()?;
            for page in pages {
                page.read(0, &mut bytes);
                assert!(bytes.iter().all(|&byte| byte == 0));
                bytes.fill(0xff);
                page.write(0, &bytes);
            }
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_thread_of_a_dropped_space_sees_nothing_of_a_later_one() -> Result<()> {
    hosted(async |host| {
        let mut space = load(host, counter())?;
        let count = add_data(host, &mut space)?;
        let thread = start(host, &space, 0)?;
        advances(&count).await;
        // It shares this core, so it runs next when the later space has the same layout.
        drop(space);
        let mut later = load(host, counter())?;
        let secret = add_data(host, &mut later)?;
        host.flush();
        for _ in 0..5 {
            pause().await;
        }
        assert_eq!(word(&secret), 0);
        drop(thread);
        let _thread = start(host, &later, 0)?;
        advances(&secret).await;
        Ok(())
    })
    .await
}

#[rel4::test]
async fn resuming_discards_an_event_that_was_not_taken() -> Result<()> {
    hosted(async |host| {
        let code = machine_code!("sw a0, 0(a0)", "ecall");
        let mut space = load(host, code)?;
        let thread = start(host, &space, 0)?;
        // The wake says that the page fault has been delivered.
        let mut has_registered = false;
        poll_fn(|task| match core::mem::replace(&mut has_registered, true) {
            false => thread.poll_event(task).map(|event| panic!("{event:?}")),
            true => core::task::Poll::Ready(()),
        })
        .await;
        let page = add_data(host, &mut space)?;
        thread.resume();
        syscall(&thread).await;
        assert_eq!(word(&page) as usize, DATA);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_plain_receive_by_the_host_loses_no_answer() -> Result<()> {
    hosted(async |host| {
        let (endpoint, space) = (memory::allocate::<Endpoint>().await?, load(host, caller())?);
        let receive = || assert_eq!(endpoint.try_recv(&mut Message::new()), 0);
        let thread = start(host, &space, 0)?;
        syscall(&thread).await;
        for result in 0..6 {
            // Before the answer, after it, and both.
            if result % 3 != 0 {
                receive();
            }
            thread.finish_syscall(result);
            if result % 3 != 1 {
                receive();
            }
            assert_eq!(syscall(&thread).await.arguments[0], result);
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_trim_that_refills_the_reserve_leaves_as_many_pages_available() -> Result<()> {
    const PAGES: usize = 1024;
    hosted(async |host| {
        drop(Result::<Vec<_>>::from_iter(
            (0..PAGES).map(|_| host.page()),
        )?);
        host.set_reserve(memory::usage().free_memory + PAGES / 2 * PAGE_SIZE);
        let before = host.available_pages();
        host.trim(0);
        // This waits until the memory has come back.
        memory::usage();
        // The count is rounded to the pool's steps.
        assert!(before.abs_diff(PAGES / 2) <= PAGES / 8, "{before}");
        assert!(host.available_pages().abs_diff(before) <= PAGES / 8);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_thread_is_a_host_only_once() -> Result<()> {
    hosted(async |_| {
        let second = Host::new(LOW, at_once).await;
        assert!(matches!(second, Err(Error::InvalidInput(_))));
        // Nor if both have begun before either has finished.
        let race = async || {
            let [first, second] = [(); 2].map(|()| Host::new(LOW, at_once));
            let (first, second) = futures_util::future::join(first, second).await;
            assert_ne!(first.is_ok(), second.is_ok());
        };
        Builder::new()
            .backend(Backend::Notify)
            .spawn(race)
            .await?
            .await;
        Ok(())
    })
    .await
}

//! Each kind of fault and each kind of reply, with a thread or an operation as the handler.

use super::support::FAST;
use alloc::rc::Rc;
use alloc::sync::Arc;
use core::arch::asm;
use rel4::cap::{Capability, Notification, Rights};
use rel4::memory::{self, PAGE_SIZE, Slot, allocate};
use rel4::{Env, Result, println};
use rel4_sys::error::LookupFailure;
use rel4_sys::fault::{Access, Fault, FaultLabel};
use rel4_sys::message::{MAX_WORDS, MessageInfo};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};
use rel4_tests::rig::{Agent, Arrival, Kind, Message, Party, Place, Rig};

const UNKNOWN: isize = 93;
const ILLEGAL_INSTRUCTION: usize = 2;
/// The length of `ecall`, and of the illegal instruction below.
const STEP: usize = 4;
/// `a0` to `a5` at the unknown syscall.
const ARGUMENTS: [usize; 6] = [10, 11, 12, 13, 14, 15];
/// Where `a0` is in its report.
const A0: usize = 3;

/// A thread, and the handler of its faults.
struct Handled {
    thread: Rc<Agent>,
    handler: Party,
    faults: usize,
}

impl Handled {
    /// Has the thread run `job` while the handler waits, and returns the report.
    fn raise(&self, job: impl Fn() -> Registers + Send + Sync + 'static) -> Arrival {
        self.thread.begin(Arc::new(job));
        self.thread.rig.settle();
        self.report()
    }

    fn report(&self) -> Arrival {
        assert!(self.thread.result().is_none(), "the thread went on");
        self.handler.arrival().expect("a fault has arrived")
    }

    /// Replies, and waits for the next fault.
    fn answer(&self, label: usize, words: &[usize]) {
        let (words, caps) = (words.into(), [].into());
        (self.handler).reply_recv(self.faults, &Message { label, words, caps });
    }

    /// The result of a job that has ended with no further fault.
    fn result(&self) -> Registers {
        assert_eq!(self.handler.arrival(), None);
        self.thread.result().expect("the thread has gone on")
    }
}

/// Runs a test with each kind of handler. Those that have fast paths are tried in each place.
async fn for_each_handler(test: impl AsyncFn(&Handled) -> Result<()>) -> Result<()> {
    for kind in Kind::ALL {
        let has_fast_path = FAST.contains(&kind);
        let places = Place::all().into_iter();
        for place in places.take(if has_fast_path { usize::MAX } else { 1 }) {
            println!("handler {kind:?} at {place:?}");
            let rig = Rig::new();
            let thread = Agent::new(&rig, Place::HOME).await?;
            let handled = Handled {
                faults: thread.thread.faults.cptr(),
                handler: Party::new(&rig, kind, place).await?,
                thread,
            };
            handled.handler.recv(handled.faults);
            test(&handled).await?;
        }
    }
    Ok(())
}

fn decode(report: &Arrival) -> Fault {
    let word = |index| report.words.get(index).copied().unwrap_or(0);
    Fault::decode(report.label, core::array::from_fn(word)).expect("it is a fault")
}

fn unknown_syscall() -> Registers {
    let [first, info, words @ ..] = ARGUMENTS;
    let info = MessageInfo(info);
    // SAFETY: the kernel knows no such syscall. The handlers change only `a0` to `a5`.
    unsafe { trap::raw(UNKNOWN, Registers { first, info, words }) }
}

fn arguments(Registers { first, info, words }: Registers) -> [usize; 6] {
    [first, info.0, words[0], words[1], words[2], words[3]]
}

/// Returns how far the handler has moved the stack pointer.
fn illegal_instruction() -> Registers {
    let first;
    // SAFETY: the instruction only faults, and the stack pointer is restored before any use.
    unsafe {
        asm!("mv {old}, sp", ".4byte 0xc0001073", "sub {moved}, sp, {old}", "mv sp, {old}",
            old = out(reg) _, moved = out(reg) first);
    }
    Registers {
        first,
        ..Registers::default()
    }
}

#[rel4::test]
async fn a_reply_to_an_unknown_syscall_sets_as_many_registers_as_it_has_words() -> Result<()> {
    for_each_handler(async |handled| {
        for length in (1..=11).chain([MAX_WORDS]) {
            let report = handled.raise(unknown_syscall);
            assert_eq!(
                (report.badge, report.label),
                (0, FaultLabel::UnknownSyscall as usize)
            );
            assert_eq!(report.words[A0..][..6], ARGUMENTS);
            assert_eq!(report.words[10..], [UNKNOWN as usize]);

            let (mut reply, mut expected) = (report.words, ARGUMENTS);
            reply[0] += STEP;
            for (index, argument) in expected.iter_mut().enumerate() {
                reply[A0 + index] = length << 8 | index;
                if A0 + index < length {
                    *argument = reply[A0 + index];
                }
            }
            reply.resize(length, 0);
            handled.answer(0, &reply);
            assert_eq!(arguments(handled.result()), expected, "{length} words");
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_reply_to_an_exception_sets_only_the_pc_and_the_stack_pointer() -> Result<()> {
    for_each_handler(async |handled| {
        for (length, moved) in [(1, 0), (2, 32), (4, 32), (9, 32)] {
            let report = handled.raise(illegal_instruction);
            assert_eq!(report.label, FaultLabel::UserException as usize);
            assert_eq!(report.words[2..], [ILLEGAL_INSTRUCTION, 0]);
            // A third word in `ra` would send the thread astray.
            let mut reply = alloc::vec![report.words[0] + STEP, report.words[1] + 32];
            reply.resize(length, 0);
            handled.answer(0, &reply);
            assert_eq!(handled.result().first, moved);
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn an_empty_reply_repeats_the_instruction_and_one_with_a_label_stops_the_thread() -> Result<()>
{
    for_each_handler(async |handled| {
        for job in [unknown_syscall, illegal_instruction] {
            let report = handled.raise(job);
            handled.answer(0, &[]);
            assert_eq!(handled.report(), report);

            handled.answer(1, &[report.words[0] + STEP]);
            assert!(handled.thread.result().is_none() && handled.handler.arrival().is_none());
            // The reply has set the pc all the same.
            handled.thread.thread.tcb.tcb_resume_blocking()?;
            handled.thread.rig.settle();
            handled.result();
        }
        Ok(())
    })
    .await
}

/// Loads a word, stores one, or jumps.
fn touch(address: usize, access: Access) -> Registers {
    // SAFETY: the page is the test's, and nothing refers to it. It is never mapped for a jump.
    unsafe {
        match access {
            Access::Load => _ = (address as *const usize).read_volatile(),
            Access::Store => (address as *mut usize).write_volatile(1),
            _ => asm!("jr {}", in(reg) address, options(noreturn)),
        }
    }
    Registers::default()
}

#[rel4::test]
async fn any_reply_to_a_page_fault_repeats_the_access() -> Result<()> {
    for_each_handler(async |handled| {
        for access in [Access::Load, Access::Store, Access::Fetch] {
            let page = memory::map(PAGE_SIZE).await?.unmap().await?;
            let address = page.address() + 24;
            let report = handled.raise(move || touch(address, access));
            let is_fetch = access == Access::Fetch;
            assert_eq!(report.label, FaultLabel::Memory as usize);
            assert_eq!(
                report.words[1..],
                [address, is_fetch.into(), access as usize]
            );
            assert_eq!(report.words[0] == address, is_fetch);
            handled.answer(1, &[0; 6]);
            assert_eq!(handled.report(), report);
            if !is_fetch {
                let _mapped = page.map().await?;
                handled.answer(0, &[]);
                handled.result();
            }
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn any_reply_to_a_capability_fault_repeats_the_syscall() -> Result<()> {
    for_each_handler(async |handled @ Handled { thread, .. }| {
        let (slot, notification) = (Slot::new()?, allocate::<Notification>().await?);
        thread.syscall(Syscall::Recv, slot.cptr(), &Message::default());
        let report = handled.report();
        let expected = Fault::Capability {
            pc: report.words[0],
            cptr: slot.cptr(),
            receiving: true,
            failure: LookupFailure::MissingCapability { bits_left: 0 },
        };
        assert_eq!((decode(&report), report.words.len()), (expected, 5));
        handled.answer(1, &[0; 6]);
        assert_eq!(handled.report(), report);
        (slot.path()).cnode_mint_blocking(notification.path(), Rights::all(), 8)?;
        trap::signal(slot.cptr());
        handled.answer(0, &[]);
        assert_eq!(handled.result().first, 8);

        // The longest report of this kind.
        thread.syscall(Syscall::Call, usize::MAX, &Message::default());
        let report = handled.report();
        assert_eq!(
            (&report.words[1..4], report.words.len()),
            (&[usize::MAX, 0, 4][..], 7)
        );
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_fault_waits_for_its_handler_and_has_the_badge_of_its_endpoint() -> Result<()> {
    for_each_handler(
        async |handled @ Handled {
                   thread, handler, ..
               }| {
            let rights = Rights::WRITE | Rights::GRANT_REPLY;
            let badged = Slot::mint(*thread.thread.faults, rights, 77).await?;
            let mut spaces = crate::bare::spaces(*thread.thread.faults, Env::get().vspace());
            spaces.fault_endpoint = badged.cptr();
            // SAFETY: the thread keeps its CSpace and its address space.
            unsafe { thread.thread.tcb.tcb_set_space_blocking(spaces) }?;
            let report = handled.raise(unknown_syscall);
            assert_eq!(report.badge, 77);

            handler.reply(&Message::default());
            handler.recv(handled.faults);
            assert_eq!(handled.report(), report);
            handled.answer(0, &[report.words[0] + STEP]);
            assert_eq!(arguments(handled.result()), ARGUMENTS);

            // The fault is over, so this arrives as a message, and so does its reply.
            let message = Message::new(9, 3);
            thread.syscall(Syscall::Call, badged.cptr(), &message);
            assert_eq!(handler.arrival(), message.arrival(77));
            handler.reply_recv(handled.faults, &message);
            assert_eq!(thread.arrival(), message.arrival(0));
            Ok(())
        },
    )
    .await
}

#[rel4::test]
async fn a_thread_that_is_suspended_in_a_fault_gets_no_reply_and_faults_again() -> Result<()> {
    for_each_handler(async |handled @ Handled { thread, .. }| {
        let report = handled.raise(unknown_syscall);
        thread.thread.tcb.tcb_suspend_blocking()?;
        handled.answer(0, &[report.words[0] + STEP]);
        thread.thread.tcb.tcb_resume_blocking()?;
        thread.rig.settle();
        assert_eq!(handled.report(), report);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_handler_without_an_ipc_buffer_gets_four_words_and_sets_four_registers() -> Result<()> {
    let rig = Rig::new();
    let (thread, handler) = (
        Agent::new(&rig, Place::HOME).await?,
        Party::new(&rig, Kind::Thread, Place::HOME).await?,
    );
    let frame = allocate().await?;
    // SAFETY: address 0 takes the buffer away, and the handler makes only the syscalls below.
    unsafe {
        handler
            .agent
            .thread
            .tcb
            .tcb_set_ipc_buffer_blocking(0, *frame)
    }?;
    let faults = thread.thread.faults.cptr();
    handler.recv(faults);
    let handled = Handled {
        thread,
        handler,
        faults,
    };
    let [pc, sp, ra, a0] = handled.raise(unknown_syscall).words[..] else {
        panic!("the report has more than four words");
    };
    handled.answer(0, &[pc + STEP, sp, ra, a0 + 90, 0, 0]);
    assert_eq!(arguments(handled.result()), [100, 11, 12, 13, 14, 15]);
    Ok(())
}

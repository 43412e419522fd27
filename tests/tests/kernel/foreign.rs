//! The invocations for threads of another ABI.

use crate::bare::{Bare, HIGH, LOW, call, last_core, wait};
use crate::progress::{Progress, until};
use core::arch::asm;
use core::sync::atomic::Ordering::SeqCst;
use rel4::cap::{Capability, Endpoint, Frame, Tcb};
use rel4::memory::allocate;
use rel4::{KernelError, Result, thread};
use rel4_sys::extension::foreign::CONTEXT_START;
use rel4_sys::fault::Fault;
use rel4_sys::label::Label::{self, *};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

const LABELS: [Label; 4] = [
    TcbSetForeign,
    TcbReadContext,
    TcbWriteContext,
    TcbSyncInstructions,
];
const F31: usize = CONTEXT_START + 63;
const FCSR: usize = F31 + 1;

/// Returns the error's label, or 0.
fn invoke(tcb: Tcb, label: Label, words: &[usize]) -> usize {
    // SAFETY: each test gives a thread that runs only registers that it has prepared for.
    let reply = unsafe { call(tcb.cptr(), label as usize, words) };
    reply.info.label()
}

fn label_of(error: KernelError) -> usize {
    error.encode().0
}

#[rel4::test]
async fn a_thread_can_only_synchronise_its_own_instructions() {
    let illegal = label_of(KernelError::IllegalOperation);
    let errors = LABELS.map(|label| invoke(thread::tcb(), label, &[0]));
    assert_eq!(errors, [illegal, illegal, illegal, 0]);
}

#[rel4::test]
async fn moving_a_context_needs_an_ipc_buffer_and_writing_needs_its_word() -> Result<()> {
    let target = allocate::<Tcb>().await?;
    let (tcb, errors) = (*target, LABELS.map(|_| Progress::default()));
    let truncated = label_of(KernelError::TruncatedMessage);
    assert_eq!(invoke(tcb, TcbWriteContext, &[]), truncated);

    let caller = Bare::new(last_core(), HIGH, |_| {
        for (label, error) in LABELS.into_iter().zip(&errors) {
            error.0.store(invoke(tcb, label, &[0]), SeqCst);
        }
    })
    .await?;
    let frame = allocate::<Frame>().await?;
    // SAFETY: the address 0 removes the buffer, and the thread uses only registers.
    unsafe { caller.tcb.tcb_set_ipc_buffer(0, *frame) }.await?;
    caller.tcb.tcb_resume_blocking()?;
    caller.join();
    let illegal = label_of(KernelError::IllegalOperation);
    assert_eq!(
        errors.each_ref().map(Progress::get),
        [0, illegal, illegal, 0]
    );
    Ok(())
}

#[rel4::test]
async fn every_syscall_of_a_foreign_thread_is_a_fault() -> Result<()> {
    // A receiver waits here, so that a call could take the fast path.
    let endpoint = allocate::<Endpoint>().await?;
    let (cap, received) = (*endpoint, Progress::default());
    let _receiver = Bare::start(last_core(), HIGH, |_| {
        wait(cap);
        received.step();
    })
    .await?;
    for number in Syscall::ALL.iter().map(|&own| own as isize).chain([0, 64]) {
        let thread = Bare::new(last_core(), LOW, |_| {
            let registers = Registers {
                first: cap.cptr(),
                ..Registers::default()
            };
            // SAFETY: it only faults.
            unsafe { trap::raw(number, registers) };
        })
        .await?;
        assert_eq!(invoke(*thread.tcb, TcbSetForeign, &[]), 0);
        thread.tcb.tcb_resume_blocking()?;
        let fault = thread.fault();
        assert!(
            matches!(fault, Some(Fault::UnknownSyscall { number: own, .. }) if own == number),
            "{number}: {fault:?}"
        );
    }
    assert_eq!(received.get(), 0);
    Ok(())
}

#[rel4::test]
async fn floating_point_registers_are_read_and_written_while_the_thread_runs() -> Result<()> {
    let [value, status] = [(); 2].map(|()| Progress::default());
    let spinner = Bare::start(last_core(), LOW, |_| {
        // SAFETY: it never returns, and stores only to the two counts, atomically.
        unsafe {
            asm!(
                "fmv.d.x f31, t0",
                "fscsr zero",
                "2: fsd f31, 0(a0)",
                "frcsr t0",
                "sd t0, 0(a1)",
                "j 2b",
                in("a0") value.0.as_ptr(),
                in("a1") status.0.as_ptr(),
                in("t0") 1,
                options(noreturn),
            )
        }
    })
    .await?;
    let (tcb, errors) = (*spinner.tcb, Progress::default());
    // Other threads make the calls, since the test can reach their IPC buffers.
    let caller = async |label| {
        let errors = &errors;
        Bare::new(0, HIGH, move |_| {
            errors.0.fetch_or(invoke(tcb, label, &[0]), SeqCst);
        })
        .await
    };
    let run = |caller: &Bare| caller.tcb.tcb_resume_blocking().map(|()| caller.join());
    for round in 1..5 {
        until(|| (value.get(), status.get()) == (round, round - 1)).await;
        let (reader, writer) = (
            caller(TcbReadContext).await?,
            caller(TcbWriteContext).await?,
        );
        run(&reader)?;
        let (old, new) = (&reader.ipc_buffer().words, &writer.ipc_buffer().words);
        assert_eq!((old[F31].get(), old[FCSR].get()), (round, round - 1));
        (CONTEXT_START..=FCSR).for_each(|word| new[word].set(old[word].get()));
        new[F31].set(round + 1);
        // Only the low 8 bits count.
        new[FCSR].set(0xf00 | round);
        run(&writer)?;
        assert_eq!(errors.get(), 0);
    }
    until(|| (value.get(), status.get()) == (5, 4)).await;
    Ok(())
}

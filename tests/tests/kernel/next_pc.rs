//! Which writes to a thread's registers send it back to the syscall that it is blocked in.

use crate::bare::{Bare, HIGH, LOW, call, last_core, settle, wait};
use crate::progress::Progress;
use rel4::Result;
use rel4::cap::{Capability, CopyFlags, Notification, Rights, Tcb};
use rel4::memory::{Slot, allocate};
use rel4_sys::label::Label;
use rel4_sys::trap;

fn write_no_registers(tcb: Tcb) -> Result<()> {
    let (flags, count) = (0, 0);
    // SAFETY: no register gets a value of ours, and these tests' threads can repeat their syscalls.
    let reply = unsafe {
        call(
            tcb.cptr(),
            Label::TcbWriteRegisters as usize,
            &[flags, count],
        )
    };
    assert_eq!(reply.info.label(), 0);
    Ok(())
}

/// Whether a thread that is changed during a Wait runs that `ecall` again when the Wait ends.
async fn waits_again(change: impl Fn(Tcb) -> Result<()>) -> Result<bool> {
    let owners = [allocate::<Notification>().await?, allocate().await?];
    let (first, second) = (*owners[0], *owners[1]);
    // The badge arrives in `a0`, where a repeated Wait finds its capability.
    let to_first = Slot::mint(first, Rights::WRITE, second.cptr()).await?;
    let to_second = Slot::mint(second, Rights::WRITE, usize::MAX).await?;
    let repeats = Progress::default();
    let waiter = Bare::start(last_core(), HIGH, |_| {
        if wait(first) == usize::MAX {
            repeats.step();
        }
    })
    .await?;
    settle().await?;
    change(*waiter.tcb)?;
    trap::signal(to_second.cptr());
    trap::signal(to_first.cptr());
    waiter.join();
    Ok(repeats.get() == 1)
}

#[rel4::test]
async fn writing_no_registers_repeats_it() -> Result<()> {
    assert!(waits_again(write_no_registers).await?, "it went on");
    Ok(())
}

#[rel4::test]
async fn copying_repeats_it_only_with_the_frame_registers() -> Result<()> {
    for flags in [CopyFlags::empty(), CopyFlags::INTEGER, CopyFlags::FRAME] {
        // SAFETY: the thread gets its own registers, and can repeat its Wait.
        let copy = |tcb: Tcb| unsafe { tcb.tcb_copy_registers_blocking(tcb, flags) };
        let expected = flags.contains(CopyFlags::FRAME);
        assert_eq!(waits_again(copy).await?, expected, "{flags:?}");
    }
    Ok(())
}

#[rel4::test]
async fn a_running_thread_does_not_go_back_to_its_last_syscall() -> Result<()> {
    let (returns, count) = (Progress::default(), Progress::default());
    let spinner = Bare::start(last_core(), LOW, |_| {
        trap::yield_thread();
        returns.step();
        loop {
            count.step();
        }
    })
    .await?;
    count.advances().await;
    write_no_registers(*spinner.tcb)?;
    count.advances().await;
    assert_eq!(returns.get(), 1);
    Ok(())
}

//! Who may end the machine.

use crate::bare::{Bare, LOW};
use crate::space::{CODE, ECALL, Space};
use rel4::Result;
use rel4::cap::UserContext;
use rel4_sys::fault::Fault;
use rel4_sys::syscall::Syscall;

#[rel4::test]
async fn a_halt_outside_the_root_task_is_a_fault() -> Result<()> {
    let (pc, number) = (CODE, Syscall::DebugHalt as isize);
    let space = Space::new(&[ECALL]).await?;
    let thread = Bare::new(0, LOW, |_| ()).await?;
    let mut registers = UserContext::default();
    registers.a[7] = number.cast_unsigned();
    // SAFETY: its one syscall takes no capability.
    unsafe { space.run(&thread, registers).await? };
    assert_eq!(thread.fault(), Some(Fault::UnknownSyscall { pc, number }));
    Ok(())
}

//! Who may end the machine.

use crate::bare::{Bare, LOW};
use rel4::cap::{Capability, Frame, PageTable, Rights, Spaces, UserContext, VSpace, VmAttributes};
use rel4::device::Mmio;
use rel4::memory::allocate;
use rel4::sel4::Message;
use rel4::{Env, Result};
use rel4_sys::fault::Fault;
use rel4_sys::syscall::Syscall;

const ECALL: u32 = 0x73;

#[rel4::test]
async fn a_halt_outside_the_root_task_is_a_fault(env: Env) -> Result<()> {
    let (pc, number) = (0x1000, Syscall::DebugHalt as isize);
    let (vspace, code) = (allocate::<VSpace>().await?, allocate::<Frame>().await?);
    let tables = [allocate::<PageTable>().await?, allocate().await?];
    env.asid_pool()?.asid_pool_assign(*vspace).await?;
    for table in &tables {
        // SAFETY: the address space is the test's, and outlives its thread.
        unsafe { table.page_table_map(*vspace, pc).await? };
    }
    Mmio::map(*code).await?.write(0, ECALL);
    code.page_map_with(*vspace, pc, Rights::READ, VmAttributes::empty())
        .await?;

    let thread = Bare::new(0, LOW, |_| ()).await?;
    let spaces = Spaces {
        fault_endpoint: thread.faults.cptr(),
        cspace: env.cspace(),
        cspace_guard: 0,
        vspace: *vspace,
    };
    let mut registers = UserContext {
        pc,
        ..UserContext::default()
    };
    registers.a[7] = number.cast_unsigned();
    // SAFETY: the thread is not the SDK's, and reaches none of this program's memory.
    unsafe {
        thread.tcb.tcb_set_space(spaces).await?;
        thread.tcb.tcb_write_registers(true, &registers).await?;
    }
    let mut message = Message::new();
    thread.faults.recv_blocking(&mut message);
    assert_eq!(message.fault(), Some(Fault::UnknownSyscall { pc, number }));
    Ok(())
}

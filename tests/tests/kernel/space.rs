//! A second address space, with one page of code and one of data.

use crate::bare::{Bare, spaces};
use rel4::cap::{Frame, PageTable, Rights, UserContext, VSpace, VmAttributes};
use rel4::device::Mmio;
use rel4::memory::{Owned, PAGE_SIZE, allocate};
use rel4::{Env, Result};

pub const CODE: usize = PAGE_SIZE;
pub const DATA: usize = 2 * PAGE_SIZE;
pub const ECALL: u32 = 0x73;

pub struct Space {
    pub vspace: Owned<VSpace>,
    /// The upper level first.
    pub tables: [Owned<PageTable>; 2],
    pub data: Owned<Frame>,
    _code: Owned<Frame>,
}

impl Space {
    /// A space with these instructions at [`CODE`], and zeroes at [`DATA`].
    pub async fn new(instructions: &[u32]) -> Result<Self> {
        let vspace = allocate::<VSpace>().await?;
        let (code, data) = (allocate::<Frame>().await?, allocate::<Frame>().await?);
        let tables = [allocate::<PageTable>().await?, allocate().await?];
        Env::get().asid_pool()?.asid_pool_assign(*vspace).await?;
        for table in &tables {
            // SAFETY: the address space is new, so the SDK keeps no record of its tables.
            unsafe { table.page_table_map(*vspace, CODE).await? };
        }
        let view = Mmio::map(*code).await?;
        for (index, &instruction) in instructions.iter().enumerate() {
            view.write(index * size_of::<u32>(), instruction);
        }
        (code.page_map_with(*vspace, CODE, Rights::READ, VmAttributes::empty())).await?;
        data.page_map(*vspace, DATA, Rights::READ_WRITE).await?;
        Ok(Self {
            vspace,
            tables,
            data,
            _code: code,
        })
    }

    /// Moves a thread here, and starts it at [`CODE`] with these other registers.
    ///
    /// # Safety
    /// The thread keeps the test's CSpace, so the code must invoke nothing that the SDK owns.
    pub async unsafe fn run(&self, thread: &Bare<'_>, registers: UserContext) -> Result<()> {
        let (tcb, pc) = (*thread.tcb, CODE);
        // SAFETY: the thread is not the SDK's, and from here it reaches none of this program's memory.
        // The caller vouches for its syscalls.
        unsafe {
            (tcb.tcb_set_space(spaces(*thread.faults, *self.vspace))).await?;
            (tcb.tcb_write_registers(true, &UserContext { pc, ..registers })).await
        }
    }
}

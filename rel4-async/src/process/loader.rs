//! Builds a child's address space, CSpace and first thread.
//!
//! Its address space holds the image, a page for the IPC buffer, and the start-up record. Its CSpace
//! holds the fixed slots, the untypeds of its budget, and the grants.
#![allow(unsafe_code)]

use super::Builder;
use super::image::Image;
use crate::boot::child::{BROKER_SLOT, FAULTS_SLOT, Resources, Settings, UINTR_CONTROL_SLOT};
use crate::boot::{self, INITIAL_TCB, root};
use crate::cap::{
    CNode, Capability, Endpoint, PageTable, Path, Rights, Spaces, Tcb, Untyped, UserContext,
    VSpace, cnode_guard,
};
use crate::identity::Identity;
use crate::memory::{self, Frames, MAX_SLOTS, Owned, PAGE_SIZE, Slot};
use crate::syscall::{self, Batch};
use crate::thread::{self, Backend};
use crate::{Env, Error, KernelError, Resource, Result, broker};
use alloc::string::String;
use alloc::vec::Vec;
use core::pin::pin;
use rel4_sys::boot_info::slot;

const MIN_BUDGET: usize = 1 << 20;
/// A budget is rounded up to this, the largest piece that a process needs whole.
const BUDGET_STEP: usize = 256 << 10;

/// Everything that a child is made of. Dropping it frees all that the child has made, too.
pub struct Loaded {
    tcb: Owned<Tcb>,
    vspace: Option<Owned<VSpace>>,
    /// Before the CNode and the endpoint: until this destroys them, its threads need a place to fault.
    _budget: Vec<Owned<Untyped>>,
    /// The CNode, with the guard that makes a slot's number its address.
    cspace: Slot,
    _cnode: Owned<CNode>,
    _faults: Owned<Endpoint>,
    _frames: Frames,
    _tables: Vec<Owned<PageTable>>,
}

impl Loaded {
    pub async fn new(builder: &Builder, id: u64) -> Result<Self> {
        let image = Image::parse(program(&builder.program)?)?;
        thread::check_core(builder.core)?;
        if builder.priority >= broker::PRIORITY {
            return Err(Error::InvalidInput("a child's priority is at most 253"));
        }

        let (untypeds, budget) = set_aside(builder.memory).await?;
        let first_grant = slot::FIRST_DYNAMIC + untypeds.len();
        let first_free = first_grant + builder.grants.len();
        // Enough to hold the whole budget as frames, and as many small objects again.
        let slots = (2 * (builder.memory / PAGE_SIZE).max(first_free))
            .next_power_of_two()
            .clamp(2048, MAX_SLOTS);
        let resources = Resources {
            machine: *boot::machine(),
            identity: Identity {
                name: &builder.program,
                number: id,
                budget: Some(untypeds.iter().map(|bits| 1 << bits).sum()),
            },
            untypeds: &untypeds,
            free_slots: first_free..slots,
        };
        let record = postcard::to_allocvec(&(resources, settings(builder, first_grant)))
            .map_err(|_| Error::Encoding)?;

        let (ipc_buffer, buffer_page) = (image.addresses.end, image.addresses.len() / PAGE_SIZE);
        let frames = fill_frames(&image, &record).await?;
        let vspace = new_vspace().await?;
        let tables = map_frames(&image, &frames, *vspace).await?;

        let cnode_bits = slots.ilog2() as usize;
        let (cnode, cspace) = (memory::allocate_cnode(cnode_bits).await?, Slot::new()?);
        cspace
            .path()
            .cnode_mint(
                cnode.path(),
                Rights::all(),
                cnode_guard(0, usize::BITS as usize - cnode_bits),
            )
            .await?;
        let tcb = memory::allocate::<Tcb>().await?;
        let faults = memory::allocate::<Endpoint>().await?;
        let target = |index| cnode.slot(index);
        let fixed = [
            (slot::TCB, tcb.0),
            (slot::CNODE, cspace.cptr()),
            (slot::VSPACE, vspace.0),
            (FAULTS_SLOT, faults.0),
        ];
        let uintr_control = boot::process()
            .uintr_control
            .map(|control| (UINTR_CONTROL_SLOT, control.0));
        let untypeds = (slot::FIRST_DYNAMIC..).zip(budget.iter().map(|untyped| untyped.0));
        for (index, source) in fixed.into_iter().chain(uintr_control).chain(untypeds) {
            target(index)
                .cnode_copy(Path::own(source), Rights::all())
                .await?;
        }
        target(BROKER_SLOT)
            .cnode_mint(
                broker::endpoint().path(),
                Rights::WRITE | Rights::GRANT_REPLY,
                broker::badge(id),
            )
            .await?;
        for (index, grant) in (first_grant..).zip(&builder.grants) {
            match grant.badge {
                Some(badge) => {
                    target(index)
                        .cnode_mint(Path::own(grant.cptr), grant.rights, badge)
                        .await?
                }
                None => {
                    target(index)
                        .cnode_copy(Path::own(grant.cptr), grant.rights)
                        .await?
                }
            }
        }

        let spaces = Spaces {
            fault_endpoint: BROKER_SLOT,
            cspace: CNode(cspace.cptr()),
            cspace_guard: 0,
            vspace: *vspace,
        };
        let mut registers = UserContext {
            pc: image.entry,
            ..UserContext::default()
        };
        registers.a[..3].copy_from_slice(&[ipc_buffer + PAGE_SIZE, record.len(), first_grant]);
        // SAFETY: the thread runs in the child's address space, and the frame is mapped only there.
        unsafe {
            tcb.tcb_configure(spaces, ipc_buffer, frames.get(buffer_page))
                .await?;
            tcb.tcb_write_registers(false, &registers).await?;
        }
        tcb.tcb_set_sched_params(INITIAL_TCB, builder.priority, builder.priority)
            .await?;
        tcb.tcb_set_affinity(builder.core).await?;
        Ok(Self {
            tcb,
            vspace: Some(vspace),
            _budget: budget,
            cspace,
            _cnode: cnode,
            _faults: faults,
            _frames: frames,
            _tables: tables,
        })
    }

    pub fn tcb(&self) -> Tcb {
        *self.tcb
    }

    pub fn cspace(&self) -> CNode {
        CNode(self.cspace.cptr())
    }

    pub fn vspace(&self) -> VSpace {
        **self
            .vspace
            .as_ref()
            .expect("the process has not been stopped")
    }

    pub fn resume(&self) {
        self.tcb
            .tcb_resume_blocking()
            .expect("a new thread can be resumed");
    }

    /// Stops every thread of the process. Only the first is known here; without an address space the
    /// others fault, and their monitor is that first thread.
    pub fn stop(&mut self) {
        _ = self.tcb.tcb_suspend_blocking();
        self.vspace = None;
        syscall::drain();
    }
}

/// The file of the packed program of this name.
fn program(name: &str) -> Result<&'static [u8]> {
    let root = root::get(format_args!("start a process: start `{name}` from there"))?;
    let program = root.bundle.programs().find(|program| program.name == name);
    program.map(|program| program.elf).ok_or_else(|| {
        Error::not_found(
            "program: list it under `programs` in [package.metadata.rel4]",
            format_args!(
                "there is no program `{name}`: list it under `programs` in [package.metadata.rel4]"
            ),
        )
    })
}

/// The untypeds of a budget, and their sizes in bits.
async fn set_aside(bytes: usize) -> Result<(Vec<u8>, Vec<Owned<Untyped>>)> {
    if bytes < MIN_BUDGET {
        return Err(Error::InvalidInput(
            "a child needs at least 1 MiB of memory",
        ));
    }
    let bytes = bytes
        .checked_next_multiple_of(BUDGET_STEP)
        .filter(|&bytes| bytes <= memory::usage().free_memory);
    let bytes = bytes.ok_or(Error::OutOf(Resource::Memory))?;
    let sizes = Vec::from_iter(
        (0..usize::BITS as u8)
            .rev()
            .filter(|bits| bytes >> bits & 1 == 1),
    );
    let mut untypeds = Vec::new();
    for &bits in &sizes {
        untypeds.push(memory::allocate_untyped(bits.into()).await?);
    }
    Ok((sizes, untypeds))
}

fn settings(builder: &Builder, first_grant: usize) -> Settings<'_> {
    Settings {
        arguments: builder.arguments.iter().map(String::as_str).collect(),
        grants: builder
            .grants
            .iter()
            .map(|grant| grant.name.as_str())
            .zip(first_grant..)
            .collect(),
        core: builder.core,
        priority: builder.priority,
        prefers_aia: builder.backend == Backend::Aia,
        has_uintr_control: boot::process().uintr_control.is_some(),
    }
}

async fn fill_frames(image: &Image<'_>, record: &[u8]) -> Result<Frames> {
    let record_offset = image.addresses.len() + PAGE_SIZE;
    let mut memory = memory::map(record_offset + record.len()).await?;
    image.copy_to(&mut memory);
    memory[record_offset..][..record.len()].copy_from_slice(record);
    Ok(memory.unmap().await?.into_frames())
}

async fn new_vspace() -> Result<Owned<VSpace>> {
    let vspace = memory::allocate::<VSpace>().await?;
    match Env::get().asid_pool()?.asid_pool_assign(*vspace).await {
        Err(Error::Kernel(KernelError::DeleteFirst)) => Err(Error::OutOf(Resource::Processes)),
        assigned => assigned.map(|()| vspace),
    }
}

async fn map_frames(
    image: &Image<'_>,
    frames: &Frames,
    vspace: VSpace,
) -> Result<Vec<Owned<PageTable>>> {
    let start = image.addresses.start;
    let mut tables = Vec::new();
    memory::complete_tables(
        vspace,
        start..start + frames.iter().count() * PAGE_SIZE,
        |table| tables.push(table),
    )
    .await?;
    let batch = pin!(Batch::new());
    for (frame, address) in frames.iter().zip((start..).step_by(PAGE_SIZE)) {
        let (rights, attributes) = image.access(address);
        Frames::map_one(batch.as_ref(), frame, vspace, address, rights, attributes);
    }
    batch.into_ref().finish().await?;
    Ok(tables)
}

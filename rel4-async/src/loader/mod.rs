//! Builds a child's address space, CSpace and first thread.
//!
//! Its address space holds the image, a page for the IPC buffer, the start-up record and the slot
//! table. Its CSpace holds the fixed slots, the untypeds of its budget, and the grants.
#![allow(unsafe_code)]

mod grant;
mod image;
pub mod record;

pub use grant::Grant;

use crate::base::facts::{
    self, BROKER_DOORBELL_SLOT, BROKER_SLOT, FAULTS_SLOT, UINTR_CONTROL_SLOT,
};
use crate::base::identity::Identity;
use crate::base::slots::{self, Entry};
use crate::cap::{
    ASID_POOL, CNode, Capability, Endpoint, INITIAL_TCB, Notification, PageTable, Rights, Spaces,
    Tcb, Untyped, UserContext, VSpace, cnode_guard, process,
};
use crate::memory::{self, Frames, Owned, PAGE_SIZE, Typed};
use crate::protocol::{self, BROKER_PRIORITY};
use crate::{Error, KernelError, Resource, Result, syscall};
use alloc::string::String;
use alloc::vec::Vec;
use image::Image;
use record::{Resources, Settings};
use rel4_sys::boot_info::slot;
use uintr_rt::Backend;

const MIN_BUDGET: usize = 1 << 20;
/// A budget is rounded up to this, the largest piece that a process needs whole.
const BUDGET_STEP: usize = 256 << 10;
/// The slots that a child has beside those for its memory.
const SPARE_SLOTS: usize = 2048;

/// What to load.
#[derive(Clone)]
pub struct Plan {
    pub program: String,
    pub arguments: Vec<String>,
    pub core: usize,
    pub priority: u8,
    pub memory: usize,
    pub backend: Backend,
    pub grants: Vec<Grant>,
}

/// The broker's own capabilities, from which each process's are minted.
#[derive(Clone, Copy)]
pub struct BrokerCaps {
    pub endpoint: Endpoint,
    pub doorbell: Notification,
}

/// Everything that a child is made of. Dropping it frees all that the child has made, too.
pub struct Loaded {
    tcb: Owned<Tcb>,
    vspace: Option<Owned<VSpace>>,
    /// Before the CNode and the endpoint: until this destroys them, its threads need a place to fault.
    _budget: Vec<Owned<Untyped>>,
    /// The CNode, with the guard that makes a slot's number its address.
    cspace: Typed<CNode>,
    _cnode: Owned<CNode>,
    _faults: Owned<Endpoint>,
    _frames: [Frames; 2],
    _tables: Vec<Owned<PageTable>>,
}

impl Loaded {
    pub async fn new(
        plan: &mut Plan,
        id: u64,
        broker: impl FnOnce() -> BrokerCaps,
    ) -> Result<Self> {
        let image = Image::parse(program(&plan.program)?)?;
        facts::check_core(plan.core)?;
        if plan.priority >= BROKER_PRIORITY {
            return Err(Error::InvalidInput("a child's priority is at most 253"));
        }

        let (untypeds, budget) = set_aside(plan.memory).await?;
        let bytes = untypeds.iter().map(|bits| 1 << bits).sum();
        let first_grant = slot::FIRST_DYNAMIC + untypeds.len();
        let first_free = first_grant + plan.grants.len();
        let slots = first_free + slots::needed_for(bytes, SPARE_SLOTS);
        let resources = Resources {
            machine: *facts::machine(),
            identity: Identity {
                name: &plan.program,
                number: id,
                budget: Some(bytes),
            },
            untypeds: &untypeds,
            free_slots: first_free..slots,
        };
        let record = postcard::to_allocvec(&(resources, settings(plan, first_grant)))
            .map_err(|_| Error::Encoding)?;

        let (ipc_buffer, buffer_page) = (image.addresses.end, image.addresses.len() / PAGE_SIZE);
        let frames = fill_frames(&image, &record).await?;
        let slot_table =
            Frames::scattered((slots * size_of::<Entry>()).div_ceil(PAGE_SIZE)).await?;
        let (vspace, mut tables) = (new_vspace().await?, Vec::new());
        for (frames, start) in [
            (&frames, image.addresses.start),
            (&slot_table, slots::ADDRESS),
        ] {
            let addresses = start..start + frames.len() * PAGE_SIZE;
            // SAFETY: the address space is the child's, and the frames are not mapped.
            unsafe {
                memory::complete_tables(*vspace, addresses, |table| tables.push(table))?;
                (frames.map_with(*vspace, start, |address| image.access(address))).await?;
            }
        }

        let cnode_bits = slots.next_power_of_two().ilog2() as usize;
        let cnode = memory::allocate_cnode(cnode_bits).await?;
        let guard = cnode_guard(0, usize::BITS as usize - cnode_bits);
        let cspace = Typed::mint(*cnode, Rights::all(), guard).await?;
        let tcb = memory::allocate::<Tcb>().await?;
        let faults = memory::allocate::<Endpoint>().await?;
        let fixed = [
            (slot::TCB, tcb.path()),
            (slot::CNODE, cspace.path()),
            (slot::VSPACE, vspace.path()),
            (FAULTS_SLOT, faults.path()),
        ];
        let uintr_control = process::uintr_control().map(|own| (UINTR_CONTROL_SLOT, own.path()));
        let untypeds = (slot::FIRST_DYNAMIC..).zip(budget.iter().map(|untyped| untyped.path()));
        for (index, source) in fixed.into_iter().chain(uintr_control).chain(untypeds) {
            cnode.slot(index).cnode_copy(source, Rights::all()).await?;
        }
        let BrokerCaps { endpoint, doorbell } = broker();
        for (index, source, badge) in [
            (BROKER_SLOT, endpoint.path(), protocol::badge(id)),
            (
                BROKER_DOORBELL_SLOT,
                doorbell.path(),
                protocol::doorbell_badge(id),
            ),
        ] {
            let rights = Rights::WRITE | Rights::GRANT_REPLY;
            cnode.slot(index).cnode_mint(source, rights, badge).await?;
        }
        for (index, grant) in (first_grant..).zip(&mut plan.grants) {
            grant.give(cnode.slot(index)).await?;
        }

        let spaces = Spaces {
            fault_endpoint: BROKER_SLOT,
            cspace: *cspace,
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
            (tcb.tcb_configure(spaces, ipc_buffer, frames.get(buffer_page))).await?;
            tcb.tcb_write_registers(false, &registers).await?;
        }
        (tcb.tcb_set_sched_params(INITIAL_TCB, plan.priority, plan.priority)).await?;
        tcb.tcb_set_affinity(plan.core).await?;
        Ok(Self {
            tcb,
            vspace: Some(vspace),
            _budget: budget,
            cspace,
            _cnode: cnode,
            _faults: faults,
            _frames: [frames, slot_table],
            _tables: tables,
        })
    }

    pub fn tcb(&self) -> Tcb {
        *self.tcb
    }

    pub fn cspace(&self) -> CNode {
        *self.cspace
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
    let root = facts::root(format_args!("start a process: start `{name}` from there"))?;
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

fn settings(plan: &Plan, first_grant: usize) -> Settings<'_> {
    Settings {
        arguments: plan.arguments.iter().map(String::as_str).collect(),
        grants: plan
            .grants
            .iter()
            .map(|grant| grant.name.as_str())
            .zip(first_grant..)
            .collect(),
        core: plan.core,
        priority: plan.priority,
        prefers_aia: plan.backend == Backend::Aia,
        has_uintr_control: facts::process().uintr_control.is_some(),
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
    match ASID_POOL.asid_pool_assign(*vspace).await {
        Err(Error::Kernel(KernelError::DeleteFirst)) => Err(Error::OutOf(Resource::Processes)),
        assigned => assigned.map(|()| vspace),
    }
}

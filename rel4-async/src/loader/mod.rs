//! Builds a child's address space, CSpace and first thread.
//!
//! Its address space holds the image, a page for the IPC buffer, the start-up record with the files of
//! the programs that it may start, and the slot table.
//! Its CSpace holds the fixed slots, the untypeds of its memory, and the grants.
#![allow(unsafe_code)]

mod grant;
mod image;
mod pager;
pub mod record;

pub use grant::Grant;
pub use pager::Pager;

use crate::base::explain;
use crate::base::facts::{self, BROKER_SLOT, FAULTS_SLOT, UINTR_CONTROL_SLOT};
use crate::base::identity::Identity;
use crate::base::slots::{self, Entry};
use crate::cap::{
    ASID_POOL, CNode, Capability, Endpoint, INITIAL_TCB, Notification, Rights, SchedContext,
    Spaces, Tcb, Untyped, UserContext, VSpace, cnode_guard, process,
};
use crate::memory::{
    self, AddressSpace, Contents, Frames, Owned, PAGE_SIZE, RootTable, SpaceOwner, Typed,
};
use crate::protocol::BROKER_PRIORITY;
use crate::random::{self, SEED_BYTES};
use crate::thread;
use crate::{Error, KernelError, Resource, Result, syscall};
use alloc::borrow::Cow;
use alloc::string::String;
use alloc::sync::Arc;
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
    /// `None` for the program of that name.
    pub file: Option<Arc<Cow<'static, [u8]>>>,
    /// The programs that it may start by name.
    pub starts: Vec<String>,
    pub arguments: Vec<String>,
    pub core: usize,
    pub priority: u8,
    pub memory: usize,
    pub budget: Option<thread::Budget>,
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
    vspace: VSpace,
    /// Before the CNode and the endpoint: until this destroys them, its threads need a place to fault.
    _memory: Vec<Owned<Untyped>>,
    /// The CNode, with the guard that makes a slot's number its address.
    cspace: Typed<CNode>,
    cnode: Owned<CNode>,
    _faults: Owned<Endpoint>,
    pager: Option<Arc<Pager>>,
    space: SpaceOwner,
    _slot_table: Frames,
    time: Option<Time>,
}

/// A child's budget of processor time. It gets no capability to either object.
struct Time {
    context: Owned<SchedContext>,
    overrun: Owned<Notification>,
}

impl Time {
    async fn new(budget: thread::Budget) -> Result<Self> {
        let overrun = memory::allocate::<Notification>().await?;
        let context = budget.context(Some(*overrun)).await?;
        Ok(Self { context, overrun })
    }
}

impl Loaded {
    /// The child's slots for the broker stay empty.
    pub async fn new(plan: &mut Plan, id: u64, root_table: RootTable) -> Result<Self> {
        let file = plan.file.clone();
        let image = Image::parse(match &file {
            Some(file) => file,
            None => program(&plan.program)?,
        })?;
        let files = Result::<Vec<_>>::from_iter(plan.starts.iter().map(|name| program(name)))?;
        facts::check_core(plan.core)?;
        if plan.priority >= BROKER_PRIORITY {
            return Err(Error::InvalidInput("a child's priority is at most 253"));
        }
        let (priority, ceiling) = (plan.priority, facts::priority_ceiling());
        if priority > ceiling {
            explain::warn(format_args!(
                "cannot start a child at priority {priority}: its own is {ceiling}"
            ));
            return Err(Error::Denied);
        }

        let time = match plan.budget {
            Some(budget) => Some(Time::new(budget).await?),
            None => None,
        };
        let (untypeds, memory) = set_aside(plan.memory).await?;
        let bytes = untypeds.iter().map(|bits| 1 << bits).sum();
        let first_grant = slot::FIRST_DYNAMIC + untypeds.len();
        let first_free = first_grant + plan.grants.len();
        let slots = first_free + slots::needed_for(bytes, SPARE_SLOTS);
        let resources = Resources {
            stamp: record::STAMP,
            machine: *facts::machine(),
            identity: Identity {
                name: &plan.program,
                number: id,
                budget: Some(bytes),
            },
            untypeds: &untypeds,
            free_slots: first_free..slots,
            core: plan.core,
            backend: plan.backend as u8,
            has_uintr_control: facts::process().uintr_control.is_some(),
        };
        let record = postcard::to_allocvec(&(resources, settings(plan, first_grant, &files)))
            .map_err(|_| Error::Encoding)?;

        let (ipc_buffer, buffer_page) = (image.addresses.end, image.addresses.len() / PAGE_SIZE);
        let pieces = Vec::from_iter([&record[..]].into_iter().chain(files));
        let record_bytes = pieces.iter().map(|piece| piece.len()).sum::<usize>() + SEED_BYTES;
        let frames = fill_frames(&image, &pieces, record_bytes).await?;
        let slot_table =
            Frames::scattered((slots * size_of::<Entry>()).div_ceil(PAGE_SIZE)).await?;
        let (vspace, mut tables) = (root_table.cap(), Vec::new());
        for (frames, start) in [
            (&frames, image.addresses.start),
            (&slot_table, slots::ADDRESS),
        ] {
            let addresses = start..start + frames.len() * PAGE_SIZE;
            // SAFETY: the address space is the child's, and the frames are not mapped.
            unsafe {
                memory::complete_tables(vspace, addresses, |table| tables.push(table))?;
                (frames.map_with(vspace, start, |address| image.access(address))).await?;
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
        let untypeds = (slot::FIRST_DYNAMIC..).zip(memory.iter().map(|untyped| untyped.path()));
        for (index, source) in fixed.into_iter().chain(uintr_control).chain(untypeds) {
            cnode.slot(index).cnode_copy(source, Rights::all()).await?;
        }
        for (index, grant) in (first_grant..).zip(&mut plan.grants) {
            grant.give(cnode.slot(index)).await?;
        }

        let spaces = Spaces {
            fault_endpoint: BROKER_SLOT,
            cspace: *cspace,
            cspace_guard: 0,
            vspace,
        };
        let mut registers = UserContext {
            pc: image.entry,
            ..UserContext::default()
        };
        registers.a[..3].copy_from_slice(&[ipc_buffer + PAGE_SIZE, record_bytes, first_grant]);
        // SAFETY: the thread runs in the child's address space, and the frame is mapped only there.
        unsafe {
            (tcb.tcb_configure(spaces, ipc_buffer, frames.get(buffer_page))).await?;
            tcb.tcb_write_registers(false, &registers).await?;
        }
        (tcb.tcb_set_sched_params(INITIAL_TCB, plan.priority, plan.priority)).await?;
        tcb.tcb_set_affinity(plan.core).await?;
        thread::set_time(*tcb, time.as_ref().map(|time| &time.context))?;
        Ok(Self {
            tcb,
            vspace,
            _memory: memory,
            cspace,
            cnode,
            _faults: faults,
            pager: None,
            space: SpaceOwner::new(Contents::new(root_table, image.addresses, frames, tables)),
            _slot_table: slot_table,
            time,
        })
    }

    pub fn tcb(&self) -> Tcb {
        *self.tcb
    }

    pub fn cspace(&self) -> CNode {
        *self.cspace
    }

    pub fn vspace(&self) -> VSpace {
        self.vspace
    }

    /// That of its own budget, if it has one.
    pub fn sched_context(&self) -> Option<SchedContext> {
        self.time.as_ref().map(|time| *time.context)
    }

    /// What is signalled when it has used up its time.
    pub fn overrun(&self) -> Option<Notification> {
        self.time.as_ref().map(|time| *time.overrun)
    }

    pub fn address_space(&self) -> AddressSpace {
        self.space.handle()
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
        self.space.stop();
        syscall::drain();
    }
}

/// The file of a program that this process can start by name.
pub fn program(name: &str) -> Result<&'static [u8]> {
    let mut programs = facts::process().programs.iter();
    let file = programs.find_map(|&(own, file)| (own == name).then_some(file));
    file.ok_or_else(|| {
        if !facts::is_root() {
            explain::warn(format_args!(
                "cannot start `{name}`: its parent must start it with `.starts({name:?})`"
            ));
            return Error::Denied;
        }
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
    let mut left = bytes.ok_or(Error::OutOf(Resource::Memory))?;
    let (mut sizes, mut untypeds, mut bits) = (Vec::new(), Vec::new(), u32::MAX);
    while left != 0 {
        bits = bits.min(left.ilog2());
        match memory::allocate_untyped(bits as usize).await {
            // The free memory may all be in smaller blocks.
            Err(Error::OutOf(Resource::Memory)) if 1 << bits > BUDGET_STEP => bits -= 1,
            untyped => {
                untypeds.push(untyped?);
                sizes.push(bits as u8);
                left -= 1 << bits;
            }
        }
    }
    Ok((sizes, untypeds))
}

fn settings<'a>(plan: &'a Plan, first_grant: usize, files: &[&[u8]]) -> Settings<'a> {
    Settings {
        arguments: plan.arguments.iter().map(String::as_str).collect(),
        grants: plan
            .grants
            .iter()
            .map(|grant| grant.name.as_str())
            .zip(first_grant..)
            .collect(),
        programs: (plan.starts.iter().zip(files))
            .map(|(name, file)| (name.as_str(), file.len()))
            .collect(),
        priority: plan.priority,
        boot_time: facts::process().boot_time,
    }
}

/// The image, an empty page, and the pieces of `record` and a new seed, which have `record_bytes` together.
async fn fill_frames(image: &Image<'_>, record: &[&[u8]], record_bytes: usize) -> Result<Frames> {
    let mut offset = image.addresses.len() + PAGE_SIZE;
    let mut memory = memory::map(offset + record_bytes).await?;
    image.copy_to(&mut memory);
    for piece in record {
        memory[offset..][..piece.len()].copy_from_slice(piece);
        offset += piece.len();
    }
    random::try_fill(&mut memory[offset..][..SEED_BYTES]);
    Ok(memory.unmap().await?.into_frames())
}

/// Only the root has the ASID pool for this.
pub async fn new_vspace() -> Result<Owned<VSpace>> {
    let vspace = memory::allocate::<VSpace>().await?;
    match ASID_POOL.asid_pool_assign(*vspace).await {
        Err(Error::Kernel(KernelError::DeleteFirst)) => Err(Error::OutOf(Resource::Processes)),
        assigned => assigned.map(|()| vspace),
    }
}

//! What a process was started with.

use crate::base::task::budget_failure;
use crate::base::{explain, facts, identity};
use crate::cap::{
    self, AsidControl, AsidPool, CNode, Capability, DomainSet, IrqControl, Object, UintrControl,
    VSpace,
};
use crate::device::virtio;
use crate::ipc::SharedMemory;
use crate::memory::{self, Owned, Slot};
use crate::{Error, Result, loader, process};

/// This process's arguments and initial capabilities.
#[derive(Clone, Copy, Debug)]
pub struct Env(());

impl Env {
    /// The value that `main` is given, for code that was not.
    pub const fn get() -> Self {
        Self(())
    }

    /// The program's name.
    pub fn name(self) -> &'static str {
        identity::get().name
    }

    /// The arguments, without the program's name.
    pub fn args(self) -> &'static [&'static str] {
        &facts::process().arguments
    }

    /// The number of cores.
    pub fn cores(self) -> usize {
        facts::machine().cores
    }

    /// Whether the kernel has our extensions. It is false on stock seL4.
    pub fn has_extensions(self) -> bool {
        facts::machine().extensions
    }

    /// This process's address space.
    pub fn vspace(self) -> VSpace {
        cap::OWN_VSPACE
    }

    /// This process's CNode. A slot's number is its address.
    pub fn cspace(self) -> CNode {
        cap::OWN_CNODE
    }

    /// Makes an object, as [`memory::allocate`] does.
    pub async fn allocate<T: Object>(self) -> Result<Owned<T>> {
        memory::allocate().await
    }

    /// Settings for a child process that runs the packed program of this name.
    pub fn spawn_process(self, program: &str) -> process::Builder {
        process::Builder::new(program)
    }

    /// The ELF file of a program that this process can start by name.
    pub fn program(self, name: &str) -> Result<&'static [u8]> {
        loader::program(name)
    }

    /// The capability that the parent [granted](process::Builder::grant) under this name.
    #[allow(unsafe_code)]
    pub fn granted<T: Capability>(self, name: &str) -> Result<T> {
        let grant = facts::process()
            .grants
            .iter()
            .find(|(granted, _)| *granted == name);
        // SAFETY: a grant is the program's to use.
        match grant.map(|&(_, slot)| unsafe { Slot::get_at(slot) }) {
            Some(Some(cap)) => Ok(cap),
            Some(None) => Err(Error::InvalidInput(explain::with_details(
                "the granted capability is of another kind",
                format_args!(
                    "the grant `{name}` is not a {}",
                    core::any::type_name::<T>()
                ),
            ))),
            None => Err(Error::not_found(
                "granted capability",
                format_args!(
                    "there is no grant `{name}`: the parent gives it with `.grant({name:?}, ..)`. \
                     For shared memory, call `granted_memory`"
                ),
            )),
        }
    }

    /// The shared memory that the parent [granted](process::Builder::grant_memory) under this name.
    pub async fn granted_memory(self, name: &str) -> Result<SharedMemory> {
        budget_failure(SharedMemory::granted(name).await).await
    }

    /// The virtio device that the parent [granted](process::Builder::grant_virtio) under this name.
    pub async fn granted_virtio(self, name: &str) -> Result<virtio::Device> {
        let grants = (
            self.granted(name),
            self.granted(&virtio::Device::irq_grant(name)),
        );
        let (Ok(frame), Ok(irq)) = grants else {
            let message = format_args!(
                "there is no virtio device `{name}`: the parent gives it with `.grant_virtio({name:?}, ..)`"
            );
            return budget_failure(Err(Error::not_found("virtio device", message))).await;
        };
        virtio::Device::new(frame, irq).await
    }

    /// IRQ control, which only the root has.
    pub fn irq_control(self) -> Result<IrqControl> {
        facts::root_for(format_args!("get IRQ control")).map(|_| cap::IRQ_CONTROL)
    }

    /// ASID control, which only the root has.
    pub fn asid_control(self) -> Result<AsidControl> {
        facts::root_for(format_args!("get ASID control")).map(|_| cap::ASID_CONTROL)
    }

    /// The first ASID pool, which only the root has.
    pub fn asid_pool(self) -> Result<AsidPool> {
        facts::root_for(format_args!("get the ASID pool")).map(|_| cap::ASID_POOL)
    }

    /// Domain control, which only the root has.
    pub fn domain_set(self) -> Result<DomainSet> {
        facts::root_for(format_args!("get domain control")).map(|_| cap::DOMAIN_SET)
    }

    /// The right to hand out guest interrupt files, on a machine that has them.
    pub fn uintr_control(self) -> Option<UintrControl> {
        cap::process::uintr_control().filter(|_| !facts::offered_backend().uses_sender_table())
    }

    /// The right to attach threads to a UINTC, on a machine that has one.
    pub fn uintc_control(self) -> Option<UintrControl> {
        cap::process::uintr_control().filter(|_| facts::offered_backend().uses_sender_table())
    }
}

//! What a process was started with.

use crate::boot::{self, root};
use crate::cap::{
    self, AsidControl, AsidPool, CNode, Capability, DomainSet, IrqControl, Object, UintrControl,
    VSpace,
};
use crate::memory::{self, Owned};
use crate::{Error, Result, explain, identity, process};
use rel4_sys::boot_info::slot;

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
        &boot::process().arguments
    }

    /// The number of cores.
    pub fn cores(self) -> usize {
        boot::machine().cores
    }

    /// Whether the kernel has our extensions. It is false on stock seL4.
    pub fn has_extensions(self) -> bool {
        boot::machine().extensions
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

    /// The capability that the parent [granted](process::Builder::grant) under this name.
    pub fn granted<T: Capability>(self, name: &str) -> Result<T> {
        let grant = boot::process()
            .grants
            .iter()
            .find(|(granted, _)| *granted == name);
        match grant {
            Some(&(_, slot)) if memory::kind_of(slot) == T::KIND => Ok(cap::typed(slot)),
            Some(_) => Err(Error::InvalidInput(explain::with_details(
                "the granted capability is of another kind",
                format_args!(
                    "the grant `{name}` is not a {}",
                    core::any::type_name::<T>()
                ),
            ))),
            None => Err(Error::not_found(
                "granted capability",
                format_args!(
                    "there is no grant `{name}`: the parent gives it with `.grant({name:?}, ..)`"
                ),
            )),
        }
    }

    /// IRQ control, which only the root has.
    pub fn irq_control(self) -> Result<IrqControl> {
        root::get_for(format_args!("get IRQ control")).map(|_| IrqControl(slot::IRQ_CONTROL))
    }

    /// ASID control, which only the root has.
    pub fn asid_control(self) -> Result<AsidControl> {
        root::get_for(format_args!("get ASID control")).map(|_| AsidControl(slot::ASID_CONTROL))
    }

    /// The first ASID pool, which only the root has.
    pub fn asid_pool(self) -> Result<AsidPool> {
        root::get_for(format_args!("get the ASID pool")).map(|_| AsidPool(slot::ASID_POOL))
    }

    /// Domain control, which only the root has.
    pub fn domain_set(self) -> Result<DomainSet> {
        root::get_for(format_args!("get domain control")).map(|_| DomainSet(slot::DOMAIN))
    }

    /// The right to hand out guest interrupt files, on a machine that has them.
    pub fn uintr_control(self) -> Option<UintrControl> {
        boot::process().uintr_control
    }
}

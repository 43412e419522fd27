//! Random values in every CSR, and the privileged instructions.
#![allow(unsafe_code)]

use super::{ACTOR_PRIORITY, janitor, supervise};
use crate::stress::actor::Actor;
use crate::stress::sandbox::{Sandbox, slot};
use crate::stress::{any_core, awkward_word};
use alloc::vec::Vec;
use fastrand::Rng;
use rel4::{Env, Error, Resource, Result};
use rel4_sys::hardware::csr::*;
use rel4_sys::hardware::uintc::{UIE, UIP, USCRATCH, USTATUS, UTVEC};

const STEPS: u64 = 300;
const CSRS: u16 = 4096;
/// Those that VS-mode may write: the FPU's, the supervisor's but for `satp`, and the AIA's.
const WRITABLE: &[u16] = &[
    0x001, 0x002, 0x003, SSTATUS, SIE, STVEC, SCOUNTEREN, SENVCFG, SSCRATCH, SEPC, SCAUSE, STVAL,
    SIP, STIMECMP, SISELECT, SIREG, SIREG, STOPEI,
];
/// Those that U-mode may write with the N extension.
const OF_USER_MODE: &[u16] = &[USTATUS, UIE, UTVEC, USCRATCH, UIP];
const INSTRUCTIONS: u16 = 7;

// A table of functions of two instructions: one that writes each CSR, then the other instructions.
#[cfg(target_arch = "riscv64")]
core::arch::global_asm!(
    ".pushsection .text.privileged_table, \"ax\"",
    ".option push",
    ".option norvc",
    ".balign 4",
    ".globl privileged_table",
    "privileged_table:",
    ".set number, 0",
    ".rept {csrs}",
    // `csrrw zero, number, a0`. That crashes the QEMU fork for `uip`, which gets `csrrw a0, uip, a0`.
    ".if number == {uip}",
    ".word (number << 20) | 0x51573",
    ".else",
    ".word (number << 20) | 0x51073",
    ".endif",
    "ret",
    ".set number, number + 1",
    ".endr",
    // `wfi`, `sfence.vma`, `hfence.gvma`, `hlv.d a0, (a0)`, `ebreak`, `mret`
    ".irp instruction, 0x10500073, 0x12000073, 0x62000073, 0x6c054573, 0x00100073, 0x30200073",
    ".word \\instruction",
    "ret",
    ".endr",
    // This one returns in whichever mode `sstatus` names.
    "csrw sepc, ra",
    "sret",
    "ret",
    ".option pop",
    ".popsection",
    csrs = const CSRS,
    uip = const UIP,
);

unsafe extern "C" {
    fn privileged_table(value: usize);
}

pub async fn episode(rng: &mut Rng) -> Result<u64> {
    let sandbox = Sandbox::new().await?;
    let _janitor = janitor(&sandbox, rng).await?;
    let (mut actors, mut attachments) = (Vec::new(), Vec::new());
    for index in slot::FIRST_FREE..slot::FIRST_FREE + 3 {
        let mut actor = Actor::new(&sandbox, any_core(rng), ACTOR_PRIORITY).await?;
        if let Some(control) = Env::get().uintr_control() {
            // With no free file it stays in U-mode, which is worth trying too.
            match control.uintr_attach(*actor.tcb, sandbox.slot(index)).await {
                Err(Error::OutOf(Resource::GuestFiles)) => {}
                attached => attached?,
            }
        }
        if Env::get().uintc_control().is_some() && rng.bool() {
            attachments.push(crate::attach(*actor.tcb).await?);
        }
        match Env::get().uintc_control() {
            Some(_) => actor.start(rng.u64(..), STEPS, |_, rng| step(rng, OF_USER_MODE))?,
            None => actor.start(rng.u64(..), STEPS, |_, rng| step(rng, WRITABLE))?,
        }
        actors.push(actor);
    }
    supervise(&actors, rng).await?;
    Ok(actors.iter().map(Actor::progress).sum())
}

fn step(rng: &mut Rng, writable: &[u16]) {
    // A page table of its own, or a fall to VU-mode, lasts for the episode, so those are rare.
    let function = match rng.u16(..1000) {
        0..2 => SATP,
        2..20 => CSRS + rng.u16(..INSTRUCTIONS),
        20..250 => rng.u16(..CSRS),
        _ => writable[rng.usize(..writable.len())],
    };
    let value = match function {
        // Never an address in this process's code.
        STVEC | SEPC | UTVEC => awkward_word(rng) | 1 << 38,
        SISELECT if rng.u8(..8) != 0 => rng.usize(0x30..0x100),
        SATP => rng.usize(..16) << 60 | awkward_word(rng) >> 4,
        _ => awkward_word(rng),
    };
    let address = privileged_table as *const () as usize + 8 * usize::from(function);
    // SAFETY: the table has a function there. At worst it makes this actor fault.
    unsafe { core::mem::transmute::<usize, extern "C" fn(usize)>(address)(value) }
}

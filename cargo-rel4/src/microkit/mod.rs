//! Booting the image of a Microkit system.
//!
//! An image holds a loader, seL4 and a root task: the capDL initialiser, with the whole system as its
//! data. Only the root task is needed here. It takes whatever untypeds BootInfo lists, but Microkit
//! has fixed the physical addresses of some frames, anywhere in the RAM that seL4 leaves free. So the
//! machine gets more RAM than Microkit's board, and the kernel lies above that board's.

mod loader;
mod uimage;

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use elf::abi::ELFMAGIC;
use memchr::memmem;
use rel4_sys::label::Abi;
use rel4_sys::tool::image::{HIGH_LOAD_ADDRESS, LOAD_ADDRESS};

use crate::executable::{Executable, assemble};
use crate::settings::{Board, Overrides, Settings, abi_name};
use loader::Contents;

const VERSION: &str = "2.2.0";
const BOARD: &str = "qemu_virt_riscv64";

/// The RAM that seL4 has on that board.
const RAM: Range<u64> = LOAD_ADDRESS as u64..HIGH_LOAD_ADDRESS as u64;
/// The cores of its SMP configurations. An image does not show its configuration, and one without SMP
/// leaves the further cores idle.
const CORES: usize = 4;

/// The commit of rust-sel4 that this version takes the initialiser from.
const INITIALISER_COMMIT: &[u8] = b"cf43f5d0a97854e9916cc999fdd97ff3b5fbea7b";
/// The initialiser's folder in that repository.
const INITIALISER_FOLDER: &[u8] = b"/crates/sel4-capdl-initializer/";

/// The root task, if `file` is a Microkit image of any type: uImage, ELF or binary.
pub fn initialiser(path: &Path, file: &[u8]) -> Result<Option<Executable>> {
    let elf;
    let contents = if file.starts_with(uimage::MAGIC) {
        Some(Contents::read(uimage::payload(file)?)?)
    } else if file.starts_with(&ELFMAGIC) {
        // A root task may have the loader's magic number in its data, so that alone means nothing.
        elf = Executable::parse(path, file.into())?;
        let segment = elf.only_segment().filter(|bytes| loader::has_table(bytes));
        segment.map(Contents::read).transpose()?
    } else {
        (loader::has_magic(file).then(|| Contents::read(file))).transpose()?
    };
    let Some(contents) = contents else {
        return Ok(None);
    };
    check_board(&contents)?;
    check_version(&contents)?;
    Executable::parse(path, assemble(contents.entry, &contents.root_task)).map(Some)
}

/// An image does not name its board, but seL4 has the board's RAM among its constants.
fn check_board(contents: &Contents) -> Result<()> {
    let ram = [RAM.start, RAM.end].map(u64::to_le_bytes);
    let has_ram = |bytes: &&[u8]| memmem::find(bytes, ram.as_flattened()).is_some();
    ensure!(
        contents.kernel.iter().any(has_ram),
        "the Microkit image is not for the board {BOARD}: its seL4 does not have the RAM {RAM:#x?}"
    );
    Ok(())
}

/// Nor does it name its version. But the initialiser's panic messages have paths in Cargo's checkout,
/// which is named after the commit. A build from vendored sources has none, and passes.
fn check_version(contents: &Contents) -> Result<()> {
    let commit = contents.root_task.iter().find_map(|(_, bytes)| {
        let checkout = &bytes[..memmem::find(bytes, INITIALISER_FOLDER)?];
        let name = checkout.rsplit(|&byte| byte == b'/').next()?;
        (name.len() >= 7 && name.iter().all(u8::is_ascii_hexdigit)).then_some(name)
    });
    let commit = commit.unwrap_or(INITIALISER_COMMIT);
    ensure!(
        INITIALISER_COMMIT.starts_with(commit),
        "the image is from another version of Microkit than {VERSION}: \
         its initialiser is from commit {} of rust-sel4",
        commit.escape_ascii()
    );
    Ok(())
}

/// The settings, with the defaults for a Microkit system.
pub fn settings(overrides: &Overrides) -> Result<Settings> {
    let mut defaults = Overrides::default();
    defaults.push("abi", abi_name(Abi::Mcs))?;
    defaults.push("machine", "plic")?;
    defaults.push("cores", &CORES.to_string())?;
    let settings = Settings {
        microkit: true,
        ..defaults.then(overrides).settings()
    };
    ensure!(
        settings.abi == Abi::Mcs,
        "a Microkit system needs the ABI `mcs`, but `abi` is `{}`",
        abi_name(settings.abi)
    );
    ensure!(
        settings.board != Board::SifiveU,
        "the Microkit system is for the board {BOARD}, but `machine` is `sifive_u`"
    );
    Ok(settings)
}

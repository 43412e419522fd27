//! Mapping an ELF file.

use super::{Outcome, Refusal};
use crate::abi::*;
use crate::file::regular::read_at;
use crate::fs::inode::Inode;
use crate::memory::areas::{Area, rights_of};
use crate::memory::user::UserMemory;
use crate::memory::{MAPPINGS_TOP, page_start};
use alloc::rc::Rc;
use alloc::vec::Vec;
use elf::abi::{EI_NIDENT, EM_RISCV, ET_DYN, ET_EXEC, PF_R, PF_W, PF_X, PT_INTERP, PT_LOAD};
use elf::endian::AnyEndian;
use elf::file::{Class, FileHeader, parse_ident};
use elf::segment::{ProgramHeader, SegmentTable};
use rel4::foreign::PageRights;

pub const HEADER_BYTES: usize = 56;
const MAX_SEGMENTS: u16 = 1024;

pub struct Elf {
    file: Rc<Inode>,
    header: FileHeader<AnyEndian>,
    segments: Vec<ProgramHeader>,
}

/// Where a file's parts are.
pub struct Mapped {
    /// What has been added to its addresses.
    pub base: usize,
    pub entry: usize,
    pub headers: usize,
    pub header_count: usize,
    pub end: usize,
}

fn damaged() -> Refusal {
    Refusal::new(ENOEXEC, "it is a damaged ELF file")
}

impl Elf {
    /// `first` are the file's first bytes.
    pub async fn read(file: &Rc<Inode>, first: &[u8]) -> Outcome<Self> {
        let ident = first
            .get(..EI_NIDENT)
            .and_then(|ident| parse_ident::<AnyEndian>(ident).ok());
        let ident = ident
            .ok_or_else(|| Refusal::new(ENOEXEC, "it is neither an ELF file nor a `#!` script"))?;
        let header = FileHeader::parse_tail(ident, &first[EI_NIDENT..]).map_err(|_| damaged())?;
        if (header.e_machine, header.class, header.endianness)
            != (EM_RISCV, Class::ELF64, AnyEndian::Little)
        {
            let machine = elf::to_str::e_machine_to_human_str(header.e_machine)
                .unwrap_or("an unknown machine");
            let bits = if header.class == Class::ELF64 { 64 } else { 32 };
            let reason = format_args!(
                "it is for another architecture, {machine} with {bits} bits, and not for riscv64"
            );
            return Err(Refusal::new(ENOEXEC, reason));
        }
        if !matches!(header.e_type, ET_EXEC | ET_DYN) {
            return Err(Refusal::new(
                ENOEXEC,
                "it is an ELF file, but not a program",
            ));
        }
        let length = usize::from(header.e_phnum.min(MAX_SEGMENTS)) * HEADER_BYTES;
        let bytes = read_at(file, header.e_phoff, length).await?;
        let segments = Vec::from_iter(SegmentTable::new(header.endianness, header.class, &bytes));
        let is_sound = |own: &ProgramHeader| {
            own.p_filesz <= own.p_memsz
                && own.p_vaddr.saturating_add(own.p_memsz) < MAPPINGS_TOP as u64
                && own.p_offset.saturating_add(own.p_filesz) <= file.size.get()
                && own
                    .p_vaddr
                    .wrapping_sub(own.p_offset)
                    .is_multiple_of(PAGE_SIZE as u64)
        };
        let elf = Self {
            file: file.clone(),
            header,
            segments,
        };
        let is_whole = elf.segments.len() == header.e_phnum.into()
            && usize::from(header.e_phentsize) == HEADER_BYTES;
        match is_whole && elf.loads().count() != 0 && elf.loads().all(is_sound) {
            true => Ok(elf),
            false => Err(damaged()),
        }
    }

    fn loads(&self) -> impl Iterator<Item = &ProgramHeader> {
        (self.segments.iter()).filter(|own| own.p_type == PT_LOAD && own.p_memsz != 0)
    }

    pub async fn interpreter(&self) -> Outcome<Option<Vec<u8>>> {
        let Some(segment) = self.segments.iter().find(|own| own.p_type == PT_INTERP) else {
            return Ok(None);
        };
        let mut path = read_at(
            &self.file,
            segment.p_offset,
            segment.p_filesz.min(PATH_MAX.into()) as usize,
        )
        .await?;
        path.truncate(
            path.iter()
                .position(|&byte| byte == 0)
                .ok_or_else(damaged)?,
        );
        Ok(Some(path))
    }

    /// A file that can go anywhere goes to `preferred`, or else among the mappings.
    pub async fn map(&self, user: &UserMemory, preferred: Option<usize>) -> Outcome<Mapped> {
        let start = page_start(self.loads().map(|own| own.p_vaddr).min().unwrap_or(0) as usize);
        let end = self
            .loads()
            .map(|own| own.p_vaddr + own.p_memsz)
            .max()
            .unwrap_or(0) as usize;
        let length = end.next_multiple_of(PAGE_SIZE) - start;
        let first = match (self.header.e_type, preferred) {
            (ET_EXEC, _) => start,
            (_, Some(preferred)) => preferred,
            _ => user.memory().with(|state| state.find_free(length))?.start,
        };
        if !user
            .memory()
            .with(|state| state.is_free(first..first + length))
        {
            return Err(Refusal::new(
                ENOMEM,
                "its segments lie outside the addresses that a program can use",
            ));
        }
        let base = first.wrapping_sub(start);
        for segment in self.loads() {
            self.map_segment(user, segment, base).await?;
        }
        let table = self.header.e_phoff;
        let has_table =
            |own: &&ProgramHeader| (own.p_offset..own.p_offset + own.p_filesz).contains(&table);
        let headers = self
            .loads()
            .find(has_table)
            .map_or(0, |own| own.p_vaddr + (table - own.p_offset));
        Ok(Mapped {
            base,
            entry: base.wrapping_add(self.header.e_entry as usize),
            headers: base.wrapping_add(headers as usize),
            header_count: self.segments.len(),
            end: first + length,
        })
    }

    async fn map_segment(
        &self,
        user: &UserMemory,
        segment: &ProgramHeader,
        base: usize,
    ) -> Result<()> {
        let bits = [(PF_R, PROT_READ), (PF_W, PROT_WRITE), (PF_X, PROT_EXEC)].into_iter();
        let rights = rights_of(
            bits.filter(|(flag, _)| segment.p_flags & flag != 0)
                .map(|(_, bit)| bit)
                .sum(),
        );
        let address = base.wrapping_add(segment.p_vaddr as usize);
        let [file_end, end] =
            [segment.p_filesz, segment.p_memsz].map(|length| address + length as usize);
        let zeros_start = match segment.p_filesz {
            0 => page_start(address),
            _ => file_end.next_multiple_of(PAGE_SIZE),
        };
        let file = Some((
            self.file.clone(),
            page_start(segment.p_offset as usize) as u64,
        ));
        let areas = [
            (page_start(address), zeros_start, file),
            (zeros_start, end.next_multiple_of(PAGE_SIZE), None),
        ];
        for (start, end, file) in areas.into_iter().filter(|(start, end, _)| start < end) {
            user.memory().with(|state| {
                state.map(
                    start,
                    Area {
                        end,
                        rights,
                        file,
                        ..Area::default()
                    },
                )
            })?;
        }
        if file_end < zeros_start && file_end < end && rights.contains(PageRights::WRITE) {
            let page = user
                .with_pages(|| user.page(file_end, PageRights::WRITE))
                .await?;
            page.zero(file_end % PAGE_SIZE..PAGE_SIZE);
        }
        Ok(())
    }
}

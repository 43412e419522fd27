//! A new program's stack: its arguments, its environment and the auxiliary vector.

use super::Request;
use super::image::{HEADER_BYTES, Mapped};
use crate::abi::*;
use crate::base::clock::NANOS_PER_TICK;
use crate::base::credentials::Credentials;
use crate::memory::areas::Area;
use crate::memory::user::UserMemory;
use crate::memory::{END, page_start};
use alloc::vec::Vec;
use linux_raw_sys::auxvec::*;
use zerocopy::IntoBytes;

/// A bit for each of the extensions I, M, A, F, D and C.
const EXTENSIONS: usize = 0x112d;
/// What is mapped below the first stack pointer. The rest comes as the stack grows.
const FIRST_ROOM: usize = 128 << 10;

pub struct Facts<'a> {
    pub program: &'a Mapped,
    pub interpreter_base: usize,
    pub vdso: usize,
    pub credentials: &'a Credentials,
}

/// Returns the stack pointer.
pub fn build(user: &UserMemory, request: &Request, facts: &Facts) -> Result {
    let mut random = [0; 16];
    // Without a source they stay zeros: they only seed the stack's guard.
    _ = rel4::random::fill(&mut random);
    let (arguments, environment) = (&request.arguments, &request.environment);
    let strings = [
        &random[..],
        &arguments.0,
        &environment.0,
        &request.path,
        &[0; 9],
    ]
    .concat();
    let random_address = END - strings.len();
    let first_argument = random_address + random.len();
    let first_variable = first_argument + arguments.0.len();
    let path_address = first_variable + environment.0.len();

    let mut words = Vec::from([arguments.iter().count()]);
    for (mut address, list) in [(first_argument, arguments), (first_variable, environment)] {
        for text in list.iter() {
            words.push(address);
            address += text.len();
        }
        words.push(0);
    }
    let (
        Credentials {
            user: uid,
            group: gid,
            ..
        },
        program,
    ) = (facts.credentials, facts.program);
    let vector = [
        (AT_SYSINFO_EHDR, facts.vdso),
        (AT_HWCAP, EXTENSIONS),
        (AT_PAGESZ, PAGE_SIZE),
        (AT_CLKTCK, (NANOS_PER_SECOND / NANOS_PER_TICK) as usize),
        (AT_PHDR, program.headers),
        (AT_PHENT, HEADER_BYTES),
        (AT_PHNUM, program.header_count),
        (AT_BASE, facts.interpreter_base),
        (AT_FLAGS, 0),
        (AT_ENTRY, program.entry),
        (AT_UID, uid.real as usize),
        (AT_EUID, uid.effective as usize),
        (AT_GID, gid.real as usize),
        (AT_EGID, gid.effective as usize),
        (
            AT_SECURE,
            (uid.real != uid.effective || gid.real != gid.effective).into(),
        ),
        (AT_RANDOM, random_address),
        (AT_EXECFN, path_address),
        (AT_NULL, 0),
    ];
    words.extend(
        vector
            .into_iter()
            .flat_map(|(key, value)| [key as usize, value]),
    );

    let pointer = (random_address - words.as_bytes().len()) & !15;
    user.memory().with(|state| {
        (state.arguments, state.environment) =
            (first_argument..first_variable, first_variable..path_address);
        state.map(
            page_start(pointer - FIRST_ROOM),
            Area {
                grows_down: true,
                ..Area::anonymous(END)
            },
        )
    })?;
    user.write_bytes(random_address, &strings)?;
    user.write_bytes(pointer, words.as_bytes())?;
    Ok(pointer)
}

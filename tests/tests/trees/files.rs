//! Programs from bytes.

use alloc::vec::Vec;
use rel4::process::{Builder, ExitStatus};
use rel4::{Env, Error, Result};
use rel4_tests::trees::{PEER, bare_program};

#[rel4::test]
async fn a_process_starts_and_restarts_from_bytes(env: Env) -> Result<()> {
    let builder = Builder::from_elf("from bytes", env.program(PEER)?.to_vec());
    let mut child = builder.arg("exit").arg(4).start().await?;
    assert_eq!(child.wait().await, ExitStatus::Exited(4));
    child.restart().await?;
    assert_eq!(child.wait().await, ExitStatus::Exited(4));
    Ok(())
}

#[rel4::test]
async fn a_bad_file_gets_an_error_that_says_why() {
    let good = bare_program(&[0; 4]);
    let with = |offset: usize, byte| {
        let mut file = good.clone();
        file[offset] = byte;
        file
    };
    let mut many_segments = with(56, 65);
    many_segments.splice(120.., good[64..120].repeat(64));
    for (file, reason) in [
        (Vec::new(), "not an ELF file"),
        (b"#!/bin/sh\n".to_vec(), "not an ELF file"),
        (good[..10].to_vec(), "truncated"),
        (good[..100].to_vec(), "truncated"),
        (good[..130].to_vec(), "truncated"),
        (with(4, 1), "32-bit"),
        (with(4, 9), "corrupt"),
        (with(5, 2), "little-endian"),
        (with(16, 3), "-pie"),
        (with(18, 62), "RISC-V"),
        (with(24, 200), "entry point"),
        (with(64, 3), "-static"),
        (with(64, 4), "nothing to load"),
        (with(87, 255), "16 GiB"),
        (with(104, 1), "more content than memory"),
        (many_segments, "64 segments"),
    ] {
        let error = Builder::from_elf("bad", file).start().await.err();
        let is_right = matches!(error, Some(Error::InvalidInput(text)) if text.contains(reason));
        assert!(is_right, "{error:?} does not say `{reason}`");
    }
    let huge = Builder::from_elf("huge", with(108, 3)).start().await;
    assert!(matches!(huge, Err(Error::OutOf(_))));
}

//! A native program starts a Linux one from a file server, and talks to it through pipes.
#![allow(unsafe_code)]

use crate::{RAM_BYTES, builder};
use alloc::vec::Vec;
use futures_util::future::join;
use rel4_fs::{Dir, Permissions};
use rel4_linux::{Builder, Child, Error, Linux, Result, Stdio};

/// Several times what the pipes of both directions hold.
const BYTES: usize = 600_000;
const SIGKILL: u8 = 9;

/// A static executable that copies its input to its output, and exits with its number of arguments.
fn copier() -> &'static [u8] {
    crate::machine_code!(
        // The file's header: 64 bits, an executable for RISC-V, and one segment.
        r#"2: .ascii "\177ELF""#,
        ".byte 2, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0",
        ".2byte 2, 243",
        ".4byte 1",
        ".8byte 0x10000 + 64 + 56, 64, 0",
        ".4byte 0",
        ".2byte 64, 56, 1, 0, 0, 0",
        // The segment is the whole file, to read and execute.
        ".4byte 1, 5",
        ".8byte 0, 0x10000, 0x10000, 7f - 2b, 7f - 2b, 0x1000",
        // s0 is the buffer, and s1 the bytes in it from a1 on.
        "li t0, 5000; sub s0, sp, t0",
        "3: li a0, 0; mv a1, s0; li a2, 5000; li a7, 63; ecall",
        "mv s1, a0; beqz a0, 5f; bltz a0, 6f",
        "4: li a0, 1; mv a2, s1; li a7, 64; ecall",
        "bltz a0, 6f; add a1, a1, a0; sub s1, s1, a0; bnez s1, 4b; j 3b",
        "5: ld a0, 0(sp)",
        "6: li a7, 94; ecall",
        "7:",
    )
}

async fn install() -> rel4_fs::Result<()> {
    let top = Dir::connect().await?;
    top.create_dir("bin").await?;
    top.write("bin/copy", copier()).await?;
    top.write("bin/data", copier()).await?;
    (top.set_permissions("bin/copy", Permissions::from_mode(0o755))).await
}

async fn start_copier(linux: &Linux) -> Result<Child> {
    let command = linux.command("copy").args(["two", "three"]);
    (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).await
}

async fn copies_more_than_the_pipes_hold(linux: &Linux) -> Result<()> {
    let mut child = start_copier(linux).await?;
    let (mut input, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    assert!(child.stderr.is_none());
    let bytes = Vec::from_iter((0..BYTES).map(|index| (index % 251) as u8));
    let write = async {
        input.write_all(&bytes).await?;
        drop(input);
        Ok::<_, Error>(())
    };
    let (written, copied) = join(write, output.read_to_end()).await;
    written?;
    assert!(copied == bytes, "{} other bytes came back", copied.len());
    let status = child.wait().await?;
    assert_eq!((status.code(), status.signal()), (Some(3), None));
    Ok(())
}

async fn is_killed_while_it_reads(linux: &Linux) -> Result<()> {
    let mut child = start_copier(linux).await?;
    let (mut input, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let mut buffer = [0; 8];
    input.write_all(b"!").await?;
    assert_eq!((output.read(&mut buffer).await, buffer[0]), (1, b'!'));
    child.kill().await?;
    let status = child.wait().await?;
    assert_eq!((status.code(), status.signal()), (None, Some(SIGKILL)));
    assert_eq!(output.read(&mut buffer).await, 0);
    assert_eq!(
        input.write_all(&alloc::vec![0; BYTES]).await,
        Err(Error::BrokenPipe)
    );
    Ok(())
}

/// One test, since the server's thread stays for good.
#[rel4::test]
async fn a_linux_program_is_started_fed_and_killed(env: rel4::Env) -> Result<()> {
    if !env.has_extensions() {
        rel4::testing::skip("there are no foreign threads");
        return Ok(());
    }
    let _files = builder().ram(RAM_BYTES).start().await.unwrap();
    install().await.unwrap();
    let linux = Builder::new().start().await?;
    copies_more_than_the_pipes_hold(&linux).await?;
    is_killed_while_it_reads(&linux).await?;

    // By default its input is empty.
    let status = linux.command("/bin/copy").spawn().await?.wait().await?;
    assert_eq!(status.code(), Some(1));
    let missing = linux.command("absent").spawn().await;
    assert!(
        matches!(&missing, Err(Error::NotFound(text)) if text.contains("`absent`")),
        "{missing:?}"
    );
    let refused = linux.command("/bin/data").spawn().await;
    assert!(
        matches!(refused, Err(Error::NotExecutable(_))),
        "{refused:?}"
    );

    linux.shut_down().await?;
    assert_eq!(
        linux.command("copy").spawn().await.err(),
        Some(Error::ShutDown)
    );
    Ok(())
}

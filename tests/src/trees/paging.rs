//! Checks of a pager, which hold in the root and in any other parent.

use super::{CODE, UNMAPPED, bare_program, peer};
use alloc::vec::Vec;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use rel4::memory::{AddressSpace, PAGE_SIZE, Page, Protection};
use rel4::process::{Access, Builder, Child, ExitStatus, Fault, Faults, PendingFault};
use rel4::time::{Duration, sleep};
use rel4::{Error, Result};

/// `lui a0, 0x40000; ld a1, 0(a0); sd a1, 8(a0); li a7, 93; ecall`
const COPY_A_WORD: [u32; 5] = [0x4000_0537, 0x0005_3583, 0x00b5_3423, 0x05d0_0893, 0x73];
const SYSCALL: Fault = Fault::UnknownSyscall {
    pc: CODE + 16,
    number: 93,
};
/// The threads of the peer's role `touch`.
pub const THREADS: usize = 3;

fn bare() -> Builder {
    Builder::from_elf("bare", bare_program(&COPY_A_WORD)).memory(1 << 20)
}

async fn paged(child: Builder) -> Result<(Child, AddressSpace, Faults)> {
    let mut prepared = child.load().await?;
    let (space, faults) = (prepared.address_space(), prepared.faults().await?);
    Ok((prepared.start()?, space, faults))
}

async fn next(faults: &mut Faults) -> Result<PendingFault> {
    faults.try_next().await?.ok_or(Error::Disconnected)
}

fn access_of(fault: Fault) -> (usize, Access) {
    match fault {
        Fault::Memory {
            address, access, ..
        } => (address, access),
        _ => panic!("not a page fault: {fault}"),
    }
}

fn last_access(status: ExitStatus) -> (usize, Access) {
    match status {
        ExitStatus::Faulted(fault) => access_of(fault),
        _ => panic!("not a fault: {status}"),
    }
}

/// A program without the SDK reads, writes and makes a syscall of its own.
pub async fn a_bare_program() -> Result<()> {
    let (mut child, space, mut faults) = paged(bare()).await?;
    let page = Page::new().await?;
    page.write(0, b"one word")?;

    let load = next(&mut faults).await?;
    assert_eq!(access_of(load.fault()), (UNMAPPED, Access::Load));
    space.map(UNMAPPED, &page, Protection::Read).await?;
    load.resume();

    // Without a repair, it faults again.
    next(&mut faults).await?.resume();
    let store = next(&mut faults).await?;
    assert_eq!(access_of(store.fault()), (UNMAPPED + 8, Access::Store));
    space.protect(UNMAPPED, Protection::ReadWrite).await?;
    store.resume();

    let syscall = next(&mut faults).await?;
    assert_eq!(syscall.fault(), SYSCALL);
    let mut bytes = [0; 16];
    page.read(0, &mut bytes)?;
    assert_eq!(&bytes, b"one wordone word");
    drop(syscall);
    assert_eq!(child.wait().await, ExitStatus::Faulted(SYSCALL));
    assert!(faults.next().await.is_none() && faults.next().await.is_none());
    assert_eq!(space.unmap(UNMAPPED).await, Err(Error::Disconnected));
    Ok(())
}

/// Each thread of an SDK program reads and then writes a page, all of which start as one.
pub async fn copy_on_write() -> Result<()> {
    let (mut child, space, mut faults) = paged(peer("touch")).await?;
    let (shared, mut copies) = (Page::new().await?, Vec::new());
    shared.write(0, &[7, 7])?;
    loop {
        // Dropping this future loses nothing.
        let pending = match faults.next().now_or_never() {
            None => faults.next().await,
            Some(at_once) => at_once,
        };
        let Some(pending) = pending.transpose()? else {
            break;
        };
        let (address, access) = access_of(pending.fault());
        if access == Access::Load {
            space.map(address, &shared, Protection::Read).await?;
        } else {
            assert_eq!(
                space.page(address + 1),
                Some((shared.clone(), Protection::Read))
            );
            let copy = shared.duplicate().await?;
            space.map(address, &copy, Protection::ReadWrite).await?;
            copies.push(((address - UNMAPPED) / PAGE_SIZE, copy));
        }
        pending.resume();
    }
    assert_eq!(child.wait().await, ExitStatus::Exited(0));
    assert_eq!(copies.len(), THREADS);
    let mut bytes = [0; 2];
    for (thread, copy) in copies {
        copy.read(0, &mut bytes)?;
        assert_eq!(bytes, [thread as u8, 7]);
    }
    shared.read(0, &mut bytes)?;
    assert_eq!(bytes, [7, 7]);
    Ok(())
}

/// However the parent gives up, the child ends and does not hang.
pub async fn giving_up() -> Result<()> {
    for program in [bare(), peer("read")] {
        let (mut child, _, mut faults) = paged(program.clone()).await?;
        drop(next(&mut faults).await?);
        assert_eq!(last_access(child.wait().await), (UNMAPPED, Access::Load));

        let (mut child, _, faults) = paged(program.clone()).await?;
        drop(faults);
        assert_eq!(last_access(child.wait().await), (UNMAPPED, Access::Load));

        let (mut child, space, mut faults) = paged(program).await?;
        let pending = next(&mut faults).await?;
        assert_eq!(child.kill().await, ExitStatus::Killed);
        let mapped = space
            .map(UNMAPPED, &Page::new().await?, Protection::Read)
            .await;
        assert_eq!(mapped, Err(Error::Disconnected));
        pending.resume();
        assert!(faults.next().await.is_none());
    }
    // A syscall that has been received, and that no task has taken.
    let (mut child, space, mut faults) = paged(bare()).await?;
    let load = next(&mut faults).await?;
    space
        .map(UNMAPPED, &Page::new().await?, Protection::ReadWrite)
        .await?;
    load.resume();
    sleep(Duration::from_millis(5)).await;
    drop(faults);
    assert_eq!(child.wait().await, ExitStatus::Faulted(SYSCALL));
    Ok(())
}

/// The parent reads and changes the image, and adds pages, before the child runs.
pub async fn building() -> Result<()> {
    let prepared = bare().load().await?;
    let (space, mut bytes) = (prepared.address_space(), [0; 4]);
    space.read(CODE + 16, &mut bytes).await?;
    assert_eq!(u32::from_le_bytes(bytes), COPY_A_WORD[4]);
    // `li a7, 94`
    space
        .write(CODE + 12, &0x05e0_0893_u32.to_le_bytes())
        .await?;
    let pages = [Page::new().await?, Page::new().await?];
    for (page, address) in pages.iter().zip([UNMAPPED - PAGE_SIZE, UNMAPPED]) {
        space.map(address, page, Protection::ReadWrite).await?;
    }
    space.write(UNMAPPED - 2, b"across").await?;
    let status = prepared.start()?.wait().await;
    let (pc, number) = (CODE + 16, 94);
    assert_eq!(
        status,
        ExitStatus::Faulted(Fault::UnknownSyscall { pc, number })
    );
    pages[1].read(8, &mut bytes)?;
    assert_eq!(&bytes, b"ross");

    let prepared = bare().load().await?;
    prepared
        .address_space()
        .protect(CODE, Protection::Read)
        .await?;
    assert_eq!(
        last_access(prepared.start()?.wait().await),
        (CODE, Access::Fetch)
    );

    // A page of zeros is an illegal instruction.
    let (prepared, zeros) = (bare().load().await?, Page::new().await?);
    let space = prepared.address_space();
    space.map(CODE, &zeros, Protection::ReadExecute).await?;
    let illegal = Fault::UserException { pc: CODE, cause: 2 };
    assert_eq!(prepared.start()?.wait().await, ExitStatus::Faulted(illegal));
    Ok(())
}

/// Each gets an error that says why.
pub async fn bad_addresses() -> Result<()> {
    let mut prepared = bare().load().await?;
    let (space, page) = (prepared.address_space(), Page::new().await?);
    space.unmap(CODE).await?;
    let _faults = prepared.faults().await?;
    let map = async |address| space.map(address, &page, Protection::Read).await;
    for (outcome, reason) in [
        (map(UNMAPPED + 1).await, "multiple of 4096"),
        (map(usize::MAX - 4095).await, "above user space"),
        (map(CODE + PAGE_SIZE).await, "own memory"),
        (space.unmap(CODE).await, "no page"),
        (space.protect(UNMAPPED, Protection::Read).await, "no page"),
        (space.read(CODE, &mut [0]).await, "no page"),
        (space.write(usize::MAX, &[0; 2]).await, "above user space"),
        (page.write(PAGE_SIZE - 1, &[0; 2]), "outside the page"),
        (page.read(usize::MAX, &mut [0; 2]), "outside the page"),
        (prepared.faults().await.map(drop), "taken already"),
    ] {
        let is_right = matches!(outcome, Err(Error::InvalidInput(text)) if text.contains(reason));
        assert!(is_right, "{outcome:?} does not say `{reason}`");
    }
    Ok(())
}

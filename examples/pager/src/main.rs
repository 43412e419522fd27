//! The pager. Its workers share a file, whose pages it makes only when one is touched. A worker that
//! writes to a page gets a copy of its own.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use pager::{NAME, PAGES, Pager, PagerServer, READ_STEP, WRITE_STEP, content};
use rel4::ipc::Caller;
use rel4::memory::{AddressSpace, PAGE_SIZE, Page, Protection};
use rel4::process::{Access, Fault};
use rel4::sync::Mutex;
use rel4::{Env, Result, println};

const WORKERS: usize = 3;

/// The pages that have been touched, by their numbers.
#[derive(Default)]
struct File(Mutex<BTreeMap<usize, Page>>);

impl File {
    async fn page(&self, number: usize) -> Result<Page> {
        let mut pages = self.0.lock().await;
        if let Some(page) = pages.get(&number) {
            return Ok(page.clone());
        }
        let page = Page::new().await?;
        page.write(0, &[content(number); PAGE_SIZE])?;
        pages.insert(number, page.clone());
        Ok(page)
    }
}

struct Worker {
    space: AddressSpace,
    /// Where it has the file.
    start: Cell<Option<usize>>,
}

impl Worker {
    /// The number of the file's page at this address of the worker's.
    fn page_at(&self, address: usize) -> Option<usize> {
        Some(address.checked_sub(self.start.get()?)? / PAGE_SIZE).filter(|&page| page < PAGES)
    }
}

/// By their badges.
#[derive(Clone, Default)]
struct Workers(Rc<RefCell<BTreeMap<u64, Rc<Worker>>>>);

impl Pager for Workers {
    async fn map_file(&self, caller: Caller, address: usize) -> bool {
        let Some(worker) = self.0.borrow().get(&caller.badge).cloned() else {
            return false;
        };
        worker.start.set(Some(address));
        for number in 0..PAGES {
            let page = address.saturating_add(number * PAGE_SIZE);
            if worker.space.unmap(page).await.is_err() {
                return false;
            }
        }
        true
    }
}

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let (file, workers) = (File::default(), Workers::default());
    rel4::spawn(PagerServer::serve(NAME, workers.clone()));
    let counts = try_join_all((1..=WORKERS).map(|mark| run(env, mark, &file, &workers))).await?;
    assert_eq!(counts, [(PAGES / READ_STEP, PAGES / WRITE_STEP); WORKERS]);

    let pages = file.0.lock().await;
    assert_eq!(pages.len(), PAGES / READ_STEP);
    for (&number, page) in pages.iter() {
        let mut bytes = [0; PAGE_SIZE];
        page.read(0, &mut bytes)?;
        assert_eq!(bytes, [content(number); PAGE_SIZE]);
    }
    println!(
        "pager: made {} of {PAGES} pages, and none has changed",
        pages.len()
    );
    Ok(())
}

/// Pages one worker to its end. Returns how many pages it shared, and how many it got a copy of.
async fn run(env: Env, mark: usize, file: &File, workers: &Workers) -> Result<(usize, usize)> {
    let builder = env.spawn_process("pager-worker").arg(mark).uses(NAME);
    let builder = builder.badge(mark as u64).core(mark % env.cores());
    let mut prepared = builder.load().await?;
    let worker = Rc::new(Worker {
        space: prepared.address_space(),
        start: Cell::new(None),
    });
    workers.0.borrow_mut().insert(mark as u64, worker.clone());
    let mut faults = prepared.faults().await?;
    let mut child = prepared.start()?;

    let (mut shared, mut copied) = (0, 0);
    while let Some(pending) = faults.try_next().await? {
        // A fault that is not resumed ends the worker.
        let Fault::Memory {
            address, access, ..
        } = pending.fault()
        else {
            continue;
        };
        let Some(number) = worker.page_at(address) else {
            continue;
        };
        let (page, address) = (file.page(number).await?, address - address % PAGE_SIZE);
        match access {
            Access::Load => {
                worker.space.map(address, &page, Protection::Read).await?;
                shared += 1;
            }
            Access::Store => {
                let copy = page.duplicate().await?;
                worker
                    .space
                    .map(address, &copy, Protection::ReadWrite)
                    .await?;
                copied += 1;
            }
            _ => continue,
        }
        pending.resume();
    }
    assert!(child.wait().await.success());
    println!("pager: worker {mark} shared {shared} pages and got copies of {copied}");
    Ok((shared, copied))
}

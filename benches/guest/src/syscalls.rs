//! Map and unmap pairs. Each task has a frame and an address of its own.
#![allow(unsafe_code)]

use crate::meter::Meter;
use alloc::vec::Vec;
use rel4::cap::{Frame, Rights};
use rel4::memory::{self, Owned, PAGE_SIZE};
use rel4::{Env, Result, thread};
use rel4_bench_plan::{Case, Sample, Way};

const BASE: usize = 0x1_0000_0000;

/// A frame for each task, and page tables for their addresses.
pub struct Pages(Vec<Owned<Frame>>);

impl Pages {
    pub async fn new(case: Case) -> Result<Self> {
        memory::map_tables(BASE, case.tasks * PAGE_SIZE).await?;
        let mut owned = Vec::new();
        for _ in 0..case.tasks {
            owned.push(memory::allocate::<Frame>().await?);
        }
        Ok(Self(owned))
    }

    pub fn frames(&self) -> Vec<Frame> {
        Vec::from_iter(self.0.iter().map(|frame| **frame))
    }
}

/// The thread adds so many `workers`.
pub async fn measure(case: Case, workers: usize) -> Result<Sample> {
    let (vspace, pages) = (Env::get().vspace(), Pages::new(case).await?);
    let frames = pages.frames();
    if case.way == Way::Sync {
        let frame = frames[0];
        let pair = move || {
            frame.page_map_blocking(vspace, BASE, Rights::READ_WRITE)?;
            // SAFETY: nothing refers to the page.
            unsafe { frame.page_unmap_blocking() }
        };
        return crate::on_plain_thread(move || Meter::new(case).repeat(pair)).await;
    }
    let tasks = move || async move {
        thread::add_syscall_workers(workers).await?;
        run_tasks(case, frames).await
    };
    crate::on_runtime(case, tasks).await
}

pub async fn run_tasks(case: Case, frames: Vec<Frame>) -> Result<Sample> {
    let vspace = Env::get().vspace();
    Meter::run_tasks(case, move |index, meter| {
        let (frame, address) = (frames[index], BASE + index * PAGE_SIZE);
        async move {
            while meter.is_running() {
                frame.page_map(vspace, address, Rights::READ_WRITE).await?;
                // SAFETY: nothing refers to the page.
                unsafe { frame.page_unmap() }.await?;
                meter.count();
            }
            Ok(())
        }
    })
    .await
}

//! Map and unmap pairs. Each task has a frame and an address of its own.
#![allow(unsafe_code)]

use crate::meter::Meter;
use alloc::vec::Vec;
use rel4::cap::{Frame, Rights};
use rel4::memory::{self, PAGE_SIZE};
use rel4::{Env, Result};
use rel4_bench_plan::{Case, Sample, Way};

const BASE: usize = 0x1_0000_0000;

pub async fn measure(case: Case) -> Result<Sample> {
    let vspace = Env::get().vspace();
    memory::map_tables(BASE, case.tasks * PAGE_SIZE).await?;
    let mut owned = Vec::new();
    for _ in 0..case.tasks {
        owned.push(memory::allocate::<Frame>().await?);
    }
    let frames = Vec::from_iter(owned.iter().map(|frame| **frame));

    if case.way == Way::Sync {
        let frame = frames[0];
        let pair = move || {
            frame.page_map_blocking(vspace, BASE, Rights::READ_WRITE)?;
            // SAFETY: nothing refers to the page.
            unsafe { frame.page_unmap_blocking() }
        };
        return crate::on_plain_thread(move || Meter::new(case).repeat(pair)).await;
    }
    let tasks = move || {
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
    };
    crate::on_runtime(case, tasks).await
}

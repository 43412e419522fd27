//! Floating-point registers, which the kernel loads only when a thread uses them.

use crate::bare::{Bare, LOW};
use crate::progress::{Progress, until};
use rel4::Result;

/// A thread's checks that passed, and whether one has failed.
#[derive(Default)]
struct Checks {
    passed: Progress,
    failed: Progress,
}

impl Checks {
    /// Changes every register in each round, so that an old copy is as wrong as another thread's.
    fn run(&self, seed: usize, status: usize) {
        // SAFETY: it never returns, and stores only to the two counts, atomically.
        unsafe {
            core::arch::asm!(
                "fscsr a0",
                "2:",
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
                "addi t0, t2, \\n",
                "fmv.d.x f\\n, t0",
                ".endr",
                "sd t2, 0(a1)",
                "frcsr t0",
                "bne t0, a0, 3f",
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
                "addi t0, t2, \\n",
                "fmv.x.d t1, f\\n",
                "bne t0, t1, 3f",
                ".endr",
                "addi t2, t2, 32",
                "j 2b",
                "3: sd t2, 0(a2)",
                "4: j 4b",
                in("a0") status,
                in("a1") self.passed.0.as_ptr(),
                in("a2") self.failed.0.as_ptr(),
                in("t2") seed,
                options(noreturn),
            )
        }
    }

    async fn go_on(&self) {
        let before = self.passed.get();
        until(|| self.passed.get() > before + 64 || self.failed.get() != 0).await;
        assert_eq!(self.failed.get(), 0, "a register changed");
    }
}

#[rel4::test]
async fn registers_survive_time_slices_and_migration(env: rel4::Env) -> Result<()> {
    let checks = [Checks::default(), Checks::default()];
    let threads = [
        Bare::start(0, LOW, |_| checks[0].run(1 << 60, 0x21)).await?,
        Bare::start(0, LOW, |_| checks[1].run(2 << 60, 0x5e)).await?,
    ];
    // They share cores, part, and come back to a core that still has their old registers.
    for round in 0..24 {
        let cores = [round % 2, round / 3].map(|core| core % env.cores());
        for (thread, core) in threads.iter().zip(cores) {
            thread.tcb.tcb_set_affinity_blocking(core)?;
        }
        for checks in &checks {
            checks.go_on().await;
        }
    }
    Ok(())
}

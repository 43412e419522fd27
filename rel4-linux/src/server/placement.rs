//! Which core each thread runs on. The kernel moves none by itself.
//!
//! A syscall from another core than the server's has to wake a core twice. So threads start on the server's
//! core, those that compute are spread from there, and one that makes many syscalls comes back.

use crate::process::table::table;
use crate::process::task::Task;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use rel4::time::{Duration, sleep};

const PERIOD: Duration = Duration::from_millis(10);
/// While no thread runs.
const IDLE_PERIOD: Duration = Duration::from_millis(40);
/// With fewer syscalls and faults than this in a period a thread computes, and with more than `MANY` it does not.
const FEW: u32 = 8;
const MANY: u32 = 24;

pub async fn balance() {
    let (home, cores) = (rel4::thread::core(), rel4::Env::get().cores());
    let mut was_running = Vec::new();
    loop {
        sleep(if was_running.is_empty() {
            IDLE_PERIOD
        } else {
            PERIOD
        })
        .await;
        let (mut loads, mut computing) = (vec![0usize; cores], Vec::<Rc<Task>>::new());
        let before = core::mem::take(&mut was_running);
        for task in table().tasks.borrow().values() {
            let events = task.events.take();
            if events > MANY && task.affinity.get() >> home & 1 != 0 {
                task.move_to(home);
            }
            if task.is_waiting() && events == 0 {
                continue;
            }
            loads[task.thread.core()] += 1;
            was_running.push(task.id.get());
            if events < FEW && !task.is_waiting() && before.binary_search(&task.id.get()).is_ok() {
                computing.push(task.clone());
            }
        }
        for task in computing {
            let allowed = (0..cores).filter(|core| task.affinity.get() >> core & 1 != 0);
            let own = task.thread.core();
            if let Some(best) = allowed
                .min_by_key(|&core| (loads[core], core == home))
                .filter(|&best| loads[best] + 1 < loads[own])
            {
                (loads[own], loads[best]) = (loads[own] - 1, loads[best] + 1);
                task.move_to(best);
            }
        }
    }
}

//! The main thread begins to end the process, and a second thread then tries to as well.

use crate::faults::read;
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use rel4::time::{Duration, Instant};
use rel4::{Env, Error, Result, process, task, thread};

static FIRST_HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static SECOND_HAS_BEGUN: AtomicBool = AtomicBool::new(false);

/// `first` is what the main thread does, and `second` what the other does meanwhile.
pub async fn overlap(env: Env, first: &str, second: &'static str) -> Result<()> {
    let other = thread::Builder::new().core(env.cores() - 1);
    let other = other.spawn_blocking(move || {
        wait_until(|| FIRST_HAS_BEGUN.load(SeqCst));
        SECOND_HAS_BEGUN.store(true, SeqCst);
        match second {
            "exit" => process::exit(0),
            "fault" => read(0),
            _ => panic!("the second"),
        }
    });
    let _other = other.await?;
    let (pause, result) = match first {
        "panic" => panic!("{}", Pause(MOMENT)),
        "hang" => panic!("{}", Pause(FOR_EVER)),
        "fail" => (Pause(MOMENT), Err(Error::Denied)),
        _ => (Pause(FOR_EVER), Ok(())),
    };
    // The runtime drops this task after `main` has returned.
    rel4::spawn(async move {
        let _pause = pause;
        core::future::pending::<()>().await;
    });
    task::yield_now().await;
    result
}

const MOMENT: Duration = Duration::from_millis(50);
const FOR_EVER: Duration = Duration::MAX;

/// Lets the second thread go ahead for this long, when it is printed or dropped.
struct Pause(Duration);

impl Pause {
    fn run(&self) {
        FIRST_HAS_BEGUN.store(true, SeqCst);
        wait_until(|| SECOND_HAS_BEGUN.load(SeqCst));
        let start = Instant::now();
        wait_until(|| start.elapsed() >= self.0);
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.run();
        Ok(())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.run();
    }
}

fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::yield_now();
    }
}

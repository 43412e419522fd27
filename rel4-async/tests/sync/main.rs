//! `rel4::sync` on the host's threads. `.ci/miri` runs these too.

#![cfg(not(any(target_os = "none", rel4_loom)))]

mod lock;
mod mpsc;
mod mutex;
mod notify;
mod oneshot;
mod semaphore;
mod support;

//! Host tests of the subsystems together. One host thread plays each core in turn.

#[cfg(feature = "mcs")]
mod budgets;
mod ipc;
mod machine;
mod scheduling;
mod sharing;
mod shootdown;
mod uintc;
mod worker;

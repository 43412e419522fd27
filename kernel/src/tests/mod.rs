//! Host tests of the subsystems together. One host thread plays each core in turn.

mod ipc;
mod machine;
mod scheduling;
mod sharing;
mod shootdown;
mod worker;

//! Operations at the level of the ABI. Those that a fast path could change also run without it.

mod ends;
mod faults;
mod messages;
mod order;
mod refusals;
mod support;
mod thousands;
mod wake_ups;

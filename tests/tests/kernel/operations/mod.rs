//! Operations at the level of the ABI. These run with the fast paths and without them.

mod ends;
mod faults;
mod messages;
mod order;
mod refusals;
mod support;
mod thousands;
mod wake_ups;

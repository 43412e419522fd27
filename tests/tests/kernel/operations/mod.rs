//! Operations at the level of the ABI. These run with the fast paths and without them.

mod faults;
mod messages;
mod support;
mod wake_ups;

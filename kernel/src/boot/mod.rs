//! From the firmware's jump to the root task.

mod image;
pub mod options;
mod regions;
#[cfg(target_os = "none")]
mod root_task;
#[cfg(target_os = "none")]
pub mod start;

//! From the firmware's jump to the root task.

#[cfg(target_os = "none")]
mod arena;
#[cfg(target_os = "none")]
mod error;
mod image;
mod regions;
#[cfg(target_os = "none")]
mod root_task;
#[cfg(target_os = "none")]
pub mod start;
#[cfg(target_os = "none")]
mod untypeds;

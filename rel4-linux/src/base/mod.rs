//! What every other part builds on.

pub mod budget;
pub mod clock;
pub mod credentials;
pub mod wait;

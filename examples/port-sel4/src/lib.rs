//! What the parent and its children agree on.
#![no_std]

/// The server's endpoint in stages 1 and 2, and its name in stages 3 and 4.
pub const SERVER: &str = "gcd";

/// The endpoint on which a client calls its parent between rounds. It sends how many answers were
/// right, and is told how many calls to make next, and how many to keep in flight.
pub const CONTROL: &str = "control";

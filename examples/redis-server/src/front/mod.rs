//! The front end without its sockets: a client's requests go into a [`Session`], and its replies
//! and messages come out of an [`Outbox`].

mod about;
mod budget;
mod outbox;
mod pubsub;
mod session;
mod store;
#[cfg(test)]
mod tests;

pub use budget::{Budget, Charge, REQUESTS};
pub use outbox::{Closed, Outbox};
pub use session::{Services, Session};
pub use store::Store;

//! Generated clients over implementations in the same thread, which need no kernel.
#![deny(warnings, missing_docs, missing_debug_implementations)]
#![forbid(unsafe_code)]

mod calls;
mod limits;
mod streams;

pub use calls::{Store, StoreClient, StoreServer};

fn now<F: Future>(future: F) -> F::Output {
    futures_util::FutureExt::now_or_never(future).expect("it does not wait")
}

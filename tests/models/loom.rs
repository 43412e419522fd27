//! Models of the SDK.
#![cfg(rel4_loom)]

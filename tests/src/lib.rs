//! What the tests share.
#![no_std]

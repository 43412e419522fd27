//! The binary interface.
#![no_std]

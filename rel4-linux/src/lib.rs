//! Runs unmodified Linux programs.
#![no_std]

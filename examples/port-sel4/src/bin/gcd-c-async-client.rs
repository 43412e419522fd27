//! The process of stage 4's client: `c/async_client.c`, which the build script links in, and the C library.
#![cfg_attr(target_os = "none", no_std)]
#![no_main]

use rel4_c as _;

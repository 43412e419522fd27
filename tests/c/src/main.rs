//! The child process of the tests. Its code is in `c`, which the build script links in.
#![cfg_attr(target_os = "none", no_std)]
#![no_main]

use rel4_c as _;

//! From Linux's jump to a server. The first argument names the server, and the others are modules to load.
#![allow(unsafe_code)]

use crate::system::{call, print_line};
use crate::{epoll, io_uring, network};
use core::ffi::{CStr, c_char};
use linux_raw_sys::general::__NR_exit;

core::arch::global_asm!(
    ".globl _start",
    "_start:",
    "ld a0, 0(sp)",
    "addi a1, sp, 8",
    "tail {start}",
    start = sym start,
);

/// # Safety
/// `arguments` points to `count` strings.
unsafe extern "C" fn start(count: usize, arguments: *const *const c_char) -> ! {
    // SAFETY: the caller's promise, and Linux leaves them in place.
    let mut arguments = (1..count).map(|index| unsafe { CStr::from_ptr(*arguments.add(index)) });
    let server = arguments.next().expect("the server's name");
    arguments.for_each(network::load_module);
    network::bring_up();
    let listener = network::listen();
    print_line(format_args!("listening"));
    match server.to_bytes() {
        b"epoll" => epoll::serve(listener),
        b"io_uring" => io_uring::serve(listener),
        _ => panic!("there is no server {server:?}"),
    }
}

/// Linux panics in turn, since its first process has ended.
#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    print_line(format_args!("{info}"));
    loop {
        // SAFETY: it takes no pointer.
        _ = unsafe { call(__NR_exit, [1]) };
    }
}

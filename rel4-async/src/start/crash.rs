//! The panic handler.
//!
//! The thread in trouble may hold any lock, so nothing here takes one or allocates.

use crate::base::{arch, context, ending, identity, thread};
use crate::report::Dump;
use crate::{Error, Resource};
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4_sys::tool::report::PANIC_STATUS;

#[cfg_attr(target_os = "none", panic_handler)]
#[cfg_attr(not(target_os = "none"), expect(dead_code))]
#[inline(never)]
fn panic(info: &core::panic::PanicInfo) -> ! {
    /// The context of the thread that panicked last.
    static PANICKING: AtomicUsize = AtomicUsize::new(0);

    // Before the dump, which is slow.
    ending::begin(thread::current(), PANIC_STATUS);
    let context = context();
    // A caller whose reply is queued would wait for ever. Beyond that the runtime may be in any state.
    crate::syscall::drain();
    context.forget_runtime();
    let process = identity::get();
    let thread = context.thread.map_or("initial", |thread| &thread.name);
    let caller = ptr::from_ref(context).addr();
    let mut dump = Dump::begin();
    match info.location() {
        // The first message could not be formatted, and this one may be the same.
        Some(place) if PANICKING.swap(caller, Relaxed) == caller => dump.line(format_args!(
            "{process}, thread '{thread}' panicked at {place}:\nwhile formatting a panic's message"
        )),
        _ => dump.line(format_args!("{process}, thread '{thread}' {info}")),
    }
    if let Some((allocations, error)) = context.heap_failure.get()
        && allocations == context.allocations.get()
    {
        dump.line(format_args!("note: the last allocation failed: {error}"));
        if process.budget.is_none() && error == Error::OutOf(Resource::Memory) {
            dump.line(format_args!(
                "note: the `memory` setting gives the machine more"
            ));
        }
    }
    if let Some(thread) = context.thread {
        let mut here = arch::registers();
        // It tells the tool which call panicked, where the frames do not.
        here.a[0] = info
            .location()
            .map_or(0, |place| ptr::from_ref(place).addr());
        // SAFETY: the thread is the caller.
        unsafe { dump.backtrace(thread, &here) };
    }
    drop(dump);
    crate::process::exit(PANIC_STATUS)
}

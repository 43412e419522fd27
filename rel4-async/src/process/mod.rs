//! Child processes: programs in address spaces of their own, made from their parent's memory.

mod builder;
mod child;
mod faults;
mod nested;
mod overrun;

pub use crate::broker::ExitStatus;
pub use builder::Builder;
pub use child::{Child, Prepared};
pub use faults::{Faults, PendingFault};
pub use rel4_sys::fault::{Access, Fault};

use crate::base::{ending, facts, thread};
use crate::cap;
use crate::channel::Channels;
use crate::device::Mmio;
use crate::protocol::{self, Request};
use crate::reactor::{self, Source};
use crate::syscall;
use rel4_sys::hardware::finisher;
use rel4_sys::trap;
use spin::Once;

/// The device through which the root ends the machine.
pub(crate) static EXIT_DEVICE: Once<Mmio> = Once::new();

/// Ends this process and its descendants. If it is the root, that ends the machine.
///
/// If another thread has already begun to exit, panic or fault, that one's status holds.
pub fn exit(status: u8) -> ! {
    let is_first = ending::begin(thread::current(), status);
    syscall::drain();
    // The peers get all that was written to them.
    if let Some((channels, reactor)) = Channels::try_current().zip(reactor::try_current()) {
        channels.flush(reactor, false);
        reactor.send_hand_over();
    }
    end(ending::status(is_first))
}

/// The last step of every way to end.
pub(crate) fn end(status: u8) -> ! {
    if !facts::is_root() {
        loop {
            _ = protocol::call_on::<()>(cap::process::PARENT, &Request::Exit { status });
        }
    }
    if let Some(device) = EXIT_DEVICE.get() {
        device.write(finisher::COMMAND, finisher::exit_command(status));
    } else {
        crate::print!("{}", rel4_sys::tool::report::Exit(status));
    }
    // Not a halt, whose status would be 0.
    loop {
        trap::yield_thread();
    }
}

//! The interface for host tests of the kernel's logic. It touches no hardware, and only records what
//! the kernel asks for. Each test thread has a record of its own.

use super::paging::Translation;
use super::{File, Line};
use std::cell::{Cell, RefCell};

/// Something that the kernel asked of the hardware.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    InterruptCore(usize),
    SetTimer(u64),
    Load(Option<Translation>),
    Fence,
    Mask(usize),
    Unmask(Line),
    SignalFile { file: File, vector: usize },
    LoadReceiver { receiver: u16, core: usize },
    UnloadReceiver(u16),
}

thread_local! {
    static REQUESTS: RefCell<Vec<Request>> = const { RefCell::new(Vec::new()) };
    pub static NOW: Cell<u64> = const { Cell::new(0) };
    /// The sources that the next claim finds.
    pub static ASSERTED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    /// Stands for the other cores, while the one under test waits for them.
    pub static OTHER_CORES: Cell<fn()> = const { Cell::new(|| panic!("nobody ends this wait")) };
}

fn record(request: Request) {
    REQUESTS.with_borrow_mut(|requests| requests.push(request));
}

/// The requests since the last call.
pub fn requests() -> Vec<Request> {
    REQUESTS.take()
}

pub mod console {
    pub fn put(_: u8) {}

    pub fn put_packed(_: impl Iterator<Item = usize>, _: usize) {}

    pub fn report(message: core::fmt::Arguments<'_>) {
        println!("{message}");
    }
}

pub mod cpu {
    use super::{NOW, OTHER_CORES, Request, record};
    use crate::arch::Pending;

    pub fn now() -> u64 {
        NOW.get()
    }

    pub fn frequency() -> u64 {
        1_000_000
    }

    pub fn set_timer(deadline: u64) {
        record(Request::SetTimer(deadline));
    }

    pub fn pending() -> Pending {
        Pending::default()
    }

    pub fn wait_for_interrupt() {
        panic!("the core idles for good");
    }

    pub fn wait_for_controller() {
        OTHER_CORES.get()();
    }

    pub fn sync_instructions() {}
}

pub mod fpu {
    use crate::arch::context::FloatContext;

    pub fn enable() {}

    pub fn load(_: &FloatContext) {}

    pub fn disable(_: &FloatContext) {}
}

pub mod interrupts {
    use super::{ASSERTED, Line, Request, record};

    pub fn sources() -> usize {
        crate::arch::MAX_SOURCE
    }

    pub fn interrupt_core(core: usize) {
        record(Request::InterruptCore(core));
    }

    pub fn claim(_: usize, each: impl FnMut(usize)) {
        ASSERTED.take().into_iter().for_each(each);
    }

    pub fn connect(_: Line, _: bool) {}

    pub fn disconnect(_: Line) {}

    pub fn reset(_: usize) {}

    pub fn mask(source: usize) {
        record(Request::Mask(source));
    }

    pub fn unmask(line: Line) {
        record(Request::Unmask(line));
    }
}

pub mod mmu {
    use super::{Request, Translation, record};

    pub fn has_asids() -> bool {
        true
    }

    pub fn load_host(space: Option<Translation>) {
        record(Request::Load(space));
    }

    pub fn load_tagged(space: Translation) {
        load_host(Some(space));
    }

    pub fn load_guest(_: usize, space: Option<Translation>) {
        load_host(space);
    }

    pub fn guest_translates() -> bool {
        false
    }

    pub fn fence_host() {
        record(Request::Fence);
    }

    pub fn fence_guest() {
        fence_host();
    }
}

pub mod power {
    pub fn exit(status: u8) -> ! {
        panic!("the machine ends with status {status}");
    }
}

pub mod uintc {
    use super::{Request, record};
    use crate::arch::context::HandlerContext;
    use std::cell::Cell;

    thread_local! {
        pub static PENDING: [Cell<usize>; 2] = const { [const { Cell::new(0) }; _] };
    }

    pub fn receivers() -> usize {
        PENDING.with(|all| all.len())
    }

    pub fn reset(receiver: u16) {
        claim(receiver);
    }

    pub fn signal(receiver: u16, vectors: usize) {
        PENDING.with(|all| all[usize::from(receiver)].update(|pending| pending | vectors));
    }

    pub fn claim(receiver: u16) -> usize {
        PENDING.with(|all| all[usize::from(receiver)].take())
    }

    pub fn load(_: &HandlerContext, receiver: u16, _: usize, core: usize) {
        record(Request::LoadReceiver { receiver, core });
    }

    pub fn unload(receiver: u16) -> HandlerContext {
        record(Request::UnloadReceiver(receiver));
        HandlerContext::default()
    }
}

pub mod uintr {
    use super::{File, Line, Request, record};
    use crate::arch::context::GuestContext;

    pub fn files() -> usize {
        1
    }

    pub fn doorbell(_: usize, _: File) -> usize {
        0
    }

    pub fn signal(_: usize, file: File, vector: usize) {
        record(Request::SignalFile { file, vector });
    }

    pub fn reset(_: File) {}

    pub fn route(_: Line, _: File, _: usize) {}

    pub fn acknowledge(_: Line) {}

    pub fn initial_context() -> GuestContext {
        GuestContext::default()
    }

    pub fn load(_: &GuestContext, _: File) {}

    pub fn unload() -> GuestContext {
        GuestContext::default()
    }

    pub fn trap_waits(_: bool) {}

    pub fn wake_time() -> u64 {
        u64::MAX
    }

    pub fn watch(_: u8) -> u8 {
        0
    }
}

//! A thread that waits for a source's interrupts, in each way and place that the kernel tells apart.

use crate::bare::Bare;
use crate::progress::Progress;
use crate::source::{Kind, Source};
use crate::space::{DATA, Space};
use core::mem::offset_of;
use core::sync::atomic::AtomicUsize;
use rel4::Result;
use rel4::cap::{Capability, Endpoint, UserContext};
use rel4::device::Mmio;
use rel4::memory::{Owned, allocate};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::syscall::Syscall;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// On a notification that is not bound.
    Wait,
    BoundWait,
    /// On an endpoint.
    Recv,
    Sleep {
        deadline: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub way: Way,
    /// Whether it has an address space of its own.
    pub apart: bool,
    /// Whether it overwrites the floating-point registers after each wait.
    pub uses_fpu: bool,
}

impl Setup {
    pub const PLAIN: Self = Self {
        way: Way::Wait,
        apart: false,
        uses_fpu: false,
    };

    /// Each way, in both address spaces.
    pub fn all() -> impl Iterator<Item = Self> {
        let sleeps = [NO_DEADLINE, 1 << 60].map(|deadline| Way::Sleep { deadline });
        let ways = [Way::Wait, Way::BoundWait, Way::Recv].into_iter();
        ways.chain(sleeps).flat_map(|way| {
            [false, true].map(|apart| Self {
                way,
                apart,
                ..Self::PLAIN
            })
        })
    }
}

/// What the thread reports, in a page that both address spaces have.
#[repr(C)]
pub struct Report {
    /// How many waits have ended.
    pub wakes: Progress,
    /// What the last one returned.
    pub badge: AtomicUsize,
}

const CODE_WORDS: usize = 64;

// It runs at any address and needs no stack. `a7` is the syscall, `s0` to `s2` are its arguments, `s3`
// points to the report, and `s4` is whether to use the FPU.
core::arch::global_asm!(
    ".pushsection .text.waiter_code, \"ax\"",
    ".option push",
    ".option arch, rv64g",
    ".option norelax",
    ".balign 4",
    ".global WAITER_CODE",
    "WAITER_CODE:",
    "2: mv a0, s0",
    "mv a1, s1",
    "mv a2, s2",
    "ecall",
    "beqz s4, 3f",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
    "fmv.d.x f\\n, a0",
    ".endr",
    "fscsr zero",
    "3: sd a0, {badge}(s3)",
    "li t0, 1",
    "amoadd.d.rl zero, t0, (s3)",
    "j 2b",
    ".org WAITER_CODE + 4 * {words}",
    ".option pop",
    ".popsection",
    badge = const offset_of!(Report, badge),
    words = const CODE_WORDS,
);

// SAFETY: the assembly above defines it with this size and alignment, and nothing writes to it.
unsafe extern "C" {
    safe static WAITER_CODE: [u32; CODE_WORDS];
}

pub struct Waiter {
    // First, so that it stops before the rest goes.
    pub thread: Bare<'static>,
    pub source: Source,
    page: Mmio,
    _endpoint: Owned<Endpoint>,
    _space: Space,
}

impl Waiter {
    /// Starts it, and sends the clock's interrupts to its core.
    pub async fn start(setup: Setup, core: usize, priority: u8) -> Result<Self> {
        let (source, endpoint) = (Source::new(Kind::Clock).await?, allocate().await?);
        let space = Space::new(&WAITER_CODE).await?;
        let page = Mmio::map(*space.data).await?;
        let thread = Bare::new(core, priority, |_| ()).await?;
        // The source goes to the core of the thread that its notification is bound to.
        (thread.tcb.tcb_bind_notification(*source.notification)).await?;
        source.connect()?;
        if setup.way == Way::Wait {
            thread.tcb.tcb_unbind_notification().await?;
        }

        let (syscall, arguments) = match setup.way {
            Way::Wait | Way::BoundWait => (Syscall::Recv, [source.notification.cptr(), 0, 0]),
            Way::Recv => (Syscall::Recv, [Endpoint::cptr(*endpoint), 0, 0]),
            Way::Sleep { deadline } => (
                Syscall::Sleep,
                [0, SleepFlags::WAIT.bits(), deadline as usize],
            ),
        };
        let mut registers = UserContext {
            pc: WAITER_CODE.as_ptr().addr(),
            ..UserContext::default()
        };
        registers.a[7] = (syscall as isize).cast_unsigned();
        registers.s[..3].copy_from_slice(&arguments);
        registers.s[3] = if setup.apart {
            DATA
        } else {
            page.as_ptr().addr()
        };
        registers.s[4] = setup.uses_fpu.into();
        // SAFETY: the code only waits on the objects above, and writes only the report, atomically.
        // The thread stops before its page goes.
        unsafe {
            match setup.apart {
                true => space.run(&thread, registers).await?,
                false => thread.tcb.tcb_write_registers(true, &registers).await?,
            }
        }
        Ok(Self {
            thread,
            source,
            page,
            _endpoint: endpoint,
            _space: space,
        })
    }

    pub fn report(&self) -> &Report {
        // SAFETY: the page is mapped for as long as `self` lives, and a report is only atomics.
        unsafe { &*self.page.as_ptr().cast() }
    }
}

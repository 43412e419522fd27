//! A bare thread in a sandbox, which speaks the kernel's ABI without the SDK.
//!
//! It repeats a step, which must not allocate, print or use the SDK. It owns nothing, so it can be
//! stopped and started again at any moment.
#![allow(unsafe_code)]

use super::sandbox::{DONE, NEVER, Sandbox};
use crate::bare;
use crate::rig::mcs;
use crate::rig::ring::{BUFFER_PAGES, CAPACITY, Request, map_new_frames, set_syscall_buffer};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{
    AtomicU64, AtomicUsize,
    Ordering::{Relaxed, Release},
};
use fastrand::Rng;
use rel4::cap::{Capability, Tcb, Untyped, UserContext};
use rel4::memory::{self, Mapping, Owned, PAGE_SIZE, Slot};
use rel4::{Env, Result, thread};
use rel4_sys::extension::syscall_buffer::request;
use rel4_sys::label::Abi;
use rel4_sys::message::{IpcBuffer, MessageInfo, REGISTER_WORDS};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::Registers;

/// The IPC buffer's page, then the syscall buffer's, fit in this.
const WINDOW_BITS: usize = 15;
/// Actors take these addresses in turn. There are far more than ever live at once.
const WINDOWS: (usize, usize) = (0x7_0000_0000, 64);

pub const PAGE_WORDS: usize = PAGE_SIZE / size_of::<usize>();

/// Where an actor's two buffers are mapped, and its ABI.
#[derive(Clone, Copy)]
pub struct Port {
    window: usize,
    pub abi: Abi,
    /// What a syscall has in `a6` and `t0`.
    further: [usize; 2],
}

impl Port {
    fn ipc_buffer(self) -> *mut IpcBuffer {
        self.window as *mut _
    }

    pub fn syscall_buffer(self) -> usize {
        self.window + PAGE_SIZE
    }

    /// The words of the syscall buffer.
    pub fn buffer(self) -> &'static [AtomicUsize] {
        // SAFETY: only actors touch the buffer, and only atomically.
        unsafe { words_at(self.syscall_buffer(), BUFFER_PAGES * PAGE_SIZE) }
    }

    /// Publishes a request, without a thought for room or answers.
    pub fn publish(self, request: &Request) {
        let (buffer, request) = (self.buffer(), request.in_abi(self.abi));
        let position = buffer[0].load(Relaxed);
        let entry = &buffer[PAGE_WORDS + position % CAPACITY * request::SIZE..];
        for (word, value) in entry.iter().zip(request.entry(position)) {
            word.store(value, Relaxed);
        }
        buffer[0].store(position.wrapping_add(1), Release);
    }

    /// The same for syscalls with these addresses in `a6` and `t0`.
    pub fn with_further(self, further: [usize; 2]) -> Self {
        Self { further, ..self }
    }

    /// The number of a syscall that both ABIs have.
    pub fn number(self, syscall: Syscall) -> isize {
        self.abi.syscall_number(syscall).unwrap_or(0)
    }

    /// Makes such a syscall with an empty message, and returns `a0`.
    pub fn simple(self, syscall: Syscall, first: usize) -> usize {
        self.trap(self.number(syscall), first, MessageInfo(0), &[], &[])
            .first
    }

    /// Makes any syscall with this message.
    pub fn trap(
        self,
        number: isize,
        first: usize,
        info: MessageInfo,
        caps: &[usize],
        words: &[usize],
    ) -> Registers {
        let registers = Registers {
            first,
            info,
            words: core::array::from_fn(|index| words.get(index).copied().unwrap_or(0)),
        };
        // SAFETY: the page is this actor's, and nothing holds a reference to it. The sandbox keeps
        // the syscall from the process's memory.
        unsafe {
            for (index, &cap) in caps.iter().enumerate() {
                (&raw mut (*self.ipc_buffer()).caps_or_badges[index]).write_volatile(cap);
            }
            for (index, &word) in words.iter().enumerate() {
                (&raw mut (*self.ipc_buffer()).words[index]).write_volatile(word);
            }
            bare::trap_with(number, registers, self.further)
        }
    }

    /// Makes an invocation with any syscall.
    pub fn invoke(self, syscall: Syscall, request: &Request) -> Registers {
        let request = request.in_abi(self.abi);
        self.trap(
            self.number(syscall),
            request.cptr,
            request.info(),
            &request.caps,
            &request.words,
        )
    }

    /// A word of the reply that [`trap`](Self::trap) has just returned.
    pub fn word(self, reply: &Registers, index: usize) -> usize {
        match index {
            ..REGISTER_WORDS => reply.words[index],
            // SAFETY: as above.
            _ => unsafe { (&raw const (*self.ipc_buffer()).words[index]).read_volatile() },
        }
    }

    /// Names the slot that receives a capability.
    pub fn receive_in(self, cnode: usize, index: usize, depth: usize) {
        // SAFETY: as above.
        unsafe {
            (&raw mut (*self.ipc_buffer()).receive_cnode).write_volatile(cnode);
            (&raw mut (*self.ipc_buffer()).receive_index).write_volatile(index);
            (&raw mut (*self.ipc_buffer()).receive_depth).write_volatile(depth);
        }
    }
}

/// The words at `address`, which an actor may find unmapped.
///
/// # Safety
/// While the words are in use, this process accesses whatever is there only atomically.
pub unsafe fn words_at(address: usize, bytes: usize) -> &'static [AtomicUsize] {
    // SAFETY: the caller's promise.
    unsafe { core::slice::from_raw_parts(address as *const _, bytes / size_of::<usize>()) }
}

type Step = Box<dyn Fn(Port, &mut Rng) + Send + Sync>;

struct Script {
    port: Port,
    seed: u64,
    steps: u64,
    begun: AtomicU64,
    step: Step,
}

pub struct Actor {
    pub tcb: Owned<Tcb>,
    pub port: Port,
    /// The frames of the syscall buffer, if the kernel offers one, after that of the IPC buffer.
    pub frames: Vec<Slot>,
    _memory: Owned<Untyped>,
    stack: Mapping,
    script: Option<Arc<Script>>,
}

impl Actor {
    pub async fn new(sandbox: &Sandbox, core: usize, priority: u8) -> Result<Self> {
        Self::with_abi(Abi::Smp, sandbox, core, priority).await
    }

    pub async fn with_abi(abi: Abi, sandbox: &Sandbox, core: usize, priority: u8) -> Result<Self> {
        static NEXT_WINDOW: AtomicUsize = AtomicUsize::new(0);
        let env = Env::get();
        let window = WINDOWS.0 + ((NEXT_WINDOW.fetch_add(1, Relaxed) % WINDOWS.1) << WINDOW_BITS);
        memory::map_tables(window, 1 << WINDOW_BITS).await?;
        let memory = memory::allocate_untyped(WINDOW_BITS).await?;
        let frames = map_new_frames(*memory, window, 1 + BUFFER_PAGES).await?;
        let tcb = memory::allocate::<Tcb>().await?;
        if abi == Abi::Mcs {
            mcs::set_abi(*tcb, abi)?;
        }
        let ipc_frame = frames[0].get().expect("the frame is still there");
        // SAFETY: the thread has not started, and the frame is set aside for it.
        unsafe { tcb.tcb_configure(sandbox.spaces(), window, ipc_frame) }.await?;
        (tcb.tcb_set_sched_params(thread::tcb(), priority, priority)).await?;
        tcb.tcb_set_affinity(core).await?;
        if env.has_extensions() {
            set_syscall_buffer(*tcb, &frames[1..])?;
        }
        Ok(Self {
            tcb,
            port: Port {
                window,
                abi,
                further: [0; 2],
            },
            frames,
            _memory: memory,
            stack: memory::map(32 << 10).await?,
            script: None,
        })
    }

    /// Has the actor take `steps` steps, and then signal [`DONE`].
    pub fn start(
        &mut self,
        seed: u64,
        steps: u64,
        step: impl Fn(Port, &mut Rng) + Send + Sync + 'static,
    ) -> Result<()> {
        self.tcb.tcb_suspend_blocking()?;
        self.script = Some(Arc::new(Script {
            port: self.port,
            seed,
            steps,
            begun: AtomicU64::new(0),
            step: Box::new(step),
        }));
        self.skip_step()
    }

    /// Ends the step that the actor is in, and has it go on with the next.
    pub fn skip_step(&self) -> Result<()> {
        let mut registers = UserContext {
            pc: run as *const () as usize,
            sp: self.stack.address() + self.stack.len(),
            ..UserContext::default()
        };
        registers.a[0] = core::ptr::from_ref(self.script()).expose_provenance();
        self.tcb.tcb_suspend_blocking()?;
        // SAFETY: this calls `run` on the actor's own stack, with a script that outlives the run.
        unsafe { self.tcb.tcb_write_registers_blocking(true, &registers) }
    }

    /// How many steps it has begun.
    pub fn progress(&self) -> u64 {
        self.script().begun.load(Relaxed).min(self.script().steps)
    }

    pub fn has_finished(&self) -> bool {
        self.script().begun.load(Relaxed) > self.script().steps
    }

    fn script(&self) -> &Script {
        self.script.as_ref().expect("the actor has been started")
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        // SAFETY: only copies in the sandbox derive from the capability. They go first, or another
        // actor could start this one again.
        _ = unsafe { self.tcb.path().cnode_revoke_blocking() };
        _ = self.tcb.tcb_suspend_blocking();
    }
}

extern "C" fn run(script: &Script) -> ! {
    let mut rng = Rng::with_seed(script.seed ^ script.begun.load(Relaxed));
    while script.begun.fetch_add(1, Relaxed) < script.steps {
        (script.step)(script.port, &mut rng);
    }
    script.port.simple(Syscall::NBSend, DONE);
    loop {
        script.port.simple(Syscall::Recv, NEVER);
    }
}

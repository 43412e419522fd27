//! What the benchmark driver asks of the guest, and what the guest reports.
//!
//! Each argument of the guest is a [`Case`] in JSON. It answers each with a line that holds a [`Sample`].
#![no_std]

pub mod files;

use serde::{Deserialize, Serialize};

/// In the sweep of server work, the client starts a call this often.
pub const PACE_MICROS: u64 = 1000;

/// What to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operation {
    /// A `page_map` and a `page_unmap`.
    MapUnmap,
    /// The same, by a thread that has added syscall workers.
    Workers {
        /// How many.
        count: usize,
    },
    /// The same, in several processes at once. Each keeps to a core of its own.
    Processes {
        /// How many.
        count: usize,
    },
    /// A call to another process, and its reply.
    Call {
        /// The length of each.
        words: usize,
        /// How long the server computes for each. Unless this is 0, the client keeps its own pace.
        work_micros: u64,
    },
    /// A call of a method with one number, through `#[rel4::service]`.
    Service,
    /// A `seL4_Call` of one word from a plain thread to an async server in another process.
    EndpointServer,
    /// An async call of one word to a `seL4_ReplyRecv` loop in another process.
    EndpointClient,
    /// An empty `seL4_Call` and its reply. The sample is one median round, and needs `icount`.
    Switch {
        /// Whether the two threads have 1 address space or 2.
        spaces: usize,
    },
    /// A device's interrupt, up to the return of a `seL4_Wait`. The sample is as for `Switch`.
    Irq {
        /// Whether the interrupted and the waiting thread have 1 address space or 2.
        spaces: usize,
    },
}

/// How the operations are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Way {
    /// By trap, on threads without a runtime.
    Sync,
    /// By tasks, with the `notify` backend.
    Notify,
    /// By tasks, with the `aia` backend.
    Aia,
    /// By tasks, with the `uintc` backend.
    Uintc,
}

/// One measurement.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Case {
    /// What is repeated.
    pub operation: Operation,
    /// And how.
    pub way: Way,
    /// How many tasks repeat it, each with one operation in flight.
    pub tasks: usize,
    /// The least time to measure for, after a warm-up of a quarter of it.
    pub micros: u64,
}

/// What the measured operations took, on both sides together.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// Whether the case's backend is the one that a program gets by default.
    pub is_default: bool,
    /// How many operations there were.
    pub operations: u64,
    /// Under `icount`, these are instructions.
    pub nanos: u64,
    /// On all cores, ticks included.
    pub kernel_entries: u64,
    /// Doorbells of channels.
    pub doorbells: u64,
    /// Heap allocations.
    pub allocations: u64,
    /// The heap that each waiting task took, beside its future.
    pub bytes_per_task: u64,
}

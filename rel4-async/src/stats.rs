//! Counters of the kernel and of the calling thread.

use crate::base::{context, facts};
use crate::channel::Channels;
use crate::reactor;
use crate::syscall::{Queue, direct};
use rel4_sys::extension::{COUNTERS, Counter, ENTRY_COUNTERS};

/// Counts since the start. Subtract two readings to measure what lies between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Kernel entries on all cores, of any cause, this reading's own included. Like the next five,
    /// it is 0 on stock seL4.
    pub kernel_entries: u64,
    /// Those of them that the timer caused.
    pub timer_entries: u64,
    /// Ring requests of all threads that ran on another core than their owner's.
    pub offloaded_requests: u64,
    /// TLB shootdowns on all cores.
    pub shootdowns: u64,
    /// Maps and unmaps of all threads that ran while other cores could use the kernel too.
    pub parallel_requests: u64,
    /// Calls, replies and signals within one core that ran while other cores could use the kernel too.
    pub parallel_syscalls: u64,
    /// Batches of syscalls that this thread has submitted.
    pub batches: u64,
    /// The syscalls in those batches.
    pub batched_requests: u64,
    /// Doorbells that this thread has signalled for its channels.
    pub doorbells: u64,
    /// User interrupts that this thread's handler has taken.
    pub interrupts: u64,
    /// Polls of this thread's tasks.
    pub polls: u64,
    /// How often this thread has gone to sleep.
    pub sleeps: u64,
    /// This thread's heap allocations.
    pub allocations: u64,
    /// The bytes that this thread has allocated, less those that it has freed.
    pub heap_bytes: i64,
}

/// Reads the counters, with one kernel entry.
pub fn stats() -> Stats {
    let counters = match facts::machine().extensions {
        true => direct::read_counters(),
        false => [0; COUNTERS],
    };
    let counter = |counter: Counter| counters[counter as usize] as u64;
    let mut stats = Stats {
        kernel_entries: counters[..ENTRY_COUNTERS].iter().sum::<usize>() as u64,
        timer_entries: counter(Counter::Timer),
        offloaded_requests: counter(Counter::RemoteRequests),
        shootdowns: counter(Counter::Shootdowns),
        parallel_requests: counter(Counter::ParallelRequests),
        parallel_syscalls: counter(Counter::ParallelSyscalls),
        allocations: context().allocations.get(),
        heap_bytes: context().heap_bytes.get(),
        ..Stats::default()
    };
    (stats.batches, stats.batched_requests) = Queue::current().map_or((0, 0), Queue::totals);
    stats.doorbells = Channels::try_current().map_or(0, Channels::doorbells);
    if let Some(reactor) = reactor::try_current() {
        stats.interrupts = reactor.receiver.interrupts() as u64;
        stats.polls = reactor.executor.polls();
        stats.sleeps = reactor.sleeps.get();
    }
    stats
}

//! Syscall numbers, passed in `a7`.

crate::numbered! {
    /// A syscall. Any other number is an `UnknownSyscall` fault.
    pub enum Syscall: isize {
        /// Send, then wait for the reply.
        Call = -1,
        /// Reply to the last caller, then receive.
        ReplyRecv = -2,
        /// Send or signal.
        Send = -3,
        /// Send only if a receiver is waiting.
        NBSend = -4,
        /// Receive or wait.
        Recv = -5,
        /// Reply to the last caller.
        Reply = -6,
        /// Go to the back of this priority's queue.
        Yield = -7,
        /// Receive or poll without blocking.
        NBRecv = -8,
        /// Print the byte in `a0`.
        DebugPutChar = -9,
        /// Print the scheduler's state.
        DebugDumpScheduler = -10,
        /// Stop the machine.
        DebugHalt = -11,
        /// Return the [`CapKind`](crate::object::CapKind) of the capability in `a0`.
        DebugCapIdentify = -12,
        /// Print the capability state.
        DebugSnapshot = -13,
        /// Name the thread in `a0` after the C string in the IPC buffer.
        DebugNameThread = -14,
        /// Interrupt another core.
        DebugSendIpi = -15,
        /// Extension: signal a peer, run queued requests, wait for a signal or a deadline.
        Sleep = -64,
        /// Extension: read the kernel's [`Counter`](crate::extension::Counter)s.
        ReadCounters = -65,
        /// Extension: print a run of bytes in one piece.
        ConsoleWrite = -66,
        /// Extension, with the boot option `check=on`: check the kernel's invariants, and return the
        /// number of objects in `a0`.
        CheckInvariants = -67,
        /// Extension, with [`FEATURE_TRACE`](crate::extension::FEATURE_TRACE): record the
        /// [events](crate::tool::trace::Event) that the message holds.
        Trace = -68,
        /// Extension: carry out the requests in the syscall buffer of a stopped thread.
        RunWorker = -69,
    }
}

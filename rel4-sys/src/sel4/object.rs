//! Kernel objects, their sizes, and the words that describe capabilities to them.

/// The size of a capability slot, as a power of two.
pub const SLOT_BITS: usize = 5;
/// The smallest untyped, as a power of two.
pub const MIN_UNTYPED_BITS: usize = 4;
/// The largest untyped, as a power of two.
pub const MAX_UNTYPED_BITS: usize = 38;
/// The most objects that one retype makes.
pub const RETYPE_FAN_OUT: usize = 256;
/// The number of ASID pools.
pub const ASID_POOLS: usize = 128;
/// The number of ASIDs in a pool.
pub const ASIDS_PER_POOL: usize = 512;

crate::numbered! {
    /// What `seL4_Untyped_Retype` makes.
    pub enum ObjectType: usize {
        /// Memory for further objects.
        Untyped = 0,
        /// A thread.
        Tcb = 1,
        /// A synchronous IPC endpoint.
        Endpoint = 2,
        /// A word of signal bits.
        Notification = 3,
        /// A table of capability slots.
        CNode = 4,
        /// A 1 GiB frame.
        GigaPage = 5,
        /// A 4 KiB frame.
        Page = 6,
        /// A 2 MiB frame.
        MegaPage = 7,
        /// A page table of any level.
        PageTable = 8,
        /// Extension: waits on an endpoint or a notification in a thread's place.
        Operation = 0x100,
        /// Extension: the state of a thread that takes interrupts from a UINTC.
        UintrReceiver = 0x101,
        /// Extension: what such a thread may signal without the kernel.
        SenderTable = 0x102,
        /// Processor time. Only an MCS kernel has this and the next.
        SchedContext = 0x180,
        /// Holds the right to answer a call.
        Reply = 0x181,
    }
}

impl ObjectType {
    /// The object's size as a power of two, given the retype's size argument.
    #[inline]
    pub const fn size_bits(self, argument: usize) -> usize {
        match self {
            Self::Untyped | Self::SchedContext => argument,
            Self::Tcb => 11,
            Self::Endpoint => 4,
            Self::Notification | Self::Reply => 5,
            Self::CNode => argument.saturating_add(SLOT_BITS),
            Self::GigaPage => 30,
            Self::Page | Self::PageTable => crate::PAGE_BITS,
            Self::MegaPage => 21,
            Self::Operation => 7,
            Self::UintrReceiver => 6,
            Self::SenderTable => 14,
        }
    }
}

crate::numbered! {
    /// What `seL4_DebugCapIdentify` says of a capability.
    pub enum CapKind: usize {
        /// An empty slot.
        Null = 0,
        /// A frame of any size.
        Frame = 1,
        /// Untyped memory.
        Untyped = 2,
        /// A page table or VSpace.
        PageTable = 3,
        /// An endpoint.
        Endpoint = 4,
        /// A notification.
        Notification = 6,
        /// The right to answer one call, or a reply object.
        Reply = 8,
        /// A CNode.
        CNode = 10,
        /// The right to make ASID pools.
        AsidControl = 11,
        /// A thread.
        Tcb = 12,
        /// An ASID pool.
        AsidPool = 13,
        /// The right to make IRQ handlers.
        IrqControl = 14,
        /// One interrupt source.
        IrqHandler = 16,
        /// An object whose deletion was preempted.
        Zombie = 18,
        /// The right to set domains.
        Domain = 20,
        /// Extension: the right to attach threads to the hardware for user interrupts.
        UintrControl = 22,
        /// Extension: an operation.
        Operation = 24,
        /// A scheduling context.
        SchedContext = 26,
        /// The right to give out the time of one core.
        SchedControl = 28,
        /// Extension: a receiver of user interrupts.
        UintrReceiver = 30,
        /// Extension: a sender table.
        SenderTable = 32,
    }
}

bitflags::bitflags! {
    /// `seL4_CapRights`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rights: usize {
        /// Write, or send.
        const WRITE = 1;
        /// Read, or receive.
        const READ = 2;
        /// Send capabilities.
        const GRANT = 4;
        /// Be answered.
        const GRANT_REPLY = 8;
        /// Read and write.
        const READ_WRITE = 3;
    }

    /// `seL4_RISCV_VMAttributes`. With none set, a mapping is executable.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct VmAttributes: usize {
        /// Instructions cannot be fetched from the mapping.
        const EXECUTE_NEVER = 1;
    }

    /// `seL4_TCBFlag`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct TcbFlags: usize {
        /// A floating-point instruction is a fault.
        const FPU_DISABLED = 1;
    }

    /// The flags of `seL4_TCB_CopyRegisters`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct CopyFlags: usize {
        /// Suspend the source first.
        const SUSPEND_SOURCE = 1;
        /// Resume the target afterwards.
        const RESUME_TARGET = 2;
        /// Copy the frame set: pc, ra, sp, gp and s0 to s11.
        const FRAME = 4;
        /// Copy the other integer registers.
        const INTEGER = 8;
    }
}

/// The data word of a CNode capability: a guard and its size in bits.
pub const fn cnode_guard(guard: usize, guard_bits: usize) -> usize {
    guard << 6 | guard_bits
}

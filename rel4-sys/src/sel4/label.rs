//! Invocation labels, and the number that each configuration of seL4 gives them.

crate::numbered! {
    /// What an invocation asks of its object. The discriminants are the numbers of [`Abi::Smp`].
    pub enum Label: usize {
        /// `seL4_Untyped_Retype`.
        UntypedRetype = 1,
        /// `seL4_TCB_ReadRegisters`.
        TcbReadRegisters = 2,
        /// `seL4_TCB_WriteRegisters`.
        TcbWriteRegisters = 3,
        /// `seL4_TCB_CopyRegisters`.
        TcbCopyRegisters = 4,
        /// `seL4_TCB_Configure`.
        TcbConfigure = 5,
        /// `seL4_TCB_SetPriority`.
        TcbSetPriority = 6,
        /// `seL4_TCB_SetMCPriority`.
        TcbSetMcPriority = 7,
        /// `seL4_TCB_SetSchedParams`.
        TcbSetSchedParams = 8,
        /// `seL4_TCB_SetIPCBuffer`.
        TcbSetIpcBuffer = 9,
        /// `seL4_TCB_SetSpace`.
        TcbSetSpace = 10,
        /// `seL4_TCB_Suspend`.
        TcbSuspend = 11,
        /// `seL4_TCB_Resume`.
        TcbResume = 12,
        /// `seL4_TCB_BindNotification`.
        TcbBindNotification = 13,
        /// `seL4_TCB_UnbindNotification`.
        TcbUnbindNotification = 14,
        /// `seL4_TCB_SetAffinity`.
        TcbSetAffinity = 15,
        /// `seL4_TCB_SetTLSBase`.
        TcbSetTlsBase = 16,
        /// `seL4_TCB_SetFlags`.
        TcbSetFlags = 17,
        /// `seL4_CNode_Revoke`.
        CNodeRevoke = 18,
        /// `seL4_CNode_Delete`.
        CNodeDelete = 19,
        /// `seL4_CNode_CancelBadgedSends`.
        CNodeCancelBadgedSends = 20,
        /// `seL4_CNode_Copy`.
        CNodeCopy = 21,
        /// `seL4_CNode_Mint`.
        CNodeMint = 22,
        /// `seL4_CNode_Move`.
        CNodeMove = 23,
        /// `seL4_CNode_Mutate`.
        CNodeMutate = 24,
        /// `seL4_CNode_Rotate`.
        CNodeRotate = 25,
        /// `seL4_CNode_SaveCaller`.
        CNodeSaveCaller = 26,
        /// `seL4_IRQControl_Get`.
        IrqControlGet = 27,
        /// `seL4_IRQHandler_Ack`.
        IrqHandlerAck = 28,
        /// `seL4_IRQHandler_SetNotification`.
        IrqHandlerSetNotification = 29,
        /// `seL4_IRQHandler_Clear`.
        IrqHandlerClear = 30,
        /// `seL4_DomainSet_Set`.
        DomainSet = 31,
        /// `seL4_DomainSet_ScheduleConfigure`.
        DomainScheduleConfigure = 32,
        /// `seL4_DomainSet_ScheduleSetStart`.
        DomainScheduleSetStart = 33,
        /// `seL4_RISCV_PageTable_Map`.
        PageTableMap = 34,
        /// `seL4_RISCV_PageTable_Unmap`.
        PageTableUnmap = 35,
        /// `seL4_RISCV_Page_Map`.
        PageMap = 36,
        /// `seL4_RISCV_Page_Unmap`.
        PageUnmap = 37,
        /// `seL4_RISCV_Page_GetAddress`.
        PageGetAddress = 38,
        /// `seL4_RISCV_ASIDControl_MakePool`.
        AsidControlMakePool = 39,
        /// `seL4_RISCV_ASIDPool_Assign`.
        AsidPoolAssign = 40,
        /// `seL4_IRQControl_GetTrigger`.
        IrqControlGetTrigger = 41,
        /// Extension: give a thread its syscall buffer, or take it away.
        TcbSetSyscallBuffer = 0x100,
        /// Extension: give a thread a guest interrupt file.
        UintrControlAttach = 0x101,
        /// Extension: free a thread's guest interrupt file, or its receiver.
        TcbDetachUintr = 0x102,
        /// Extension: send an interrupt straight to a guest interrupt file.
        IrqHandlerRoute = 0x103,
        /// Extension: give an operation its buffer, and the caller as its owner.
        OperationBind = 0x104,
        /// Extension: start a Call.
        OperationCall = 0x105,
        /// Extension: start a Send.
        OperationSend = 0x106,
        /// Extension: start a Recv, or a Wait on a notification.
        OperationRecv = 0x107,
        /// Extension: answer the call that the operation has received.
        OperationReply = 0x108,
        /// Extension: answer it, and start a Recv.
        OperationReplyRecv = 0x109,
        /// Extension: end an operation that waits.
        OperationCancel = 0x10a,
        /// Extension: make every `ecall` of a thread a fault.
        TcbSetForeign = 0x10b,
        /// Extension: copy all of a thread's registers to the caller's IPC buffer.
        TcbReadContext = 0x10c,
        /// Extension: set all of a thread's registers from the caller's IPC buffer.
        TcbWriteContext = 0x10d,
        /// Extension: make a thread's core fetch the code that has been written.
        TcbSyncInstructions = 0x10e,
        /// Extension under MCS: choose the ABI of a thread's syscalls.
        TcbSetAbi = 0x10f,
        /// Extension under MCS: have a thread run on a scheduling context that others use too.
        TcbShareSchedContext = 0x110,
        /// Extension under MCS: give a scheduling context a budget out of a thread's.
        SchedContextConfigureWithin = 0x111,
        /// Extension under MCS: take time out of a scheduling context's budget.
        SchedContextCharge = 0x112,
        /// `seL4_TCB_SetTimeoutEndpoint`. Only an MCS kernel has this and the next six.
        TcbSetTimeoutEndpoint = 0x180,
        /// `seL4_SchedControl_ConfigureFlags`.
        SchedControlConfigureFlags = 0x181,
        /// `seL4_SchedContext_Bind`.
        SchedContextBind = 0x182,
        /// `seL4_SchedContext_Unbind`.
        SchedContextUnbind = 0x183,
        /// `seL4_SchedContext_UnbindObject`.
        SchedContextUnbindObject = 0x184,
        /// `seL4_SchedContext_Consumed`.
        SchedContextConsumed = 0x185,
        /// `seL4_SchedContext_YieldTo`.
        SchedContextYieldTo = 0x186,
        /// Extension: make a thread a receiver of the UINTC, and give it a sender table.
        UintrControlAttachReceiver = 0x190,
        /// Extension: let an entry of a sender table signal what a notification capability does.
        SenderTableSet = 0x191,
        /// Extension: empty such an entry.
        SenderTableClear = 0x192,
        /// Extension: print bytes. Valid in a syscall buffer only.
        ConsoleWrite = 0x1ff,
    }
}

/// A configuration of seL4 that numbers the labels in its own way.
///
/// seL4 counts its labels from 1 and leaves out those that a configuration lacks. The labels and the
/// syscalls of our extensions have the same numbers in each of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Abi {
    /// seL4 built for more than one core.
    Smp,
    /// seL4's default, which lacks [`Label::TcbSetAffinity`].
    SingleCore,
    /// seL4 built with MCS, for any number of cores. It also changes [other numbers](super::mcs).
    Mcs,
}

/// The label that [`Abi::SingleCore`] lacks.
const AFFINITY: usize = Label::TcbSetAffinity as usize;
/// Labels from here up are ours.
const FIRST_EXTENSION: usize = Label::TcbSetSyscallBuffer as usize;

const FIRST_MCS_EXTENSION: usize = Label::TcbSetAbi as usize;
/// The labels that seL4 has only with MCS lie among ours, since [`Abi::Smp`] has no numbers for them.
const FIRST_OF_MCS: usize = Label::TcbSetTimeoutEndpoint as usize;
const LAST_OF_MCS: usize = Label::SchedContextYieldTo as usize;

/// seL4's labels under MCS, from number 1 on.
#[rustfmt::skip]
const MCS_LABELS: [Label; 46] = {
    use Label::*;
    [
        UntypedRetype,
        TcbReadRegisters, TcbWriteRegisters, TcbCopyRegisters, TcbConfigure, TcbSetPriority,
        TcbSetMcPriority, TcbSetSchedParams, TcbSetTimeoutEndpoint, TcbSetIpcBuffer, TcbSetSpace,
        TcbSuspend, TcbResume, TcbBindNotification, TcbUnbindNotification, TcbSetTlsBase, TcbSetFlags,
        CNodeRevoke, CNodeDelete, CNodeCancelBadgedSends, CNodeCopy, CNodeMint, CNodeMove, CNodeMutate,
        CNodeRotate,
        IrqControlGet, IrqHandlerAck, IrqHandlerSetNotification, IrqHandlerClear,
        DomainSet, DomainScheduleConfigure, DomainScheduleSetStart,
        SchedControlConfigureFlags, SchedContextBind, SchedContextUnbind, SchedContextUnbindObject,
        SchedContextConsumed, SchedContextYieldTo,
        PageTableMap, PageTableUnmap, PageMap, PageUnmap, PageGetAddress,
        AsidControlMakePool, AsidPoolAssign, IrqControlGetTrigger,
    ]
};

impl Label {
    /// Whether seL4 lacks it in every configuration.
    #[inline]
    pub const fn is_extension(self) -> bool {
        self as usize >= FIRST_EXTENSION && !matches!(self as usize, FIRST_OF_MCS..=LAST_OF_MCS)
    }

    /// Whether only an MCS kernel has it.
    #[inline]
    pub const fn needs_mcs(self) -> bool {
        matches!(self as usize, FIRST_MCS_EXTENSION..=LAST_OF_MCS)
    }
}

impl Abi {
    /// The number of `label` in a message, if this ABI has it.
    #[inline]
    pub const fn number(self, label: Label) -> Option<usize> {
        match (self, label as usize) {
            (Self::SingleCore, AFFINITY) => None,
            (Self::SingleCore, smp @ AFFINITY..FIRST_EXTENSION) => Some(smp - 1),
            (Self::Mcs, smp) if !label.is_extension() => {
                let mut number = MCS_LABELS.len();
                while number > 0 {
                    if MCS_LABELS[number - 1] as usize == smp {
                        return Some(number);
                    }
                    number -= 1;
                }
                None
            }
            (_, smp) => Some(smp),
        }
    }

    /// The label that has this number in a message, if there is one.
    #[inline]
    pub const fn label(self, number: usize) -> Option<Label> {
        match self {
            Self::SingleCore if AFFINITY <= number && number < FIRST_EXTENSION - 1 => {
                Label::from_raw(number + 1)
            }
            Self::Mcs if number.wrapping_sub(1) < MCS_LABELS.len() => Some(MCS_LABELS[number - 1]),
            Self::Mcs => match Label::from_raw(number) {
                Some(label) if label.is_extension() => Some(label),
                _ => None,
            },
            Self::Smp | Self::SingleCore => Label::from_raw(number),
        }
    }
}

//! The numbers of the labels in each ABI, against those in seL4 15's generated headers.

#![cfg(not(rel4_loom))]

use rel4_sys::label::Abi;
use rel4_sys::label::Label::{self, *};

/// Each label with its number on a single core and with SMP.
const NUMBERS: &[(Label, Option<usize>, usize)] = &[
    (UntypedRetype, Some(1), 1),
    (TcbReadRegisters, Some(2), 2),
    (TcbWriteRegisters, Some(3), 3),
    (TcbCopyRegisters, Some(4), 4),
    (TcbConfigure, Some(5), 5),
    (TcbSetPriority, Some(6), 6),
    (TcbSetMcPriority, Some(7), 7),
    (TcbSetSchedParams, Some(8), 8),
    (TcbSetIpcBuffer, Some(9), 9),
    (TcbSetSpace, Some(10), 10),
    (TcbSuspend, Some(11), 11),
    (TcbResume, Some(12), 12),
    (TcbBindNotification, Some(13), 13),
    (TcbUnbindNotification, Some(14), 14),
    (TcbSetAffinity, None, 15),
    (TcbSetTlsBase, Some(15), 16),
    (TcbSetFlags, Some(16), 17),
    (CNodeRevoke, Some(17), 18),
    (CNodeDelete, Some(18), 19),
    (CNodeCancelBadgedSends, Some(19), 20),
    (CNodeCopy, Some(20), 21),
    (CNodeMint, Some(21), 22),
    (CNodeMove, Some(22), 23),
    (CNodeMutate, Some(23), 24),
    (CNodeRotate, Some(24), 25),
    (CNodeSaveCaller, Some(25), 26),
    (IrqControlGet, Some(26), 27),
    (IrqHandlerAck, Some(27), 28),
    (IrqHandlerSetNotification, Some(28), 29),
    (IrqHandlerClear, Some(29), 30),
    (DomainSet, Some(30), 31),
    (DomainScheduleConfigure, Some(31), 32),
    (DomainScheduleSetStart, Some(32), 33),
    (PageTableMap, Some(33), 34),
    (PageTableUnmap, Some(34), 35),
    (PageMap, Some(35), 36),
    (PageUnmap, Some(36), 37),
    (PageGetAddress, Some(37), 38),
    (AsidControlMakePool, Some(38), 39),
    (AsidPoolAssign, Some(39), 40),
    (IrqControlGetTrigger, Some(40), 41),
    (TcbSetSyscallBuffer, Some(0x100), 0x100),
    (UintrControlAttach, Some(0x101), 0x101),
    (TcbDetachUintr, Some(0x102), 0x102),
    (IrqHandlerRoute, Some(0x103), 0x103),
    (OperationBind, Some(0x104), 0x104),
    (OperationCall, Some(0x105), 0x105),
    (OperationSend, Some(0x106), 0x106),
    (OperationRecv, Some(0x107), 0x107),
    (OperationReply, Some(0x108), 0x108),
    (OperationReplyRecv, Some(0x109), 0x109),
    (OperationCancel, Some(0x10a), 0x10a),
    (TcbSetForeign, Some(0x10b), 0x10b),
    (TcbReadContext, Some(0x10c), 0x10c),
    (TcbWriteContext, Some(0x10d), 0x10d),
    (TcbSyncInstructions, Some(0x10e), 0x10e),
    (TcbSetAbi, Some(0x10f), 0x10f),
    (TcbShareSchedContext, Some(0x110), 0x110),
    (SchedContextConfigureWithin, Some(0x111), 0x111),
    (TcbSetTimeoutEndpoint, Some(0x180), 0x180),
    (SchedControlConfigureFlags, Some(0x181), 0x181),
    (SchedContextBind, Some(0x182), 0x182),
    (SchedContextUnbind, Some(0x183), 0x183),
    (SchedContextUnbindObject, Some(0x184), 0x184),
    (SchedContextConsumed, Some(0x185), 0x185),
    (SchedContextYieldTo, Some(0x186), 0x186),
    (ConsoleWrite, Some(0x1ff), 0x1ff),
];

#[test]
fn every_label_has_its_number_in_each_abi() {
    assert!(NUMBERS.iter().map(|row| &row.0).eq(Label::ALL));
    for &(label, single_core, smp) in NUMBERS {
        assert_eq!(Abi::SingleCore.number(label), single_core, "{label:?}");
        assert_eq!(Abi::Smp.number(label), Some(smp), "{label:?}");
    }
}

#[test]
fn a_number_names_the_label_that_has_it_or_none() {
    for number in (0..0x300).chain([usize::MAX]) {
        let single_core = NUMBERS.iter().find(|row| row.1 == Some(number));
        let smp = NUMBERS.iter().find(|row| row.2 == number);
        let found = (Abi::SingleCore.label(number), Abi::Smp.label(number));
        let expected = (single_core.map(|row| row.0), smp.map(|row| row.0));
        assert_eq!(found, expected, "{number}");
    }
}

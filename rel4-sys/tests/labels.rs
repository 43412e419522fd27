//! The numbers of the labels in each ABI, against those in seL4 15's generated headers.

#![cfg(not(rel4_loom))]

use rel4_sys::label::Abi;
use rel4_sys::label::Label::{self, *};

/// Each label with its number on a single core, with SMP and with MCS.
const NUMBERS: &[(Label, Option<usize>, usize, Option<usize>)] = &[
    (UntypedRetype, Some(1), 1, Some(1)),
    (TcbReadRegisters, Some(2), 2, Some(2)),
    (TcbWriteRegisters, Some(3), 3, Some(3)),
    (TcbCopyRegisters, Some(4), 4, Some(4)),
    (TcbConfigure, Some(5), 5, Some(5)),
    (TcbSetPriority, Some(6), 6, Some(6)),
    (TcbSetMcPriority, Some(7), 7, Some(7)),
    (TcbSetSchedParams, Some(8), 8, Some(8)),
    (TcbSetIpcBuffer, Some(9), 9, Some(10)),
    (TcbSetSpace, Some(10), 10, Some(11)),
    (TcbSuspend, Some(11), 11, Some(12)),
    (TcbResume, Some(12), 12, Some(13)),
    (TcbBindNotification, Some(13), 13, Some(14)),
    (TcbUnbindNotification, Some(14), 14, Some(15)),
    (TcbSetAffinity, None, 15, None),
    (TcbSetTlsBase, Some(15), 16, Some(16)),
    (TcbSetFlags, Some(16), 17, Some(17)),
    (CNodeRevoke, Some(17), 18, Some(18)),
    (CNodeDelete, Some(18), 19, Some(19)),
    (CNodeCancelBadgedSends, Some(19), 20, Some(20)),
    (CNodeCopy, Some(20), 21, Some(21)),
    (CNodeMint, Some(21), 22, Some(22)),
    (CNodeMove, Some(22), 23, Some(23)),
    (CNodeMutate, Some(23), 24, Some(24)),
    (CNodeRotate, Some(24), 25, Some(25)),
    (CNodeSaveCaller, Some(25), 26, None),
    (IrqControlGet, Some(26), 27, Some(26)),
    (IrqHandlerAck, Some(27), 28, Some(27)),
    (IrqHandlerSetNotification, Some(28), 29, Some(28)),
    (IrqHandlerClear, Some(29), 30, Some(29)),
    (DomainSet, Some(30), 31, Some(30)),
    (DomainScheduleConfigure, Some(31), 32, Some(31)),
    (DomainScheduleSetStart, Some(32), 33, Some(32)),
    (PageTableMap, Some(33), 34, Some(39)),
    (PageTableUnmap, Some(34), 35, Some(40)),
    (PageMap, Some(35), 36, Some(41)),
    (PageUnmap, Some(36), 37, Some(42)),
    (PageGetAddress, Some(37), 38, Some(43)),
    (AsidControlMakePool, Some(38), 39, Some(44)),
    (AsidPoolAssign, Some(39), 40, Some(45)),
    (IrqControlGetTrigger, Some(40), 41, Some(46)),
    (TcbSetSyscallBuffer, Some(0x100), 0x100, Some(0x100)),
    (UintrControlAttach, Some(0x101), 0x101, Some(0x101)),
    (TcbDetachUintr, Some(0x102), 0x102, Some(0x102)),
    (IrqHandlerRoute, Some(0x103), 0x103, Some(0x103)),
    (OperationBind, Some(0x104), 0x104, Some(0x104)),
    (OperationCall, Some(0x105), 0x105, Some(0x105)),
    (OperationSend, Some(0x106), 0x106, Some(0x106)),
    (OperationRecv, Some(0x107), 0x107, Some(0x107)),
    (OperationReply, Some(0x108), 0x108, Some(0x108)),
    (OperationReplyRecv, Some(0x109), 0x109, Some(0x109)),
    (OperationCancel, Some(0x10a), 0x10a, Some(0x10a)),
    (TcbSetForeign, Some(0x10b), 0x10b, Some(0x10b)),
    (TcbReadContext, Some(0x10c), 0x10c, Some(0x10c)),
    (TcbWriteContext, Some(0x10d), 0x10d, Some(0x10d)),
    (TcbSyncInstructions, Some(0x10e), 0x10e, Some(0x10e)),
    (TcbSetAbi, Some(0x10f), 0x10f, Some(0x10f)),
    (TcbShareSchedContext, Some(0x110), 0x110, Some(0x110)),
    (SchedContextConfigureWithin, Some(0x111), 0x111, Some(0x111)),
    (SchedContextCharge, Some(0x112), 0x112, Some(0x112)),
    (TcbSetTimeoutEndpoint, Some(0x180), 0x180, Some(9)),
    (SchedControlConfigureFlags, Some(0x181), 0x181, Some(33)),
    (SchedContextBind, Some(0x182), 0x182, Some(34)),
    (SchedContextUnbind, Some(0x183), 0x183, Some(35)),
    (SchedContextUnbindObject, Some(0x184), 0x184, Some(36)),
    (SchedContextConsumed, Some(0x185), 0x185, Some(37)),
    (SchedContextYieldTo, Some(0x186), 0x186, Some(38)),
    (UintrControlAttachReceiver, Some(0x190), 0x190, Some(0x190)),
    (SenderTableSet, Some(0x191), 0x191, Some(0x191)),
    (SenderTableClear, Some(0x192), 0x192, Some(0x192)),
    (ConsoleWrite, Some(0x1ff), 0x1ff, Some(0x1ff)),
];

#[test]
fn every_label_has_its_number_in_each_abi() {
    assert!(NUMBERS.iter().map(|row| &row.0).eq(Label::ALL));
    for &(label, single_core, smp, mcs) in NUMBERS {
        assert_eq!(Abi::SingleCore.number(label), single_core, "{label:?}");
        assert_eq!(Abi::Smp.number(label), Some(smp), "{label:?}");
        assert_eq!(Abi::Mcs.number(label), mcs, "{label:?}");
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
        let mcs = NUMBERS.iter().find(|row| row.3 == Some(number));
        assert_eq!(Abi::Mcs.label(number), mcs.map(|row| row.0), "{number}");
    }
}

#[test]
fn a_label_is_an_extension_or_needs_mcs_as_its_numbers_say() {
    for &(label, _, smp, mcs) in NUMBERS {
        assert_eq!(label.is_extension(), mcs >= Some(0x100), "{label:?}");
        assert_eq!(
            label.needs_mcs(),
            (0x10f..0x190).contains(&smp),
            "{label:?}"
        );
    }
}

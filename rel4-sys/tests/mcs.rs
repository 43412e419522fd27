//! The numbers that MCS changes, against those in seL4 15's generated headers.

#![cfg(not(rel4_loom))]

use rel4_sys::fault::{Fault, FaultLabel};
use rel4_sys::label::Abi;
use rel4_sys::mcs::{McsBootInfo, McsSyscall, max_extra_refills};
use rel4_sys::object::{CapKind, ObjectType};
use rel4_sys::syscall::Syscall;
use zerocopy::{FromZeros, IntoBytes};

const OTHERS: [Abi; 2] = [Abi::Smp, Abi::SingleCore];

#[test]
fn the_syscalls_of_mcs_count_down_from_call() {
    use McsSyscall::*;
    let order = [
        Call, ReplyRecv, NBSendRecv, NBSendWait, Send, NBSend, Recv, NBRecv, Wait, NBWait, Yield,
    ];
    assert_eq!(McsSyscall::ALL, order);
    assert!(order.iter().map(|&syscall| -(syscall as isize)).eq(1..=11));
}

#[test]
fn a_syscall_has_the_number_of_the_one_with_its_arguments() {
    use Syscall::*;
    let changed = [
        (ReplyRecv, None),
        (Reply, None),
        (Send, Some(-5)),
        (NBSend, Some(-6)),
        (Recv, Some(-9)),
        (NBRecv, Some(-10)),
        (Yield, Some(-11)),
        (DebugPutChar, Some(-12)),
        (DebugDumpScheduler, Some(-13)),
        (DebugHalt, Some(-14)),
        (DebugCapIdentify, Some(-15)),
        (DebugSnapshot, Some(-16)),
        (DebugNameThread, Some(-17)),
        (DebugSendIpi, Some(-18)),
    ];
    let expected = |syscall: Syscall| {
        let row = changed.iter().find(|row| row.0 == syscall);
        row.map_or(Some(syscall as isize), |row| row.1)
    };
    for &syscall in Syscall::ALL {
        assert_eq!(
            Abi::Mcs.syscall_number(syscall),
            expected(syscall),
            "{syscall:?}"
        );
        assert_eq!(
            OTHERS.map(|abi| abi.syscall_number(syscall)),
            [Some(syscall as isize); 2]
        );
    }
    for number in (-80..10).chain([isize::MIN, isize::MAX]) {
        let found = Syscall::ALL
            .iter()
            .find(|&&syscall| expected(syscall) == Some(number));
        assert_eq!(Abi::Mcs.syscall(number), found.copied(), "{number}");
        assert_eq!(
            Abi::Smp.syscall(number),
            Syscall::from_raw(number),
            "{number}"
        );
    }
}

#[test]
fn object_types_have_their_numbers_and_sizes() {
    use ObjectType::*;
    // The sizes are for the argument 9.
    let rows = [
        (Untyped, 0, 9),
        (Tcb, 1, 11),
        (Endpoint, 2, 4),
        (Notification, 3, 6),
        (CNode, 4, 14),
        (SchedContext, 5, 9),
        (Reply, 6, 5),
        (GigaPage, 7, 30),
        (Page, 8, 12),
        (MegaPage, 9, 21),
        (PageTable, 10, 12),
        (Operation, 0x100, 7),
        (UintrReceiver, 0x101, 6),
        (SenderTable, 0x102, 14),
    ];
    assert_eq!(rows.len(), ObjectType::ALL.len());
    for (kind, number, bits) in rows {
        assert_eq!(
            (Abi::Mcs.object_number(kind), Abi::Mcs.size_bits(kind, 9)),
            (number, bits),
            "{kind:?}"
        );
        for abi in OTHERS {
            assert_eq!(
                (abi.object_number(kind), abi.size_bits(kind, 9)),
                (kind as usize, kind.size_bits(9))
            );
        }
    }
    for number in (0..0x200).chain([usize::MAX]) {
        let row = rows.iter().find(|row| row.1 == number);
        assert_eq!(
            Abi::Mcs.object_type(number),
            row.map(|row| row.0),
            "{number}"
        );
        assert_eq!(
            Abi::Smp.object_type(number),
            ObjectType::from_raw(number),
            "{number}"
        );
    }
}

#[test]
fn mcs_takes_the_numbers_of_two_kinds() {
    for &kind in CapKind::ALL {
        let expected = match kind {
            CapKind::SchedContext => 22,
            CapKind::SchedControl => 24,
            CapKind::UintrControl => 26,
            CapKind::Operation => 28,
            _ => kind as usize,
        };
        assert_eq!(Abi::Mcs.kind_number(kind), expected, "{kind:?}");
        assert_eq!(OTHERS.map(|abi| abi.kind_number(kind)), [kind as usize; 2]);
    }
}

#[test]
fn a_timeout_takes_the_label_of_a_page_fault() {
    use FaultLabel::*;
    let labels = [Capability, UnknownSyscall, UserException, Timeout, Memory];
    assert_eq!(
        labels.map(|label| Abi::Mcs.fault_number(label)),
        [1, 2, 3, 5, 6]
    );
    assert_eq!(
        labels.map(|label| Abi::Smp.fault_number(label)),
        [1, 2, 3, 6, 5]
    );

    let fault = Fault::Timeout {
        badge: 7,
        consumed: 900,
    };
    let (label, words) = fault.encode();
    assert_eq!(words[..2], [7, 900]);
    assert_eq!(Fault::decode(label, words), Some(fault));
}

#[test]
fn the_bytes_after_the_least_context_hold_extra_refills() {
    assert_eq!([7, 8, 12].map(max_extra_refills), [0, 8, 248]);
}

#[test]
fn boot_info_in_sel4s_order_has_the_sched_control_slots_before_the_untypeds() {
    let mut info = McsBootInfo::new_zeroed();
    info.common.domain = 1;
    (info.sched_control.start, info.sched_control.end) = (2, 3);
    (info.common.untyped.start, info.common.untyped.end) = (4, 5);
    info.common.untyped_list[0].address = 6;
    info.common.untyped_list[229].address = 7;
    let before = info.as_bytes().to_vec();

    info.to_sel4_order();
    assert_eq!(
        info.as_bytes()[144..192],
        *[1usize, 2, 3, 4, 5, 6].as_bytes()
    );
    assert_eq!(info.as_bytes()[3848..], *[7usize, 0].as_bytes());
    info.undo_sel4_order();
    assert_eq!(info.as_bytes(), before);
}

//! Random invocations on a sandbox's arena. Most fit what is in it, so that they get past the first
//! check, and the rest have something changed.

use super::actor::Port;
use super::awkward_word;
use super::sandbox::{DEPTH, NOTHING, ROOT, SLOTS, arena, slot};
use crate::rig::mcs::Budget;
use crate::rig::ring::{CAPACITY, Request};
use fastrand::Rng;
use rel4_sys::PAGE_SIZE;
use rel4_sys::extension::operation::{Buffer, TOKENS};
use rel4_sys::extension::syscall_buffer::request;
use rel4_sys::label::Abi;
use rel4_sys::label::Label::{self, *};
use rel4_sys::mcs::ContextFlags;
use rel4_sys::message::MAX_CAPS;
use rel4_sys::object::{CapKind, ObjectType};
use rel4_sys::syscall::Syscall;

/// The address space that [`opening`] makes.
const VSPACE: usize = slot::FIRST_FREE;
/// The first slot that it leaves empty.
pub const FIRST_UNUSED: usize = VSPACE + 20;
/// It has page tables here, above 4 GiB.
const MAPPED: usize = 0x1_4000_0000;
/// The radix of the CNodes that are made.
const RADIX: usize = 2;

/// The capabilities that do not count resolve too, in case they come to.
fn new(cptr: usize, label: Label, caps: &[usize], words: &[usize]) -> Request {
    let mut request = Request::new(cptr, label, caps, words);
    request.caps[caps.len()..].fill(ROOT);
    request
}

/// Furnishes a new arena with what takes several steps in a row to make.
/// A kernel without MCS refuses two of them.
pub fn opening(abi: Abi) -> [Request; 13] {
    let retype = |kind: ObjectType, size, offset, count| {
        let words = [abi.object_number(kind), size, 0, 0, VSPACE + offset, count];
        new(arena(slot::UNTYPED), UntypedRetype, &[ROOT], &words)
    };
    let space = [arena(VSPACE)];
    [
        retype(ObjectType::PageTable, 0, 0, 3),
        retype(ObjectType::Page, 0, 3, 4),
        retype(ObjectType::Tcb, 0, 7, 2),
        retype(ObjectType::Untyped, 12, 9, 1),
        retype(ObjectType::Untyped, 16, 10, 1),
        retype(ObjectType::Operation, 0, 11, 4),
        retype(ObjectType::Endpoint, 0, 15, 1),
        retype(ObjectType::Notification, 0, 16, 1),
        retype(ObjectType::SchedContext, 8, 17, 2),
        retype(ObjectType::Reply, 0, 19, 1),
        new(arena(slot::ASID_POOL), AsidPoolAssign, &space, &[]),
        new(arena(VSPACE + 1), PageTableMap, &space, &[MAPPED, 0]),
        new(arena(VSPACE + 2), PageTableMap, &space, &[MAPPED, 0]),
    ]
}

pub fn kind_of(port: Port, cptr: usize) -> Option<CapKind> {
    let number = port.simple(Syscall::DebugCapIdentify, cptr);
    CapKind::ALL
        .iter()
        .copied()
        .find(|&kind| port.abi.kind_number(kind) == number)
}

/// An arena slot with this kind of capability, or any slot if there is none.
pub fn find(port: Port, rng: &mut Rng, kind: CapKind) -> usize {
    let (start, stride) = (rng.usize(..SLOTS), rng.usize(..SLOTS) | 1);
    let mut indices = (0..SLOTS).map(|step| (start + step * stride) % SLOTS);
    let found = indices.find(|&index| kind_of(port, arena(index)) == Some(kind));
    found.unwrap_or(start)
}

/// Every capability address in it resolves, and it never prints.
pub fn random(port: Port, rng: &mut Rng) -> Request {
    let mut invocation = plausible(port, rng);
    while rng.u8(..4) == 0 {
        match rng.u8(..8) {
            0 => invocation.cptr = arena(rng.usize(..SLOTS)),
            1 => invocation.label = rng.usize(..48) + 0x100 * usize::from(rng.u8(..8) == 0),
            2 => invocation.caps[rng.usize(..MAX_CAPS)] = arena(rng.usize(..SLOTS)),
            3 => invocation.cap_count = rng.usize(..=MAX_CAPS),
            4 => invocation.length = rng.usize(..=request::MAX_WORDS),
            _ => invocation.words[rng.usize(..invocation.length.max(1))] = awkward_word(rng),
        }
    }
    if let Some(OperationCall | OperationSend | OperationRecv | OperationReplyRecv) =
        Label::from_raw(invocation.label)
    {
        // Never a target in the fixed half, whose faults and signals are meant for others.
        invocation.words[0] &= !SLOTS;
    }
    invocation
}

/// An invocation of an operation, on an endpoint or now and then a notification.
pub fn on_operation(port: Port, rng: &mut Rng, label: Label) -> Request {
    let kind = [CapKind::Endpoint, CapKind::Notification][rng.usize(..5) / 4];
    let (operation, target) = (find(port, rng, CapKind::Operation), find(port, rng, kind));
    new(arena(operation), label, &[], &[arena(target)])
}

/// A slot, as a CNode's address, an index and a depth.
fn path(port: Port, rng: &mut Rng, index: usize) -> (usize, usize, usize) {
    let (cnode, inner) = (find(port, rng, CapKind::CNode), rng.usize(..1 << RADIX));
    match rng.u8(..10) {
        0 => (arena(cnode), inner, RADIX),
        1 => (ROOT, cnode << RADIX | inner, DEPTH + RADIX),
        _ => (ROOT, index, DEPTH),
    }
}

/// Mostly so short that it runs out, and never with a badge that could pass for an address of code.
pub fn any_budget(rng: &mut Rng) -> Budget {
    let amount = [20, rng.usize(20..100), rng.usize(100..3000)][rng.usize(..3)];
    let period = amount * [1, 1, 2, 3, 10, 1 << 20][rng.usize(..6)];
    Budget {
        extra_refills: [0, 0, 1, 8][rng.usize(..4)],
        badge: rng.usize(..PAGE_SIZE),
        ..Budget::new(amount, period).with(ContextFlags::from_bits_truncate(rng.usize(..)))
    }
}

fn plausible(port: Port, rng: &mut Rng) -> Request {
    let abi = port.abi;
    let label = match rng.u8(..20) {
        0..3 => UntypedRetype,
        3..5 => CNodeDelete,
        5 => CNodeCopy,
        6 => PageMap,
        _ => Label::ALL[rng.usize(..Label::ALL.len())],
    };
    let mut finder = rng.fork();
    let mut cap = |kind| arena(find(port, &mut finder, kind));
    let empty = find(port, rng, CapKind::Null);
    // What the arena started with is mostly spared, or there would soon be nothing to invoke.
    let [victim, other] = [(); 2].map(|()| match rng.u8(..24) {
        0 => rng.usize(..SLOTS),
        _ => rng.usize(FIRST_UNUSED..SLOTS),
    });
    let (any, small, data) = (rng.usize(..SLOTS), rng.usize(..4), awkward_word(rng));
    let rights = [15, rng.usize(..16)][rng.usize(..2)];
    let data = [0, data][rng.usize(..2)];
    let address = MAPPED + [rng.usize(..8) * PAGE_SIZE, small << 21][rng.usize(..5) / 4];
    let space = match rng.u8(..4) {
        0 => cap(CapKind::PageTable),
        _ => arena(VSPACE),
    };
    match label {
        UntypedRetype => {
            let kind = ObjectType::ALL[rng.usize(..ObjectType::ALL.len())];
            let size = match kind {
                ObjectType::CNode => RADIX,
                ObjectType::SchedContext => rng.usize(6..13),
                _ => rng.usize(11..17),
            };
            let words = [
                abi.object_number(kind),
                size,
                0,
                0,
                empty,
                [1, 1, 2, 4][small],
            ];
            new(cap(CapKind::Untyped), label, &[ROOT], &words)
        }
        CNodeRevoke | CNodeDelete | CNodeCancelBadgedSends | CNodeSaveCaller => {
            let index = match label {
                CNodeSaveCaller => empty,
                CNodeCancelBadgedSends => find(port, rng, CapKind::Endpoint),
                _ => victim,
            };
            let (root, index, depth) = path(port, rng, index);
            new(root, label, &[], &[index, depth])
        }
        CNodeCopy | CNodeMint | CNodeMove | CNodeMutate => {
            let copies = matches!(label, CNodeCopy | CNodeMint);
            let (root, index, depth) = path(port, rng, empty);
            let (from, source, source_depth) = path(port, rng, if copies { any } else { victim });
            let fifth = if copies { rights } else { data };
            let words = [index, depth, source, source_depth, fifth, data];
            new(root, label, &[from], &words)
        }
        CNodeRotate => {
            let target = [empty, other][rng.usize(..2)];
            let words = [target, DEPTH, data, victim, DEPTH, 0, other, DEPTH];
            new(ROOT, label, &[ROOT, ROOT], &words)
        }
        TcbReadRegisters | TcbWriteRegisters => {
            let words = [small, rng.usize(..7), address, data, 1, 2, 3, 4];
            new(cap(CapKind::Tcb), label, &[], &words)
        }
        TcbCopyRegisters => new(cap(CapKind::Tcb), label, &[cap(CapKind::Tcb)], &[rights]),
        TcbSetSchedParams if abi == Abi::Mcs => {
            let context = [NOTHING, cap(CapKind::SchedContext)][small % 2];
            let caps = [
                cap(CapKind::Tcb),
                context,
                [NOTHING, cap(CapKind::Endpoint)][small / 2],
            ];
            new(cap(CapKind::Tcb), label, &caps, &[0, rng.usize(..2)])
        }
        TcbConfigure | TcbSetSpace if abi == Abi::Mcs => {
            let (handler, cspace) = (
                [NOTHING, cap(CapKind::Endpoint)][small / 2],
                cap(CapKind::CNode),
            );
            let caps = match label {
                TcbConfigure => [cspace, space, cap(CapKind::Frame)],
                _ => [handler, cspace, space],
            };
            let guard = [0, usize::BITS as usize - DEPTH][small % 2];
            new(cap(CapKind::Tcb), label, &caps, &[guard, 0, address])
        }
        TcbSetTimeoutEndpoint => new(cap(CapKind::Tcb), label, &[cap(CapKind::Endpoint)], &[]),
        TcbShareSchedContext => {
            let sources = [
                NOTHING,
                NOTHING,
                cap(CapKind::Tcb),
                cap(CapKind::SchedContext),
            ];
            new(cap(CapKind::Tcb), label, &[sources[small]], &[])
        }
        SchedControlConfigureFlags | SchedContextConfigureWithin => {
            let [target, extra] = match label {
                SchedControlConfigureFlags => [CapKind::SchedControl, CapKind::SchedContext],
                _ => [CapKind::SchedContext, CapKind::Tcb],
            };
            new(cap(target), label, &[cap(extra)], &any_budget(rng).words())
        }
        SchedContextCharge => new(cap(CapKind::SchedContext), label, &[], &[any]),
        SchedContextBind
        | SchedContextUnbind
        | SchedContextUnbindObject
        | SchedContextConsumed
        | SchedContextYieldTo => {
            let object = cap([CapKind::Tcb, CapKind::Notification][small / 3]);
            new(cap(CapKind::SchedContext), label, &[object], &[])
        }
        TcbSetPriority | TcbSetMcPriority | TcbSetSchedParams => {
            let words = [small / 2, rng.usize(..2)];
            new(cap(CapKind::Tcb), label, &[cap(CapKind::Tcb)], &words)
        }
        TcbConfigure | TcbSetSpace => {
            let caps = [cap(CapKind::CNode), space, cap(CapKind::Frame)];
            let guard = [0, usize::BITS as usize - DEPTH][small % 2];
            new(cap(CapKind::Tcb), label, &caps, &[any, guard, 0, address])
        }
        TcbSetIpcBuffer => new(cap(CapKind::Tcb), label, &[cap(CapKind::Frame)], &[address]),
        TcbBindNotification => new(cap(CapKind::Tcb), label, &[cap(CapKind::Notification)], &[]),
        TcbSetSyscallBuffer => {
            let first = [arena(VSPACE + 3), cap(CapKind::Frame)][small % 2];
            let capacity = [0, CAPACITY, CAPACITY][rng.usize(..3)];
            let words = [capacity, data, first, first + 1, first + 2, first + 3];
            new(cap(CapKind::Tcb), label, &[], &words)
        }
        TcbSuspend
        | TcbResume
        | TcbUnbindNotification
        | TcbSetAffinity
        | TcbSetTlsBase
        | TcbSetFlags
        | TcbSetForeign
        | TcbSetAbi
        | TcbReadContext
        | TcbWriteContext
        | TcbSyncInstructions
        | TcbDetachUintr => new(cap(CapKind::Tcb), label, &[], &[small, any]),
        IrqHandlerAck | IrqHandlerSetNotification | IrqHandlerClear | IrqHandlerRoute => {
            let listener = match label {
                IrqHandlerRoute => cap(CapKind::Tcb),
                _ => cap(CapKind::Notification),
            };
            new(cap(CapKind::IrqHandler), label, &[listener], &[any])
        }
        DomainSet => new(cap(CapKind::Domain), label, &[cap(CapKind::Tcb)], &[small]),
        PageTableMap | PageTableUnmap => {
            new(cap(CapKind::PageTable), label, &[space], &[address, 0])
        }
        PageMap | PageUnmap | PageGetAddress => {
            let words = [address, rights, small];
            new(cap(CapKind::Frame), label, &[space], &words)
        }
        AsidControlMakePool => {
            let caps = [cap(CapKind::Untyped), ROOT];
            new(cap(CapKind::AsidControl), label, &caps, &[empty, DEPTH])
        }
        AsidPoolAssign => {
            let table = cap(CapKind::PageTable);
            new(cap(CapKind::AsidPool), label, &[table], &[])
        }
        UintrControlAttach => {
            let caps = [cap(CapKind::Tcb), ROOT];
            new(cap(CapKind::UintrControl), label, &caps, &[empty, DEPTH])
        }
        UintrControlAttachReceiver => {
            let caps = [CapKind::Tcb, CapKind::UintrReceiver, CapKind::SenderTable].map(&mut cap);
            new(cap(CapKind::UintrControl), label, &caps, &[])
        }
        SenderTableSet | SenderTableClear => {
            let notification = cap(CapKind::Notification);
            new(cap(CapKind::SenderTable), label, &[notification], &[small])
        }
        OperationBind => {
            // Another place in the frame has the status that allows a start.
            let words = [
                rng.usize(..TOKENS),
                data,
                rng.usize(..200) * align_of::<Buffer>(),
            ];
            new(
                cap(CapKind::Operation),
                label,
                &[cap(CapKind::Frame)],
                &words,
            )
        }
        OperationCall | OperationSend | OperationRecv | OperationReply | OperationReplyRecv
        | OperationCancel => on_operation(port, rng, label),
        // Any invocation of a notification is a signal.
        _ => new(cap(CapKind::Notification), IrqControlGet, &[], &[]),
    }
}

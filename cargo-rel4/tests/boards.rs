//! The kernel on other boards, device trees and harts than the tool's default.

mod common;

use std::ops::Range;

use common::tree::write_tree;
use common::{Outcome, TOOL, build_guest, command, run, tool};

/// How the kernel says that the survey has faulted.
const STOPPED: &str = "stopped: illegal instruction";

/// Boots `guests/survey.rs`.
fn survey(flags: &[&str], qemu_arguments: &[&str]) -> Outcome {
    let (_folder, file) = build_guest("survey.rs", &[]);
    let mut command = tool();
    command
        .arg("boot")
        .arg(file)
        .args(["--timeout", "60"])
        .args(flags);
    run(command.args(qemu_arguments.iter().flat_map(|word| ["--qemu-arg", word])))
}

/// The survey's untypeds of one kind.
fn untypeds(outcome: &Outcome, kind: &str) -> Vec<Range<u64>> {
    let number = |text| u64::from_str_radix(text, 16).unwrap();
    let lines = outcome.stdout.lines();
    let ends = lines.filter_map(|line| line.strip_prefix(kind)?.trim().split_once(' '));
    Vec::from_iter(ends.map(|(start, end)| number(start)..number(end)))
}

fn bytes_within(regions: &[Range<u64>], whole: &Range<u64>) -> u64 {
    let shared = |own: &Range<u64>| {
        own.end
            .min(whole.end)
            .saturating_sub(own.start.max(whole.start))
    };
    regions.iter().map(shared).sum()
}

fn survey_with_tree(in_block: &[Range<u64>], in_node: &[Range<u64>]) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_tree(file.path(), in_block, in_node);
    let flags = ["--machine", "plic", "--memory", "64M"];
    survey(&flags, &["-dtb", file.path().to_str().unwrap()])
}

#[test]
fn another_vendors_tree_boots_with_all_its_sources() {
    let outcome = survey_with_tree(&[], &[]);
    outcome
        .exits(0)
        .prints(&["cores 1\nsources 1 to 64\n", "done\n"]);
    let plic = 0xc00_0000..0xc60_0000;
    assert_eq!(bytes_within(&untypeds(&outcome, "device"), &plic), 0);
}

#[test]
fn a_uintc_that_the_harts_cannot_use_is_reported_and_kept_from_the_root_task() {
    let outcome = survey_with_tree(&[], &[]);
    let report = "the UINTC is not used: the harts lack the N extension";
    outcome.exits(0).prints(&[report, "done\n"]);
    let uintc = 0x2f1_0000..0x2f1_4000;
    assert_eq!(bytes_within(&untypeds(&outcome, "device"), &uintc), 0);
}

#[test]
fn doctor_says_why_uintc_falls_back() {
    let folder = tempfile::tempdir().unwrap();
    let doctor = |flags: &[&str]| run(command(TOOL, folder.path()).arg("doctor").args(flags));
    let falls_back = |flags: &[&str], reason, cure| {
        let fallback = "so threads fall back to `notify`";
        (doctor(flags).exits(1)).prints(&["missing  uintc", reason, fallback, cure]);
    };
    for flag in ["--machine", "--uintr"] {
        falls_back(&[flag, "uintc"], "has no UINTC", "--qemu");
    }
    falls_back(&["--uintr=uintc", "--stock-abi"], "stock-abi", "");
    // With the controller in its tree, the next thing that stock QEMU lacks is the delegation.
    write_tree(&folder.path().join("tree"), &[], &[]);
    let flags = [
        "--machine=uintc",
        "--memory=64M",
        "--qemu-arg=-dtb",
        "--qemu-arg=tree",
    ];
    falls_back(&flags, "does not delegate", "--firmware");
    assert!(!doctor(&[]).exits(0).stdout.contains("uintc"));
}

#[test]
fn reserved_memory_is_device_memory_and_holds_no_root_task() {
    // The first covers the boot image and what follows it, but leaves the kernel its own memory.
    let reserved = [
        0x8020_0000..0x8100_0000,
        0x8100_0000..0x8140_0000,
        0x8300_1000..0x8300_3000,
    ];
    let outcome = survey_with_tree(&reserved[..1], &reserved[1..]);
    let notice = "reservation 0x80200000..0x81000000 overlaps the kernel, which keeps 0x80200000..";
    outcome.exits(0).prints(&[notice, "built at 814"]);
    assert_eq!(outcome.stdout.matches("overlaps").count(), 1);
    let [ram, devices] = ["ram", "device"].map(|kind| untypeds(&outcome, kind));
    assert!(
        reserved
            .iter()
            .all(|region| bytes_within(&ram, region) == 0)
    );
    assert_eq!(bytes_within(&devices, &reserved[2]), 0x2000);
    assert_eq!(bytes_within(&devices, &(0x8020_0000..0x8021_0000)), 0);
    assert_eq!(bytes_within(&ram, &(0x8300_3000..0x8400_0000)), 0xff_d000);
}

#[test]
fn words_for_other_kernels_are_ignored_but_a_bad_value_is_not() {
    let boot = |line| survey(&["--machine", "plic"], &["-append", line]);
    let notice = "kernel: ignoring the unknown boot option `console=ttyS0`\n";
    (boot("console=ttyS0 tick=off").exits(0)).prints(&[notice, "sources 1 to 95\n", "done\n"]);
    (boot("tick=maybe").exits(70)).prints(&["kernel: bad boot option `tick=maybe`"]);
}

#[test]
fn senvcfg_is_cleared_of_what_the_firmware_left() {
    // Before the firmware: `csrwi senvcfg, 1`, `lui t0, 1`, and `jr t0` to the reset vector.
    let arguments = [
        "loader,addr=0x80100000,data=0x000012b710a0d073,data-len=8",
        "loader,addr=0x80100008,data=0x00028067,data-len=4",
        "loader,addr=0x80100000,cpu-num=0",
    ];
    let arguments = arguments.map(|device| ["-device", device]).concat();
    let outcome = survey(&["--until", STOPPED], &arguments);
    outcome
        .exits(0)
        .prints(&["sources 1 to 95\n", "attached with senvcfg 0\n"]);
}

#[test]
fn sifive_u_boots_on_the_harts_that_have_an_mmu() {
    let outcome = survey(&["--machine", "sifive_u", "--cores", "2"], &[]);
    outcome.exits(0).prints(&["cores 2\nsources 1 to 53\n"]);
}

#[test]
fn sifive_u_refuses_what_it_lacks() {
    survey(&["--machine", "sifive_u", "--cores", "5"], &[]).refuses(&["at most 4 cores"]);
    survey(&["--machine", "sifive_u", "--network"], &[]).refuses(&["no virtio-net"]);
}

mod slow {
    use super::*;

    #[test]
    fn many_reservations_cost_only_the_smallest_ram() {
        let page = |index: u64| 0x8100_1000 + index * 0x10_0000;
        let reserved = Vec::from_iter((0..40).map(|index| page(index)..page(index) + 0x1000));
        let outcome = survey_with_tree(&reserved, &[]);
        outcome.exits(0).prints(&["BootInfo has no room"]);
        let [ram, devices] = ["ram", "device"].map(|kind| untypeds(&outcome, kind));
        assert_eq!(ram.len() + devices.len(), 230);
        assert!(reserved.iter().all(|page| devices.contains(page)));
        assert_eq!(bytes_within(&ram, &(0x83c0_0000..0x8400_0000)), 4 << 20);
    }

    #[test]
    #[ignore = "needs QEMU 10: .ci/qemu-10 runs it"]
    fn with_smstateen_a_thread_has_its_file_but_not_sstateen0() {
        let settings = [("--qemu", "REL4_QEMU"), ("--firmware", "REL4_FIRMWARE")];
        let settings =
            settings.map(|(flag, name)| Some(format!("{flag}={}", std::env::var(name).ok()?)));
        let mut flags = vec!["--until", STOPPED];
        flags.extend(settings.iter().flatten().map(String::as_str));
        let outcome = survey(&flags, &["-cpu", "rv64,smstateen=true"]);
        outcome.exits(0).prints(&["attached", STOPPED]);
    }
}

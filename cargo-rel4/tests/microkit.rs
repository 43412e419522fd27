//! Images in Microkit's format, made here from a root task of our own.

mod common;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use common::{Outcome, build_guest, run, tool};
use elf::endian::LittleEndian;
use elf::{ElfBytes, abi};
use tempfile::TempDir;
use zerocopy::IntoBytes;

const MAGIC: u64 = 0x5e14_dead_14de_5ead;
const KERNEL: u64 = 0x8020_0000;
const ROOT_TASK: u64 = 0x8022_8000;
const LOADER: u64 = 0x9000_0000;

// Words of the loader's data. The first region is the kernel's.
const KERNEL_ENTRY: usize = 2;
const ROOT_END: usize = 4;
const ROOT_ENTRY: usize = 6;
const REGION_COUNT: usize = 7;
const SECOND_ADDRESS: usize = 12;
const SECOND_SIZE: usize = 13;

/// What goes into an image.
#[derive(Clone, Copy)]
struct Parts<'a> {
    root_task: &'a [u8],
    ram_end: u64,
    /// The name of the folder that the initialiser was built from.
    checkout: &'a str,
    /// A word of the loader's data to replace, and its new value.
    change: Option<(usize, u64)>,
}

impl<'a> Parts<'a> {
    fn new(root_task: &'a [u8]) -> Self {
        Self {
            root_task,
            ram_end: 1 << 32,
            checkout: "cf43f5d",
            change: None,
        }
    }

    fn binary(self) -> Vec<u8> {
        let file = ElfBytes::<LittleEndian>::minimal_parse(self.root_task).unwrap();
        let mut segments = Vec::new();
        for segment in file.segments().unwrap() {
            if segment.p_type == abi::PT_LOAD {
                let mut bytes = file.segment_data(&segment).unwrap().to_vec();
                bytes.resize(segment.p_memsz as usize, 0);
                segments.push((segment.p_vaddr, bytes));
            }
        }
        let (last, bytes) = segments.last().unwrap();
        let last_page = (last + bytes.len() as u64).next_multiple_of(4096);
        let path = format!("/{}/crates/sel4-capdl-initializer/src", self.checkout);
        segments.push((last_page, path.into()));

        let offset = ROOT_TASK - segments[0].0;
        let mut words = vec![MAGIC, 0, 0xffff_ffff << 32 | KERNEL, ROOT_TASK];
        words.extend([last_page + 4096 + offset, offset, file.ehdr.e_entry]);
        words.push(1 + segments.len() as u64);
        let mut data = [KERNEL, self.ram_end].as_bytes().to_vec();
        words.extend([KERNEL, data.len() as u64, 0, 1]);
        for (address, bytes) in segments {
            words.extend([address + offset, bytes.len() as u64, data.len() as u64, 1]);
            data.extend(bytes);
        }
        words[1] = (words.as_bytes().len() + data.len()) as u64;
        if let Some((index, value)) = self.change {
            words[index] = value;
        }
        // The loader has the magic number among its constants.
        let loader = [b"code", [MAGIC; 9].as_bytes()].concat();
        [&loader, words.as_bytes(), &data].concat()
    }

    fn uimage(self) -> Vec<u8> {
        uimage("seL4 Microkit", &self.binary())
    }

    fn elf(self) -> Vec<u8> {
        let binary = self.binary();
        let size = binary.len() as u64;
        let header = [LOADER, 64, 0, 56 << 48 | 64 << 32, 1];
        let segment = [7 << 32 | 1, 120, LOADER, LOADER, size, size, 0];
        let identity = &self.root_task[..24];
        [identity, header.as_bytes(), segment.as_bytes(), &binary].concat()
    }
}

fn uimage(name: &str, payload: &[u8]) -> Vec<u8> {
    let (size, checksum) = (payload.len() as u32, crc32fast::hash(payload));
    let words = [0x2705_1956, 0, 0, size, 0, 0, checksum, 0x051a_0200].map(u32::to_be_bytes);
    let mut file = [words.as_flattened(), name.as_bytes()].concat();
    file.resize(64, 0);
    let checksum = crc32fast::hash(&file);
    file[4..8].copy_from_slice(&checksum.to_be_bytes());
    [&file, payload].concat()
}

/// A root task, and a place for its image.
struct Bench {
    folder: TempDir,
    root_task: Vec<u8>,
}

impl Bench {
    fn new() -> Self {
        let (folder, file) = build_guest("initialiser.rs", &[]);
        let root_task = fs::read(file).unwrap();
        Self { folder, root_task }
    }

    fn write(&self, image: &[u8]) -> PathBuf {
        let path = self.folder.path().join("loader.img");
        fs::write(&path, image).unwrap();
        path
    }

    fn boot(&self, image: &[u8], flags: &[&str]) -> Outcome {
        let mut boot = tool();
        boot.arg("boot").arg(self.write(image));
        run(boot.args(["--timeout", "60"]).args(flags))
    }
}

#[test]
fn a_bad_image_is_named() {
    let bench = Bench::new();
    let good = Parts::new(&bench.root_task);
    let changed = |index, value| {
        let change = Some((index, value));
        Parts { change, ..good }.binary()
    };
    let flipped = |offset: usize| {
        let mut image = good.uimage();
        image[offset] ^= 1;
        image
    };
    let cut = |image: Vec<u8>| image[..image.len() - 1].to_vec();
    let (ram_end, checkout) = (0xc000_0000, "0ac1c27");
    for (image, cause) in [
        (good.uimage()[..40].into(), "truncated"),
        (cut(good.uimage()), "truncated"),
        (cut(good.binary()), "truncated"),
        (cut(good.elf()), "truncated"),
        (flipped(13), "its header has the wrong checksum"),
        (flipped(1000), "its contents have the wrong checksum"),
        (uimage("Linux", &good.binary()), "not one of Microkit"),
        (Parts { ram_end, ..good }.elf(), "not for the board"),
        (Parts { checkout, ..good }.uimage(), "another version"),
        (changed(KERNEL_ENTRY, 0), "older version"),
        (changed(KERNEL_ENTRY, 0x80_6000_0000), "for AArch64"),
        (changed(REGION_COUNT, 0), "table of regions"),
        (changed(REGION_COUNT, u64::MAX), "table of regions"),
        (changed(ROOT_END, u64::MAX), "table of regions"),
        (changed(SECOND_ADDRESS, ROOT_TASK + 8), "table of regions"),
        (changed(SECOND_SIZE, u64::MAX), "table of regions"),
        (changed(ROOT_ENTRY, 0), "entry point"),
    ] {
        bench.boot(&image, &[]).refuses(&["loader.img", cause]);
    }
}

#[test]
fn settings_that_do_not_suit_the_system_are_named() {
    let bench = Bench::new();
    let image = Parts::new(&bench.root_task).uimage();
    (bench.boot(&image, &["--abi", "smp"])).refuses(&["`mcs`", "`abi` is `smp`"]);
    (bench.boot(&image, &["--machine", "sifive_u"])).refuses(&["qemu_virt_riscv64", "sifive_u"]);
}

#[test]
fn a_kernel_that_is_not_high_is_refused() {
    let bench = Bench::new();
    let version = format!("rel4_abi_version={}", rel4_sys::tool::bundle::VERSION);
    let (_folder, kernel) = build_guest("plain.rs", &[&version, "rel4_mcs=1"]);
    let image = Parts::new(&bench.root_task).uimage();
    (bench.boot(&image, &["--kernel", kernel.to_str().unwrap()])).refuses(&["feature `high`"]);
}

/// These need a build of the kernel of their own.
mod slow {
    use super::*;

    fn report(cores: usize) -> String {
        format!(
            "{cores} cores\na CNode of 17 bits\nerror 0 from the first untyped\n0 bytes of RAM are missing\n"
        )
    }

    #[test]
    fn each_type_of_image_boots_with_all_the_ram_of_its_board() {
        let bench = Bench::new();
        let parts = Parts::new(&bench.root_task);
        let checkout = "vendored";
        for (image, flags, cores) in [
            (parts.uimage(), &[][..], 4),
            (parts.elf(), &["--cores", "1", "--memory", "2080M"], 1),
            (
                Parts { checkout, ..parts }.binary(),
                &["--machine", "aia"],
                4,
            ),
        ] {
            assert_eq!(bench.boot(&image, flags).exits(0).stdout, report(cores));
        }
        let outcome = bench.boot(&parts.uimage(), &["--memory", "2G"]);
        outcome.exits(2);
        assert!(outcome.stderr.contains("raise `memory`"), "{outcome:?}");
    }

    #[test]
    fn it_becomes_an_image_that_boots_without_the_tool() {
        let bench = Bench::new();
        let mut image = tool();
        image.arg("image");
        image.arg(bench.write(&Parts::new(&bench.root_task).uimage()));
        image.arg("-o").arg(bench.folder.path().join("ours.img"));
        let line = format!("timeout 60 {}", run(&mut image).exits(0).stdout);
        let outcome = run(Command::new("sh").args(["-c", &line]));
        (outcome.exits(0)).prints(&Vec::from_iter(report(4).lines()));
    }
}

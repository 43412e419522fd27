//! The tests within a library or a program, and whether Cargo would run them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cargo_metadata::{Package, Target};
use toml_edit::Item;

use crate::source::read_toml;

/// The lines of a crate's root and of its modules' files, without comment lines and indentation.
pub struct Code(Vec<String>);

impl Code {
    pub fn of(target: &Target) -> Self {
        let mut code = Self(Vec::new());
        let root = target.src_path.as_std_path();
        code.add(root, root.with_file_name(""));
        code
    }

    /// `modules` is the folder of the file's own modules.
    fn add(&mut self, file: &Path, modules: PathBuf) {
        // A file that cannot be read is for the compiler to report.
        let text = fs::read_to_string(file).unwrap_or_default();
        let lines = text.lines().map(str::trim);
        for line in lines.filter(|line| !line.starts_with("//")) {
            let declared = line
                .split_once("mod ")
                .and_then(|(_, rest)| rest.split_once(';'));
            if let Some((name, _)) = declared.filter(|(name, _)| is_identifier(name)) {
                let folder = modules.join(name);
                self.add(&folder.with_extension("rs"), folder.clone());
                self.add(&folder.join("mod.rs"), folder);
            }
            self.0.push(line.into());
        }
    }

    pub fn contains(&self, text: &str) -> bool {
        self.0.iter().any(|line| line.contains(text))
    }

    pub fn has_guest_tests(&self) -> bool {
        self.contains("#[rel4::test]")
    }

    /// Whether it is written to be tested by Rust's own harness, which needs `std`.
    pub fn has_host_tests(&self) -> bool {
        self.contains("#[test]") || self.contains("not(test), no_std")
    }
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// The `harness` key of the package's library, which Cargo's metadata leaves out.
pub fn library_harness(package: &Package) -> Result<Option<bool>> {
    let manifest = read_toml(package.manifest_path.as_ref())?;
    let harness = manifest
        .get("lib")
        .and_then(|library| library.get("harness"));
    Ok(harness.and_then(Item::as_bool))
}

/// Fails if the package's library has tests that `cargo test` passes over in silence.
pub fn check_library(package: &Package) -> Result<()> {
    for library in (package.targets.iter()).filter(|target| target.is_lib() && !target.test) {
        ensure!(
            library_harness(package)?.is_some() || !Code::of(library).has_guest_tests(),
            "the `#[rel4::test]` functions of {} never run, since [lib] has `test = false`: \
             run `cargo rel4 init`",
            library.src_path
        );
    }
    Ok(())
}

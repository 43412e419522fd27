//! The tests within a library or a program, and whether Cargo would run them.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cargo_metadata::{Package, Target};
use toml_edit::Item;

use crate::source::read_toml;

/// The lines of a crate's root and of the files that it includes, without comment lines and
/// indentation. It is read as text, so it lacks what macros generate.
#[derive(Default)]
pub struct Code {
    lines: Vec<String>,
    files: HashSet<PathBuf>,
}

impl Code {
    pub fn of(target: &Target) -> Self {
        let mut code = Self::default();
        let root = target.src_path.as_std_path();
        code.add(root, root.with_file_name(""));
        code
    }

    /// `modules` is the folder of the file's own modules.
    fn add(&mut self, file: &Path, modules: PathBuf) {
        if !file
            .canonicalize()
            .is_ok_and(|file| self.files.insert(file))
        {
            return;
        }
        // A file that cannot be read is for the compiler to report.
        let text = fs::read_to_string(file).unwrap_or_default();
        // The folder of each inline module so far, since a later `mod` may be within any of them.
        let mut folders = vec![modules];
        let lines = text.lines().map(str::trim);
        for line in lines.filter(|line| !line.starts_with("//")) {
            if let Some(name) = ["path = \"", "include!(\""]
                .iter()
                .find_map(|start| line.split_once(start)?.1.split('"').next())
            {
                let other = file.with_file_name(name);
                self.add(&other, other.with_file_name(""));
            }
            for (name, is_inline) in line.split("mod ").skip(1).filter_map(module) {
                let places = Vec::from_iter(folders.iter().map(|folder| folder.join(name)));
                for place in places.into_iter().filter(|own| !is_inline || own.is_dir()) {
                    if is_inline {
                        folders.push(place);
                    } else {
                        self.add(&place.with_extension("rs"), place.clone());
                        self.add(&place.join("mod.rs"), place);
                    }
                }
            }
            self.lines.push(line.into());
        }
    }

    pub fn contains(&self, text: &str) -> bool {
        self.lines.iter().any(|line| line.contains(text))
    }

    pub fn has_guest_tests(&self) -> bool {
        self.contains("#[rel4::test]")
    }

    /// Whether it is written to be tested by Rust's own harness, which needs `std`.
    pub fn has_host_tests(&self) -> bool {
        self.contains("#[test]") || self.contains("not(test), no_std")
    }
}

/// The name at the start of what follows `mod`, and whether the module is inline.
fn module(text: &str) -> Option<(&str, bool)> {
    let (name, rest) = text.split_at(text.find([';', '{'])?);
    let name = name.trim();
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    is_name.then_some((name, rest.starts_with('{')))
}

/// The `harness` key of a library or a program, which Cargo's metadata leaves out.
pub fn harness(package: &Package, target: &Target) -> Result<Option<bool>> {
    let manifest = read_toml(package.manifest_path.as_ref())?;
    let is_its = |entry: &&Item| entry.get("name").and_then(Item::as_str) == Some(&target.name);
    let entry = match target.is_lib() {
        true => manifest.get("lib"),
        false => (0..)
            .map_while(|index| manifest.get("bin")?.get(index))
            .find(is_its),
    };
    Ok(entry.and_then(|entry| entry.get("harness")?.as_bool()))
}

/// Whether it is a library or a program that `cargo test` runs on the guest.
pub fn run_on_guest(package: &Package, target: &Target) -> bool {
    let may_have_them = target.test && (target.is_lib() || target.is_bin());
    may_have_them && matches!(harness(package, target), Ok(Some(false)))
}

/// Fails if the package's library has tests that `cargo test` passes over in silence.
pub fn check_library(package: &Package) -> Result<()> {
    for library in (package.targets.iter()).filter(|target| target.is_lib() && !target.test) {
        ensure!(
            harness(package, library)?.is_some() || !Code::of(library).has_guest_tests(),
            "the `#[rel4::test]` functions of {} never run, since [lib] has `test = false`: \
             run `cargo rel4 init`",
            library.src_path
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_every_way_to_another_file() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            (
                "lib.rs",
                "pub mod a;\nmod b { mod c; }\n#[path = \"x/y.rs\"]\nmod d;\n// mod e;",
            ),
            ("a.rs", "mod f;\ninclude!(\"g.rs\");\ninclude!(\"lib.rs\");"),
            ("a/f/mod.rs", "in f"),
            ("b/c.rs", "in c"),
            ("x/y.rs", "in y"),
            ("g.rs", "in g"),
            ("e.rs", "in e"),
        ] {
            let path = folder.path().join(name);
            fs::create_dir_all(path.with_file_name("")).unwrap();
            fs::write(path, text).unwrap();
        }
        let mut code = Code::default();
        code.add(&folder.path().join("lib.rs"), folder.path().into());
        let found = ["in f", "in c", "in y", "in g", "in e"].map(|text| code.contains(text));
        assert_eq!(found, [true, true, true, true, false]);
    }
}

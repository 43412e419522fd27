//! Where this tool came from, so that a new project takes the SDK from the same place.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cargo_metadata::Package;
use percent_encoding::percent_decode_str;
use toml_edit::{DocumentMut, InlineTable, value};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, PartialEq)]
pub enum Source {
    Git {
        url: String,
        /// The `branch`, `tag` or `rev` that was asked for, and its value.
        reference: Option<(String, String)>,
        commit: String,
    },
    /// The folder that holds the tool's package: a checkout, or a set of unpacked `.crate` files.
    Folder(PathBuf),
    /// Cargo's default registry, or whatever the user's configuration puts in its place.
    Registry,
}

impl Source {
    pub fn of_this_tool() -> Self {
        let installed = installation_record().and_then(|id| Self::parse(&id));
        installed.unwrap_or_else(|| Self::beside(Path::new(env!("CARGO_MANIFEST_DIR"))))
    }

    /// Where a project has this package of the SDK from.
    pub fn of_package(package: &Package) -> Result<Self> {
        let source = match &package.source {
            Some(source) => Self::parse(&format!("{} ({source})", package.name)),
            None => package
                .manifest_path
                .parent()
                .map(|own| Self::beside(own.as_std_path())),
        };
        let source =
            source.with_context(|| format!("cannot tell where {} is from", package.name))?;
        ensure!(
            source != Self::Registry || package.version.to_string() == VERSION,
            "this project has {} {}: install that version of cargo-rel4",
            package.name,
            package.version
        );
        Ok(source)
    }

    /// `template`, with `package` from this source as a dependency.
    pub fn manifest(self, template: &str, package: &str) -> Result<String> {
        let (dependency, patches) = self.pinned().dependency(package)?;
        let mut manifest: DocumentMut = template.parse()?;
        manifest["dependencies"][package] = value(dependency);
        for (name, patch) in patches {
            manifest["patch"]["crates-io"][&name] = value(patch);
        }
        Ok(manifest.to_string())
    }

    /// The same, naming its commit, for a workspace whose lock file does not.
    pub fn pinned(mut self) -> Self {
        if let Self::Git {
            reference, commit, ..
        } = &mut self
        {
            *reference = Some(("rev".into(), commit.clone()));
        }
        self
    }

    fn beside(package: &Path) -> Self {
        Self::Folder(package.parent().unwrap_or(package).into())
    }

    /// Reads an ID of the form `NAME VERSION (KIND+URL)`.
    fn parse(id: &str) -> Option<Self> {
        let (_, source) = id.strip_suffix(')')?.split_once(" (")?;
        Some(match source.split_once('+')? {
            ("git", location) => {
                let (url, commit) = location.rsplit_once('#')?;
                let (url, query) = url.split_once('?').unwrap_or((url, ""));
                let reference = query.split_once('=');
                Self::Git {
                    url: url.into(),
                    reference: reference.map(|(key, name)| (key.into(), decode(name))),
                    commit: commit.into(),
                }
            }
            ("path", url) => Self::beside(Path::new(&decode(url.strip_prefix("file://")?))),
            _ => Self::Registry,
        })
    }

    /// The entry for `package` in `[dependencies]`, and those that it needs in `[patch.crates-io]`.
    pub fn dependency(&self, package: &str) -> Result<(InlineTable, Vec<(String, InlineTable)>)> {
        let exact = InlineTable::from_iter([("version", format!("={VERSION}"))]);
        Ok(match self {
            // The lock file names the commit. With a `rev` of our own, a later `cargo add rel4-net
            // --git URL` would be another source, and bring a second SDK.
            Self::Git { url, reference, .. } => {
                let entries = [("git".into(), url.clone())].into_iter();
                (entries.chain(reference.clone()).collect(), Vec::new())
            }
            Self::Registry => (exact, Vec::new()),
            Self::Folder(folder) if folder.join(package).is_dir() => {
                (path_entry(&folder.join(package)), Vec::new())
            }
            Self::Folder(folder) => (exact, unpacked_packages(folder, package)?),
        })
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// The ID under which `cargo install` recorded this executable.
fn installation_record() -> Option<String> {
    let executable = env::current_exe().ok()?.canonicalize().ok()?;
    let record = read_toml(&executable.parent()?.with_file_name(".crates.toml")).ok()?;
    let mut ids = record.get("v1")?.as_table()?.iter().map(|(id, _)| id);
    ids.find(|id| id.starts_with(concat!(env!("CARGO_PKG_NAME"), " ")))
        .map(Into::into)
}

/// A package and those of its dependencies that are unpacked in `folder`. Packages name each other by
/// version alone, so each needs a patch.
fn unpacked_packages(folder: &Path, package: &str) -> Result<Vec<(String, InlineTable)>> {
    let place = |name: &str| folder.join(format!("{name}-{VERSION}"));
    let mut patches = Vec::new();
    let mut wanted = vec![package.to_owned()];
    while let Some(name) = wanted.pop() {
        if patches.iter().any(|(patched, _)| *patched == name) {
            continue;
        }
        let manifest = read_toml(&place(&name).join("Cargo.toml"))
            .with_context(|| format!("{name} is no longer beside the source of cargo-rel4"))?;
        let platforms = manifest
            .get("target")
            .and_then(|item| item.as_table())
            .into_iter()
            .flatten();
        let scopes = platforms
            .map(|(_, platform)| platform)
            .chain([manifest.as_item()]);
        let dependencies = scopes
            .filter_map(|scope| scope.get("dependencies")?.as_table())
            .flatten();
        wanted.extend(
            dependencies
                .map(|(name, _)| name.to_owned())
                .filter(|name| place(name).is_dir()),
        );
        let entry = path_entry(&place(&name));
        patches.push((name, entry));
    }
    Ok(patches)
}

fn path_entry(path: &Path) -> InlineTable {
    InlineTable::from_iter([("path", &*path.to_string_lossy())])
}

pub fn read_toml(path: &Path) -> Result<DocumentMut> {
    let context = || format!("cannot read {}", path.display());
    fs::read_to_string(path)
        .with_context(context)?
        .parse()
        .with_context(context)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_kind_of_installation() {
        let parse = |source| Source::parse(&format!("cargo-rel4 0.1.0 ({source})")).unwrap();
        assert_eq!(
            parse("git+file:///my%20repo?branch=main#4f2a"),
            Source::Git {
                url: "file:///my%20repo".into(),
                reference: Some(("branch".into(), "main".into())),
                commit: "4f2a".into()
            }
        );
        assert_eq!(
            parse("path+file:///my%20repo/cargo-rel4"),
            Source::Folder("/my repo".into())
        );
        assert_eq!(parse("registry+file:///index"), Source::Registry);
    }
}

//! Finds the features that Cargo built an executable with.
//!
//! Cargo tells a runner nothing but the executable's path. The features are only in the fingerprint
//! that it keeps for each build of a crate: a hash in the file `KIND-NAME`, and the details in
//! `KIND-NAME.json`. That format is Cargo's own, so the caller must expect to find nothing.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cargo_metadata::{DependencyKind, Package};
use serde_json::Value;

use super::Features;

/// One build of one of a package's crates.
struct Unit {
    /// The folder of its fingerprint.
    folder: PathBuf,
    hash: String,
}

impl Unit {
    /// Those of `package` in a profile's build folder, in the old layout and in the new.
    fn all(builds: &Path, package: &str) -> impl Iterator<Item = Self> {
        let old = entries(builds.join(".fingerprint")).filter_map(move |(name, folder)| {
            let (own, hash) = name.rsplit_once('-')?;
            (own == package).then(|| (hash.into(), folder))
        });
        let new = entries(builds.join("build").join(package));
        let new = new.map(|(hash, folder)| (hash, folder.join("fingerprint")));
        old.chain(new).map(|(hash, folder)| Self { folder, hash })
    }

    /// Whether `file` is what it made. Cargo links or copies that, which keeps the time.
    fn made(&self, builds: &Path, name: &str, file: &Path) -> bool {
        let stamp = |path: &Path| {
            let metadata = path.metadata().ok()?;
            Some((metadata.len(), metadata.modified().ok()?))
        };
        let hashed = format!("{name}-{}", self.hash);
        let out = self.folder.with_file_name("out");
        let places = [
            builds.join("deps").join(&hashed),
            builds.join("examples").join(&hashed),
            out.join(&hashed),
            out.join(name),
        ];
        stamp(file).is_some_and(|own| places.iter().any(|place| stamp(place) == Some(own)))
    }

    fn read(&self) -> Option<Fingerprint> {
        let (_, path) = entries(self.folder.clone()).find(|(name, _)| name.ends_with(".json"))?;
        let details: Value = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        let hash = fs::read_to_string(path.with_extension("")).ok()?;
        let dependencies = details["deps"].as_array()?.iter();
        Some(Fingerprint {
            hash: u64::from_str_radix(&hash, 16).ok()?.swap_bytes(),
            features: serde_json::from_str(details["features"].as_str()?).ok()?,
            dependencies: dependencies.filter_map(|own| own[3].as_u64()).collect(),
        })
    }
}

struct Fingerprint {
    hash: u64,
    features: BTreeSet<String>,
    /// The `hash` of each build that this one links to.
    dependencies: Vec<u64>,
}

fn entries(folder: PathBuf) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path()))
}

/// The features of `file`, which is the crate `name` of `package`, and was built in `builds`. Then
/// those of its direct dependencies, each with the dependency's key in the manifest.
pub fn features(
    builds: &Path,
    package: &Package,
    name: &str,
    file: &Path,
) -> Option<(Features, Vec<(String, String)>)> {
    let mut units = Unit::all(builds, &package.name);
    let own = units.find(|unit| unit.made(builds, name, file))?.read()?;
    let mut of_dependencies = Vec::new();
    let dependencies = package.dependencies.iter();
    for dependency in dependencies.filter(|own| own.kind == DependencyKind::Normal) {
        let mut known = Unit::all(builds, &dependency.name).filter_map(|unit| unit.read());
        let used = known.find(|theirs| own.dependencies.contains(&theirs.hash));
        let key = dependency.rename.as_ref().unwrap_or(&dependency.name);
        let features = used.into_iter().flat_map(|used| used.features);
        of_dependencies.extend(features.map(|feature| (key.clone(), feature)));
    }
    Some((
        Features::from_enabled(package, own.features),
        of_dependencies,
    ))
}

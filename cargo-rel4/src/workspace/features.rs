//! The Cargo features of a program and its children.

use std::collections::BTreeSet;

use cargo_metadata::Package;
use clap::Args;

/// Cargo's own flags. They hold for the packages of the program and of its children.
#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct Features {
    /// Features to turn on, with spaces or commas between them
    #[arg(short = 'F', long, value_name = "FEATURES")]
    features: Vec<String>,
    /// Turn all features on
    #[arg(long)]
    all_features: bool,
    /// Leave the `default` feature off
    #[arg(long)]
    no_default_features: bool,
    /// Those that a program's dependencies already have, each as `DEPENDENCY?/FEATURE`.
    #[arg(skip)]
    of_dependencies: Vec<String>,
}

impl Features {
    /// The flags under which `package` has the features `enabled`.
    pub(super) fn from_enabled(package: &Package, mut enabled: BTreeSet<String>) -> Self {
        let no_default_features =
            package.features.contains_key("default") && !enabled.contains("default");
        // What the default brings was not asked for, and must not go to a child's package.
        let mut implied = vec!["default"];
        while let Some(feature) = implied.pop() {
            if enabled.remove(feature) {
                let entries = package.features.get(feature).into_iter().flatten();
                implied.extend(entries.filter_map(|entry| entry.split('/').next()));
            }
        }
        Self {
            features: Vec::from_iter(enabled),
            no_default_features,
            ..Self::default()
        }
    }

    /// Adds features, each with the key of its dependency. They turn no optional dependency on.
    pub(super) fn add_of_dependencies(&mut self, features: &[(String, String)]) {
        let weak = features.iter().map(|(key, name)| format!("{key}?/{name}"));
        self.of_dependencies.extend(weak);
    }

    /// The flags that the user gave.
    pub(super) fn own_flags(&self) -> Vec<String> {
        let switches = [
            (self.all_features, "--all-features"),
            (self.no_default_features, "--no-default-features"),
        ];
        let switches = switches.into_iter().filter(|(is_on, _)| *is_on);
        (switches.map(|(_, flag)| flag.into()))
            .chain(flags(&self.features))
            .collect()
    }

    /// Those, and the features of dependencies.
    pub(super) fn build_flags(&self) -> impl Iterator<Item = String> {
        (self.own_flags().into_iter()).chain(flags(&self.of_dependencies))
    }
}

fn flags(features: &[String]) -> impl Iterator<Item = String> {
    features.iter().map(|names| format!("--features={names}"))
}

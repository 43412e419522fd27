//! `[package.metadata.rel4]`: a package's settings and child programs, and those of its binaries.

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::Package;
use serde_json::{Map, Value};

use crate::settings::Overrides;
use crate::{SDK_PACKAGE, suggestion};

const TABLE: &str = "package.metadata.rel4";

/// What the manifest says about one binary.
#[derive(Clone, Default)]
pub struct Metadata {
    pub overrides: Overrides,
    /// The binaries to pack with it.
    pub programs: Vec<String>,
    /// For each restricted setting, the values under which the test suite may run it.
    only: Vec<Vec<Overrides>>,
}

impl Metadata {
    /// Reads the part for the named binary, and checks all the rest.
    pub fn read(package: &Package, binary: &str) -> Result<Self> {
        let targets = Vec::from_iter(package.targets.iter().map(|target| target.name.as_str()));
        let mut metadata = check_table_name(&package.metadata)
            .and_then(|()| Self::parse(&package.metadata["rel4"], &targets, binary))
            .with_context(|| package.manifest_path.to_string())?;
        let folder = package.manifest_path.with_file_name("");
        metadata.overrides.resolve_paths(folder.as_ref());
        Ok(metadata)
    }

    /// Whether the test suite may run the binary under these settings.
    pub fn allows(&self, overrides: &Overrides) -> bool {
        let is_in_force = |value| overrides.then(value).settings() == overrides.settings();
        self.only
            .iter()
            .all(|values| values.iter().any(is_in_force))
    }

    fn parse(value: &Value, targets: &[&str], binary: &str) -> Result<Self> {
        let mut shared = Self::default();
        if value.is_null() {
            return Ok(shared);
        }
        let mut entries = table(value, TABLE)?.clone();
        let by_target = entries
            .remove("target")
            .unwrap_or_else(|| Map::new().into());
        shared.extend(&entries, TABLE)?;

        let mut chosen = shared.clone();
        for (name, value) in table(&by_target, &format!("{TABLE}.target"))? {
            let path = format!("{TABLE}.target.{name}");
            ensure!(
                targets.contains(&name.as_str()),
                "`{path}` names no binary or test of the package: {}",
                suggestion(name, targets.iter().copied())
            );
            let mut own = shared.clone();
            own.extend(table(value, &path)?, &path)?;
            if name == binary {
                chosen = own;
            }
        }
        Ok(chosen)
    }

    fn extend(&mut self, entries: &Map<String, Value>, path: &str) -> Result<()> {
        let mut overrides = Overrides::default();
        for (key, value) in entries {
            match key.as_str() {
                "programs" => {
                    self.programs = serde_json::from_value(value.clone()).ok().with_context(|| {
                        format!("invalid value {value} for `{path}.programs`: expected a list of names")
                    })?;
                }
                "only" => self.only = restrictions(value, &format!("{path}.only"))?,
                _ => {
                    let own = setting(path, key, value, &["programs", "only", "target"])?;
                    overrides = overrides.then(&own);
                }
            }
        }
        (overrides.check_one_source()).with_context(|| format!("invalid table [{path}]"))?;
        self.overrides = self.overrides.then(&overrides);
        Ok(())
    }
}

/// Cargo takes any table there, so one that is nearly ours would go unnoticed.
fn check_table_name(metadata: &Value) -> Result<()> {
    let is_misspelt = |name: &&String| {
        let lower = name.to_lowercase();
        let is_near = strsim::damerau_levenshtein(&lower, "rel4") <= 1 && lower != "sel4";
        *name != "rel4" && (is_near || ["cargo-rel4", SDK_PACKAGE].contains(&lower.as_str()))
    };
    match metadata
        .as_object()
        .and_then(|tables| tables.keys().find(is_misspelt))
    {
        Some(name) => bail!("unknown table [package.metadata.{name}]: did you mean [{TABLE}]?"),
        None => Ok(()),
    }
}

fn table<'a>(value: &'a Value, path: &str) -> Result<&'a Map<String, Value>> {
    let table = value.as_object();
    table.with_context(|| format!("invalid value {value} for `{path}`: expected a table"))
}

fn restrictions(value: &Value, path: &str) -> Result<Vec<Vec<Overrides>>> {
    let allowed = |(key, values): (&String, &Value)| {
        let values = values
            .as_array()
            .map_or(std::slice::from_ref(values), Vec::as_slice);
        values
            .iter()
            .map(|value| setting(path, key, value, &[]))
            .collect()
    };
    table(value, path)?.iter().map(allowed).collect()
}

/// Reads one setting. `other_keys` are those that the same table also takes.
fn setting(path: &str, key: &str, value: &Value, other_keys: &[&'static str]) -> Result<Overrides> {
    if !Overrides::names().any(|name| name == key) {
        let others = other_keys.iter().copied().filter(|other| *other != key);
        let hint = suggestion(key, Overrides::names().chain(others));
        bail!("unknown key `{key}` in [{path}]: {hint}");
    }
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let mut overrides = Overrides::default();
    match value.as_array() {
        Some(items) => overrides.push_list(key, items.iter().map(text).collect()),
        None => overrides.push(key, &text(value)),
    }
    .with_context(|| format!("invalid value {value} for `{path}.{key}`"))?;
    Ok(overrides)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_binarys_own_table_overrides_the_packages() {
        let value = json!({
            "cores": 2, "memory": "1G", "programs": ["a"],
            "target": { "ring": { "cores": 4, "programs": ["b"] } },
        });
        for (binary, cores, program) in [("ring", 4, "b"), ("other", 2, "a")] {
            let metadata = Metadata::parse(&value, &["ring", "other"], binary).unwrap();
            let settings = metadata.overrides.settings();
            assert_eq!((settings.cores, settings.memory_mib), (cores, 1024));
            assert_eq!(metadata.programs, [program]);
        }
    }

    #[test]
    fn one_binary_can_have_a_scratch_disk_in_the_place_of_the_packages() {
        let value = json!({ "disk": "data", "target": { "ring": { "scratch-disk": true } } });
        for (binary, disk) in [("ring", None), ("other", Some("data".as_ref()))] {
            let metadata = Metadata::parse(&value, &["ring", "other"], binary).unwrap();
            let settings = metadata.overrides.settings();
            assert!(settings.has_disk());
            assert_eq!(settings.lasting_disk(), disk);
        }
        for value in [
            json!({ "disk": "data", "scratch-disk": true }),
            json!({ "disk": true }),
        ] {
            assert!(Metadata::parse(&value, &[], "ring").is_err(), "{value}");
        }
    }

    #[test]
    fn only_restricts_each_setting_that_it_names() {
        let value = json!({ "only": { "cores": [2, 4], "stock-abi": false } });
        let metadata = Metadata::parse(&value, &[], "ring").unwrap();
        for (cores, stock_abi, allowed) in [("4", "0", true), ("1", "0", false), ("4", "1", false)]
        {
            let mut overrides = Overrides::default();
            overrides.push("cores", cores).unwrap();
            overrides.push("stock-abi", stock_abi).unwrap();
            assert_eq!(metadata.allows(&overrides), allowed);
        }
    }
}

//! Settings as flags, variables and manifests give them: a few at a time, in layers.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::error::ErrorKind;
use clap::{ArgMatches, Command};

use super::Settings;
use super::keys::{CREATED_FILES, DISK, FILE, KEYS, Key, Kind, PATH, SCRATCH_DISK};
use crate::{shell_word, suggestion};

/// Checked values for some of the settings, from one source or more. Later ones win, and
/// replace a list whole.
#[derive(Clone, Default)]
pub struct Overrides(Vec<(&'static Key, Vec<String>)>);

impl Overrides {
    /// The name of every setting.
    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        KEYS.iter().map(|key| key.name)
    }

    fn key(name: &str) -> Result<&'static Key> {
        KEYS.iter().find(|key| key.name == name).with_context(|| {
            let hint = suggestion(name, Self::names());
            format!("unknown setting `{name}`: {hint}")
        })
    }

    /// Adds a setting by its metadata key. The text of a list is split as a shell would split it.
    pub fn push(&mut self, name: &str, text: &str) -> Result<()> {
        let items = match Self::key(name)?.kind {
            Kind::List(..) => shlex::split(text).context("a quotation is not closed")?,
            _ => vec![text.into()],
        };
        self.add(Self::key(name)?, items)
    }

    /// Adds a setting that is a list.
    pub(crate) fn push_list(&mut self, name: &str, items: Vec<String>) -> Result<()> {
        let key = Self::key(name)?;
        ensure!(
            matches!(key.kind, Kind::List(..)),
            "expected one value, not a list"
        );
        self.add(key, items)
    }

    fn add(&mut self, key: &'static Key, items: Vec<String>) -> Result<()> {
        key.set(&mut Settings::default(), &items)?;
        self.0.push((key, items));
        Ok(())
    }

    /// Makes their paths independent of the current folder, by starting them at `folder`. A bare
    /// name that is no file there stays as it is, since QEMU or the PATH may know it, unless the
    /// tool is to create or read it.
    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        let files = self.0.iter_mut();
        let files = files.filter(|(key, _)| matches!(key.kind, Kind::Value(FILE | PATH, _)));
        for (key, items) in files {
            let text = &mut items[0];
            let path = folder.join(&*text);
            let is_for_tool =
                CREATED_FILES.contains(&key.name) || matches!(key.kind, Kind::Value(PATH, _));
            if is_for_tool || text.contains('/') || path.is_file() {
                *text = path.to_string_lossy().into();
            }
        }
    }

    /// Fails if settings that come from one source contradict each other.
    pub(crate) fn check_one_source(&self) -> Result<()> {
        let scratch = self.0.iter().filter(|(key, _)| key.name == SCRATCH_DISK);
        ensure!(
            !(self.sets(DISK) && Self(scratch.cloned().collect()).settings().scratch_disk),
            "`{DISK}` and `{SCRATCH_DISK}` are both set, but a machine has one disk"
        );
        Ok(())
    }

    /// These flags, over the `REL4_*` variables.
    pub fn over_environment(&self) -> Result<Self> {
        self.check_one_source()?;
        let mut overrides = Self::from_environment()?.then(self);
        overrides.resolve_paths(&env::current_dir().context("cannot find the current folder")?);
        Ok(overrides)
    }

    fn from_environment() -> Result<Self> {
        let mut overrides = Self::default();
        for name in Self::names() {
            let variable = format!("REL4_{}", name.to_uppercase().replace('-', "_"));
            if let Some(value) = env::var_os(&variable).filter(|value| !value.is_empty()) {
                let text = value.to_string_lossy();
                (overrides.push(name, &text))
                    .with_context(|| format!("invalid value `{text}` for {variable}"))?;
            }
        }
        (overrides.check_one_source()).context("invalid REL4_* variables")?;
        Ok(overrides)
    }

    /// These, followed by `stronger`.
    #[must_use]
    pub fn then(&self, stronger: &Self) -> Self {
        Self([&self.0[..], &stronger.0].concat())
    }

    /// Whether the named setting is among them.
    pub(crate) fn sets(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key.name == name)
    }

    /// The default settings with these applied.
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        for (key, items) in &self.0 {
            key.set(&mut settings, items).expect("`add` has checked it");
        }
        settings
    }

    /// The flags that have the same effect.
    pub fn flags(&self) -> String {
        let mut words = Vec::new();
        for key in KEYS {
            let Some((_, items)) = self.0.iter().rfind(|(given, _)| given.name == key.name) else {
                continue;
            };
            let flag = format!("--{}", key.flag());
            match key.kind {
                Kind::Switch(field) if *field(&mut self.settings()) == key.is_on_by_default() => {}
                Kind::Switch(_) => words.push(flag),
                _ if key.name == DISK && self.settings().scratch_disk => {}
                _ => words.extend(items.iter().flat_map(|own| [flag.clone(), shell_word(own)])),
            }
        }
        words.join(" ")
    }
}

impl clap::Args for Overrides {
    fn augment_args(command: Command) -> Command {
        command.args(KEYS.iter().map(Key::argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut overrides = Self::default();
        for key in KEYS {
            let Some(items) = matches.get_many::<String>(key.name) else {
                continue;
            };
            // Each item has been checked alone, but they may contradict each other.
            overrides
                .add(key, items.cloned().collect())
                .map_err(|error| {
                    let message = format!("invalid values for '--{}': {error}", key.flag());
                    clap::Error::raw(ErrorKind::ValueValidation, message)
                })?;
        }
        Ok(overrides)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = self.then(&Self::from_arg_matches(matches)?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_override_wins() {
        let mut overrides = Overrides::default();
        for (name, text) in [("cores", "2"), ("tick", "0"), ("gdb", "0"), ("cores", "4")] {
            overrides.push(name, text).unwrap();
        }
        assert_eq!(overrides.settings().cores, 4);
        assert_eq!(overrides.flags(), "--cores 4 --no-tick");
    }

    #[test]
    fn a_later_list_replaces_the_earlier() {
        let mut overrides = Overrides::default();
        overrides.push("qemu-arg", "-s").unwrap();
        overrides.push("qemu-arg", "-D 'my log'").unwrap();
        assert_eq!(overrides.settings().qemu_arguments, ["-D", "my log"]);
        assert_eq!(overrides.flags(), "--qemu-arg -D --qemu-arg 'my log'");
    }
}

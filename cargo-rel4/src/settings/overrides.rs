//! Settings as flags, variables and manifests give them: a few at a time, in layers.

use std::env;

use anyhow::{Context, Result, bail};
use clap::{ArgMatches, Command};

use super::Settings;
use super::keys::{KEYS, Key, Kind};
use crate::suggestion;

/// Checked values for some of the settings, from one source or more. Later ones win.
#[derive(Clone, Default)]
pub struct Overrides(Vec<(&'static Key, String)>);

impl Overrides {
    /// The name of every setting.
    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        KEYS.iter().map(|key| key.name)
    }

    /// Adds a setting by its metadata key.
    pub fn push(&mut self, name: &str, text: &str) -> Result<()> {
        let Some(key) = KEYS.iter().find(|key| key.name == name) else {
            bail!(
                "unknown setting `{name}`: {}",
                suggestion(name, Self::names())
            );
        };
        key.set(&mut Settings::default(), text)?;
        self.0.push((key, text.into()));
        Ok(())
    }

    /// Those that the `REL4_*` variables give.
    pub(crate) fn from_environment() -> Result<Self> {
        let mut overrides = Self::default();
        for name in Self::names() {
            let variable = format!("REL4_{}", name.to_uppercase().replace('-', "_"));
            if let Some(value) = env::var_os(&variable).filter(|value| !value.is_empty()) {
                let text = value.to_string_lossy();
                (overrides.push(name, &text))
                    .with_context(|| format!("invalid value `{text}` for {variable}"))?;
            }
        }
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
        for (key, text) in &self.0 {
            key.set(&mut settings, text).expect("`push` has checked it");
        }
        settings
    }

    /// The flags that have the same effect.
    pub(crate) fn flags(&self) -> String {
        let flags = KEYS.iter().filter_map(|key| {
            let (_, text) = self.0.iter().rfind(|(given, _)| given.name == key.name)?;
            match key.kind {
                Kind::Value(..) => Some(format!("--{} {text}", key.flag())),
                Kind::Switch(field) => (*field(&mut self.settings()) != key.is_on_by_default())
                    .then(|| format!("--{}", key.flag())),
            }
        });
        Vec::from_iter(flags).join(" ")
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
        let given = |key: &'static Key| Some((key, matches.get_one::<String>(key.name)?.clone()));
        Ok(Self(KEYS.iter().filter_map(given).collect()))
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
}

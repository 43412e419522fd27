//! What Redis's own tools ask about a server when they connect.

use crate::commands::{Arguments, COMMANDS, Command};
use crate::glob::Pattern;
use crate::resp::{self, Reply};
use crate::{Error, Result};
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use alloc::{format, vec};

/// In Redis's terms: no snapshot files, and a log that is flushed before each reply.
const SETTINGS: [(&str, &str); 5] = [
    ("appendfsync", "always"),
    ("appendonly", "yes"),
    ("databases", "1"),
    ("maxmemory-policy", "noeviction"),
    ("save", ""),
];

pub fn config(arguments: Arguments) -> Result<Reply> {
    match arguments {
        [get] if resp::is(get, "get") => Err(Error::Arity("config|get")),
        [get, patterns @ ..] if resp::is(get, "get") => {
            let mut wanted = BTreeSet::new();
            for text in patterns {
                let pattern = Pattern::new(text)?;
                let matches = |name: &str| resp::is(text, name) || pattern.matches(name.as_bytes());
                wanted.extend(SETTINGS.into_iter().filter(|(name, _)| matches(name)));
            }
            Reply::array(wanted.into_iter().flat_map(<[_; 2]>::from).map(Reply::text))
        }
        _ => Err(unknown(arguments[0], "CONFIG GET")),
    }
}

pub fn command(arguments: Arguments) -> Result<Reply> {
    match arguments {
        [] => Reply::array(COMMANDS.iter().map(describe)),
        [what] if resp::is(what, "count") => Ok(COMMANDS.len().into()),
        [what] if resp::is(what, "list") => {
            Reply::array(COMMANDS.iter().map(|command| Reply::text(command.name)))
        }
        [what, names @ ..] if resp::is(what, "docs") => {
            let is_wanted = |command: &&Command| {
                names.is_empty() || names.iter().any(|name| resp::is(name, command.name))
            };
            Reply::array(COMMANDS.iter().filter(is_wanted).flat_map(document))
        }
        [other, ..] => Err(unknown(other, "COMMAND COUNT, DOCS or LIST")),
    }
}

/// Its name and arity. The flags and the places of its keys, which only a cluster needs, are left empty.
fn describe(command: &Command) -> Reply {
    let arity = match command.arity {
        (least, most) if least == most => least as i64 + 1,
        (least, _) => -(least as i64 + 1),
    };
    let mut items = vec![
        Reply::text(command.name),
        Reply::Integer(arity),
        Reply::EMPTY,
    ];
    items.resize(6, Reply::Integer(0));
    Reply::Array(items)
}

fn document(command: &Command) -> [Reply; 2] {
    let fields = [
        "summary",
        command.summary,
        "since",
        "0.1.0",
        "group",
        "generic",
    ];
    let fields = Vec::from(fields.map(Reply::text));
    [Reply::text(command.name), Reply::Array(fields)]
}

fn unknown(subcommand: &[u8], known: &str) -> Error {
    let subcommand = resp::excerpt(subcommand);
    Error::Other(format!("unknown subcommand '{subcommand}'. Try {known}."))
}

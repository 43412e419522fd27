//! The commands: their table, and what those do that the store runs.

mod arguments;
mod hashes;
mod keys;
mod lists;
mod scan;
mod sets;
mod sorted_sets;
mod streams;
mod strings;
mod table;
#[cfg(test)]
mod tests;

pub use table::COMMANDS;

use crate::resp::{self, Reply, request};
use crate::transaction::Transaction;
use crate::{Error, Result};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

/// A batch stops once its replies have this many elements, which bounds their memory.
const BATCH_ELEMENTS: usize = 4096;

/// A command's arguments, without its name.
pub type Arguments<'a> = &'a [&'a [u8]];

/// A row of the table.
pub struct Command {
    /// In lower case.
    pub name: &'static str,
    /// The least and the most arguments.
    pub arity: (usize, usize),
    /// Who runs it.
    pub handler: Handler,
    /// For `help` in `redis-cli`.
    pub summary: &'static str,
}

/// Who runs a command.
#[derive(Clone, Copy)]
pub enum Handler {
    /// The store, with this function.
    Store(fn(&mut Transaction, Arguments) -> Result<Reply>),
    /// The front end, since it needs no data.
    Front(Local),
}

/// The commands that the front end runs.
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the table has their summaries")]
pub enum Local {
    Command,
    Config,
    Debug,
    Echo,
    Ping,
    Publish,
    Quit,
    Select,
    Shutdown,
    Subscribe,
    Unsubscribe,
}

/// The command that a request names, if the request has the right number of arguments for it.
pub fn find<'a>(request: Arguments<'a>) -> Result<(&'static Command, Arguments<'a>)> {
    let (name, arguments) = request.split_first().ok_or(Error::Syntax)?;
    let lower_case = || name.iter().map(u8::to_ascii_lowercase);
    let found = COMMANDS.binary_search_by(|command| command.name.bytes().cmp(lower_case()));
    let command = &COMMANDS[found.map_err(|_| unknown(name, arguments))?];
    let (least, most) = command.arity;
    match (least..=most).contains(&arguments.len()) {
        true => Ok((command, arguments)),
        false => Err(Error::Arity(command.name)),
    }
}

fn unknown(name: &[u8], arguments: Arguments) -> Error {
    let mut start = String::new();
    for argument in arguments {
        if start.len() < 128 {
            start += &format!("'{}' ", resp::excerpt(argument));
        }
    }
    let name = resp::excerpt(name);
    Error::Other(format!(
        "unknown command '{name}', with args beginning with: {start}"
    ))
}

/// Runs the first requests of a batch, at least one, and takes them off it. Each gets one reply.
pub fn run(transaction: &mut Transaction, batch: &mut &[u8]) -> Vec<Reply> {
    let (mut replies, mut elements) = (Vec::new(), 0);
    while !batch.is_empty() && elements < BATCH_ELEMENTS {
        let reply = transaction.atomically(|transaction| match find(&request::take(batch)?)? {
            (command, arguments) if let Handler::Store(run) = command.handler => {
                run(transaction, arguments)
            }
            _ => Err(Error::other("this command is the front end's")),
        });
        elements += reply.as_ref().map_or(0, Reply::elements);
        replies.push(reply.unwrap_or_else(Reply::from));
    }
    replies
}

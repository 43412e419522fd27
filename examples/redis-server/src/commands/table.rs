//! Every command.

use super::Handler::{self, Front, Store};
use super::{Command, Local, hashes, keys, lists, scan, sets, sorted_sets, streams, strings};

const ANY: usize = usize::MAX;

const fn row(
    name: &'static str,
    arity: (usize, usize),
    handler: Handler,
    summary: &'static str,
) -> Command {
    Command {
        name,
        arity,
        handler,
        summary,
    }
}

/// In the order of their names.
#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    row("command",     (0, ANY), Front(Local::Command),       "Lists the commands, with COUNT, DOCS or LIST"),
    row("config",      (1, ANY), Front(Local::Config),        "Reads settings, with GET"),
    row("dbsize",      (0, 0),   Store(keys::dbsize),         "Counts the keys"),
    row("debug",       (1, ANY), Front(Local::Debug),         "Ends a process with KILL, or names this connection's CORE"),
    row("decr",        (1, 1),   Store(strings::decr),        "Subtracts 1 from a number"),
    row("decrby",      (2, 2),   Store(strings::decrby),      "Subtracts from a number"),
    row("del",         (1, ANY), Store(keys::del),            "Removes keys"),
    row("echo",        (1, 1),   Front(Local::Echo),          "Returns its argument"),
    row("exists",      (1, ANY), Store(keys::exists),         "Counts those of the keys that exist"),
    row("expire",      (2, ANY), Store(keys::expire),         "Has a key removed after some seconds"),
    row("flushall",    (0, ANY), Store(keys::flushall),       "Removes all keys"),
    row("flushdb",     (0, ANY), Store(keys::flushall),       "Removes all keys"),
    row("get",         (1, 1),   Store(strings::get),         "Reads a string"),
    row("hdel",        (2, ANY), Store(hashes::hdel),         "Removes fields of a hash"),
    row("hget",        (2, 2),   Store(hashes::hget),         "Reads a field of a hash"),
    row("hgetall",     (1, 1),   Store(hashes::hgetall),      "Reads a whole hash"),
    row("hlen",        (1, 1),   Store(hashes::hlen),         "Counts the fields of a hash"),
    row("hset",        (3, ANY), Store(hashes::hset),         "Writes fields of a hash"),
    row("incr",        (1, 1),   Store(strings::incr),        "Adds 1 to a number"),
    row("incrby",      (2, 2),   Store(strings::incrby),      "Adds to a number"),
    row("info",        (0, ANY), Store(keys::info),           "Describes the memory and the log"),
    row("keys",        (1, 1),   Store(keys::keys),           "Lists the keys that match a pattern"),
    row("llen",        (1, 1),   Store(lists::llen),          "Counts the elements of a list"),
    row("lpop",        (1, 2),   Store(lists::lpop),          "Takes elements from the start of a list"),
    row("lpush",       (2, ANY), Store(lists::lpush),         "Adds elements at the start of a list"),
    row("lrange",      (3, 3),   Store(lists::lrange),        "Reads a part of a list"),
    row("mget",        (1, ANY), Store(strings::mget),        "Reads several strings"),
    row("mset",        (2, ANY), Store(strings::mset),        "Writes several strings, all or none"),
    row("persist",     (1, 1),   Store(keys::persist),        "Cancels a key's expiry"),
    row("pexpire",     (2, ANY), Store(keys::pexpire),        "Has a key removed after some milliseconds"),
    row("ping",        (0, 1),   Front(Local::Ping),          "Checks the connection"),
    row("psetex",      (3, 3),   Store(strings::psetex),      "Writes a string that lasts some milliseconds"),
    row("pttl",        (1, 1),   Store(keys::pttl),           "Says how many milliseconds a key has left"),
    row("publish",     (2, 2),   Front(Local::Publish),       "Sends a message to a channel's subscribers"),
    row("quit",        (0, ANY), Front(Local::Quit),          "Closes the connection"),
    row("rpop",        (1, 2),   Store(lists::rpop),          "Takes elements from the end of a list"),
    row("rpush",       (2, ANY), Store(lists::rpush),         "Adds elements at the end of a list"),
    row("sadd",        (2, ANY), Store(sets::sadd),           "Adds members to a set"),
    row("scan",        (1, ANY), Store(scan::scan),           "Lists some of the keys, and says where to go on"),
    row("scard",       (1, 1),   Store(sets::scard),          "Counts the members of a set"),
    row("select",      (1, 1),   Front(Local::Select),        "Chooses database 0, the only one"),
    row("set",         (2, ANY), Store(strings::set),         "Writes a string, perhaps with an expiry"),
    row("setex",       (3, 3),   Store(strings::setex),       "Writes a string that lasts some seconds"),
    row("setnx",       (2, 2),   Store(strings::setnx),       "Writes a string unless the key exists"),
    row("shutdown",    (0, ANY), Front(Local::Shutdown),      "Ends the machine, and leaves its disk clean"),
    row("sismember",   (2, 2),   Store(sets::sismember),      "Says whether a set has a member"),
    row("smembers",    (1, 1),   Store(sets::smembers),       "Reads a whole set"),
    row("spop",        (1, ANY), Store(sets::spop),           "Takes random members from a set"),
    row("srem",        (2, ANY), Store(sets::srem),           "Removes members of a set"),
    row("strlen",      (1, 1),   Store(strings::strlen),      "Counts the bytes of a string"),
    row("subscribe",   (1, ANY), Front(Local::Subscribe),     "Starts to receive the messages of channels"),
    row("ttl",         (1, 1),   Store(keys::ttl),            "Says how many seconds a key has left"),
    row("type",        (1, 1),   Store(keys::type_of),        "Names the type of a key's value"),
    row("unsubscribe", (0, ANY), Front(Local::Unsubscribe),   "Stops receiving the messages of channels"),
    row("xadd",        (4, ANY), Store(streams::xadd),        "Adds an entry at the end of a stream"),
    row("xlen",        (1, 1),   Store(streams::xlen),        "Counts the entries of a stream"),
    row("xrange",      (3, ANY), Store(streams::xrange),      "Reads the entries of a stream between two IDs"),
    row("zadd",        (3, ANY), Store(sorted_sets::zadd),    "Gives scores to members of a sorted set"),
    row("zcard",       (1, 1),   Store(sorted_sets::zcard),   "Counts the members of a sorted set"),
    row("zpopmin",     (1, ANY), Store(sorted_sets::zpopmin), "Takes the members with the lowest scores"),
    row("zrange",      (3, ANY), Store(sorted_sets::zrange),  "Reads a part of a sorted set, by rank"),
    row("zrem",        (2, ANY), Store(sorted_sets::zrem),    "Removes members of a sorted set"),
    row("zscore",      (2, 2),   Store(sorted_sets::zscore),  "Reads a member's score"),
];

//! Real clients on the host, against servers on the real kernel. Every byte is compared.

mod client;
mod datagrams;
mod echo;
mod http;
mod https;
mod outgoing;
mod trouble;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use cargo_rel4::{Settings, System};
use rel4_network_tests::{Guest, build};

/// Boots a program of this workspace, which is built once.
fn boot(program: &'static str, settings: &[(&str, &str)], arguments: &[&str]) -> Guest<'static> {
    static SYSTEMS: Mutex<BTreeMap<&str, &System>> = Mutex::new(BTreeMap::new());
    let build = || &*Box::leak(Box::new(build(program, &Settings::default()).unwrap()));
    let mut systems = SYSTEMS.lock().unwrap_or_else(PoisonError::into_inner);
    let system = *systems.entry(program).or_insert_with(build);
    drop(systems);
    Guest::start(system, settings, arguments).unwrap()
}

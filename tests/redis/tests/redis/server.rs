//! The server on QEMU.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::Result;
use cargo_rel4::{Ending, Settings, System};
use rel4_network_tests::{Guest, PATIENCE, build};

use crate::client::Client;

static SYSTEM: LazyLock<System> =
    LazyLock::new(|| build("redis-server", &Settings::default()).unwrap());

pub struct Server(pub Guest<'static>);

impl Server {
    /// The error has the console's text.
    pub fn try_start(settings: &[(&str, &str)], arguments: &[&str]) -> Result<Self> {
        // As in the example's manifest, which `Guest` does not read.
        let settings = [&[("memory", "2G")], settings].concat();
        Guest::start(&SYSTEM, &settings, arguments).map(Self)
    }

    pub fn start(settings: &[(&str, &str)]) -> Self {
        Self::try_start(settings, &[]).unwrap()
    }

    pub fn client(&self) -> Client {
        Client::new(self.0.address.connect().unwrap())
    }

    /// `redis-cli` or `redis-benchmark`, for this server.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new("timeout");
        command.args([&PATIENCE.as_secs().to_string(), name]);
        command.args(["-p", &self.0.address.0.port().to_string()]);
        command
    }

    /// Waits until the console has shown `text` so many times.
    pub fn until_printed(&mut self, text: &str, times: usize) {
        let start = Instant::now();
        while self.0.console.matches(text).count() < times {
            self.0.check().unwrap();
            assert!(start.elapsed() < PATIENCE, "no `{text}`");
        }
    }

    /// Also checks that no process has had to be restarted.
    pub fn shut_down(mut self) {
        let mut client = self.client();
        client.send("shutdown\r\n").unwrap();
        assert_eq!(self.0.wait().unwrap(), Ending::Exited(0));
        assert_eq!(client.until_closed(), 0);
        assert!(!self.0.console.contains("restarting"));
    }
}

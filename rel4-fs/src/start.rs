//! Starting a process or a thread that serves a name.

use crate::{Error, Result};
use alloc::string::String;
use core::convert::Infallible;
use core::pin::pin;
use futures_util::future::{Either, select};
use rel4::ipc::Server;
use rel4::process::{self, Child, ExitStatus};
use rel4::thread;

/// The name of a server, and where it runs.
#[derive(Clone)]
pub struct Launch {
    program: String,
    pub name: String,
    pub core: usize,
    pub priority: Option<u8>,
}

impl Launch {
    pub fn new(program: &str, name: &str) -> Self {
        Self {
            program: program.into(),
            name: name.into(),
            core: 0,
            priority: None,
        }
    }

    /// The new server would fail too, but the wait for it would then reach the other one.
    fn check_name_is_free(&self) -> Result<()> {
        Ok(Server::listen(&self.name).map(drop)?)
    }

    /// Starts the process, and waits until `connecting` has reached it. If it ends first, `explain` gives
    /// the error.
    pub async fn process<Client>(
        &self,
        configure: impl FnOnce(process::Builder) -> process::Builder,
        connecting: impl Future<Output = rel4::Result<Client>>,
        explain: impl FnOnce(ExitStatus) -> Error,
    ) -> Result<Child> {
        self.check_name_is_free()?;
        let process = process::Builder::new(&self.program).core(self.core);
        let process = self
            .priority
            .into_iter()
            .fold(process, process::Builder::priority);
        let mut child = configure(process.serves(&self.name)).start().await?;
        match select(pin!(child.wait()), pin!(connecting)).await {
            Either::Left((status, _)) => return Err(explain(status)),
            Either::Right((connected, _)) => drop(connected?),
        }
        Ok(child)
    }

    /// Runs `serve` on a detached thread, and waits until `connecting` has reached it.
    pub async fn thread<Client, F: Future<Output = Result<Infallible>> + 'static>(
        &self,
        serve: impl FnOnce(String) -> F + Send + 'static,
        connecting: impl Future<Output = rel4::Result<Client>>,
    ) -> Result<()> {
        self.check_name_is_free()?;
        let name = self.name.clone();
        let thread = thread::Builder::new().name(&name).core(self.core);
        let thread = self
            .priority
            .into_iter()
            .fold(thread, thread::Builder::priority);
        let main = async move || {
            let Err(error) = serve(name.clone()).await;
            log::error!("the server of `{name}` ends: {error}");
            error
        };
        match select(thread.spawn(main).await?, pin!(connecting)).await {
            Either::Left((ended, _)) => Err(ended),
            Either::Right((connected, _)) => Ok(connected.map(drop)?),
        }
    }
}

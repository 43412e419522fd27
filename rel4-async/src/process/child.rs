//! A child, from its loading to its end.

use super::nested::{self, Reservation};
use super::{Builder, ExitStatus, Faults, overrun};
use crate::Result;
use crate::base::task::{budget_failure, consume_budget};
use crate::base::{context, facts};
use crate::broker::{self, Arrival, Permissions, Running};
use crate::cap::Notification;
use crate::ipc::Mailbox;
use crate::loader::{self, Loaded};
use crate::memory::{AddressSpace, RootTable};
use crate::protocol::{self, ChildRequest, Request};
use crate::sync::oneshot;

/// A process that has not run.
struct Parts {
    id: u64,
    loaded: Loaded,
    /// `None` in the root.
    reservation: Option<Reservation>,
}

impl Parts {
    async fn load(builder: &mut Builder) -> Result<Self> {
        budget_failure(Self::try_load(builder).await).await
    }

    async fn try_load(builder: &mut Builder) -> Result<Self> {
        builder.check_memory_grants()?;
        let (id, root_table, reservation) = if facts::is_root() {
            let root_table = RootTable::Own(loader::new_vspace().await?);
            (broker::new_process(), root_table, None)
        } else {
            let (reservation, root_table) = Reservation::new(builder).await?;
            (reservation.id(), root_table, Some(reservation))
        };
        let loaded = Loaded::new(&mut builder.plan, id, root_table).await?;
        if reservation.is_none() {
            broker::give_caps(loaded.cspace(), id).await?;
        }
        Ok(Self {
            id,
            loaded,
            reservation,
        })
    }

    fn start(
        self,
        builder: &Builder,
    ) -> Result<(u64, AddressSpace, oneshot::Receiver<ExitStatus>)> {
        let (id, space) = (self.id, self.loaded.address_space());
        let (exit, receiver) = oneshot::labelled(&"a child process to end");
        let running = Running {
            loaded: self.loaded,
            reset: builder.reset_hook(),
            exit,
        };
        match self.reservation {
            Some(reservation) => reservation.start(running)?,
            None => broker::submit(Arrival {
                id,
                running,
                permissions: Permissions::from_root(&builder.permissions, builder.children),
            })
            .inspect_err(|_| nested::warn_of_descendants(builder))?,
        }
        Ok((id, space, receiver))
    }
}

/// A child process that is [loaded](Builder::load) and has not run. Dropping this frees it.
#[must_use = "the process runs only after `start`"]
pub struct Prepared {
    builder: Builder,
    parts: Parts,
}

impl Prepared {
    pub(super) async fn new(mut builder: Builder) -> Result<Self> {
        let parts = Parts::load(&mut builder).await?;
        Ok(Self { builder, parts })
    }

    /// Its memory.
    pub fn address_space(&self) -> AddressSpace {
        self.parts.loaded.address_space()
    }

    /// Takes its faults, which would otherwise end it. A process has one such stream.
    ///
    /// # Dropping the future
    /// Its faults end it, and this can be called again.
    pub async fn faults(&mut self) -> Result<Faults> {
        budget_failure(Faults::new(&mut self.parts.loaded).await).await
    }

    /// Starts it.
    pub fn start(self) -> Result<Child> {
        let overrun = self.parts.loaded.overrun();
        let (id, space, exit) = self.parts.start(&self.builder)?;
        Ok(Child {
            builder: self.builder,
            id,
            space,
            exit,
            overrun,
            status: None,
        })
    }
}

/// A child process. Dropping this kills it and its descendants.
#[must_use = "dropping a child kills it; call `detach` to let it run on"]
pub struct Child {
    builder: Builder,
    id: u64,
    space: AddressSpace,
    exit: oneshot::Receiver<ExitStatus>,
    overrun: Option<Notification>,
    status: Option<ExitStatus>,
}

impl Child {
    /// What servers see as its [`Caller::process`](crate::ipc::Caller::process). A restart changes it.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Its memory. After a restart, call this again.
    pub fn address_space(&self) -> AddressSpace {
        self.space.clone()
    }

    /// Waits until it and its descendants have ended, their channels are closed, and all their memory
    /// has come back.
    pub async fn wait(&mut self) -> ExitStatus {
        if let Some(status) = self.status {
            consume_budget().await;
            return status;
        }
        *self
            .status
            .insert((&mut self.exit).await.unwrap_or(ExitStatus::Killed))
    }

    /// Waits until it has used up its [budget](Builder::budget). It goes on in its next period, whether
    /// or not anyone waits. Overruns that came since the last wait end the next one at once, and count
    /// as one.
    ///
    /// The future does not borrow the child, so it can be awaited beside [`wait`](Self::wait). After a
    /// restart, call this again. Of two waits at once, one gets each overrun.
    ///
    /// # Errors
    /// `Disconnected` once the child has ended, and `InvalidInput` if it has no budget of its own.
    ///
    /// # Dropping the future
    /// No overrun is lost: the next wait gets it.
    pub fn overrun(&self) -> impl Future<Output = Result<()>> + use<> {
        overrun::wait(self.overrun)
    }

    /// Kills it, unless it has ended, and returns how it did.
    pub async fn kill(&mut self) -> ExitStatus {
        match Mailbox::current().filter(|_| self.status.is_none() && !context().blocking.get()) {
            Some(mailbox) => mailbox.post::<()>(
                &Request::Child(ChildRequest::Kill { process: self.id }),
                drop,
            ),
            None => self.send_kill(),
        }
        self.wait().await
    }

    /// Kills it, unless it has ended, and starts it again with the same settings. What was done
    /// through [`Prepared`] is not repeated.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill().await;
        let parts = Parts::load(&mut self.builder).await?;
        let overrun = parts.loaded.overrun();
        (self.id, self.space, self.exit) = parts.start(&self.builder)?;
        (self.overrun, self.status) = (overrun, None);
        Ok(())
    }

    /// Lets it run on with no one to wait for it.
    pub fn detach(mut self) {
        self.status = Some(ExitStatus::Killed);
    }

    fn send_kill(&self) {
        if self.status.is_none() {
            _ = protocol::call::<()>(&Request::Child(ChildRequest::Kill { process: self.id }));
            nested::collect_ended();
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.send_kill();
    }
}

//! Starting the C peer.

use alloc::vec::Vec;
use rel4::cap::{Endpoint, Rights};
use rel4::process::{Builder, Child, ExitStatus};
use rel4::sel4::{Message, Server};
use rel4::{Env, Result};

/// The peer in this role, on another core if there is one. `configure` adds grants and permissions.
pub async fn start(role: &str, configure: impl FnOnce(Builder) -> Builder) -> Result<Child> {
    let env = Env::get();
    let control = env.allocate::<Endpoint>().await?;
    let peer = env.spawn_process("c-peer").core(1 % env.cores());
    let child = (configure(peer.grant("control", *control, Rights::all())).start()).await?;
    let name = Vec::from_iter(role.bytes().chain([0]).map(usize::from));
    let mut server = Server::new(*control).await?;
    (server.recv(&mut Message::new()).await?).reply(&Message::from_words(&name)?);
    Ok(child)
}

pub async fn succeeds(mut child: Child) -> Result<()> {
    assert_eq!(child.wait().await, ExitStatus::Exited(0));
    Ok(())
}

pub async fn run(role: &str, configure: impl FnOnce(Builder) -> Builder) -> Result<()> {
    succeeds(start(role, configure).await?).await
}

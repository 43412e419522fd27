//! The calls with which the front end passes `DEBUG KILL` and `SHUTDOWN` on to the supervisor.

use alloc::string::String;
use redis_server::services::{SUPERVISOR, Supervisor, SupervisorServer};
use rel4::sync::{mpsc, oneshot};

pub enum Request {
    Kill {
        name: String,
        done: oneshot::Sender<bool>,
    },
    ShutDown,
}

pub fn listen() -> mpsc::Receiver<Request> {
    let (sender, receiver) = mpsc::channel(1);
    rel4::spawn(SupervisorServer::serve(SUPERVISOR, Service(sender)));
    receiver
}

struct Service(mpsc::Sender<Request>);

impl Supervisor for Service {
    async fn kill(&self, name: &str) -> bool {
        let (name, (done, result)) = (name.into(), oneshot::channel());
        _ = self.0.send(Request::Kill { name, done }).await;
        match result.await {
            Ok(is_known) => is_known,
            // The machine is ending.
            Err(_) => core::future::pending().await,
        }
    }

    async fn shut_down(&self) {
        _ = self.0.send(Request::ShutDown).await;
        core::future::pending().await
    }
}

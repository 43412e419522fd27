//! The stack: a process or a thread that owns the virtio-net device, runs smoltcp, and serves applications.
//!
//! The root starts it with a [`Builder`]. Its program is a `main` that calls [`run`], such as this
//! package's `net-stack`.

mod addresses;
mod alarm;
mod allowance;
mod builder;
mod checksum;
mod control;
mod cookies;
mod datagrams;
mod dhcp;
mod endpoint;
mod engine;
mod ethernet;
mod link;
mod liveness;
mod neighbours;
mod nic;
mod overflow;
mod packet;
mod quota;
mod random;
mod slaac;
mod stream;
mod table;
mod tasks;
mod wire;

pub use builder::Builder;

use crate::Result;
use builder::{DEVICE, Settings};
use engine::Engine;
use rel4::Env;
use rel4::device::virtio;
use rel4::task::consume_budget;
use rel4::time::{Duration, Instant, sleep};

/// Until DHCP has given an address, the device is polled this often.
const LEASE_POLL: Duration = Duration::from_millis(10);

/// Runs the stack, in a process that a [`Builder`] has started. It returns only with an error.
pub async fn run(env: Env) -> Result<()> {
    // It may fail at once.
    consume_budget().await;
    let settings = Settings::from_arguments(env.args())?;
    let device = env.granted_virtio(DEVICE).await?;
    // In a closure, so that unoptimised code has no room for that future in this frame too.
    let start = || alloc::boxed::Box::pin(serve(device, settings));
    start().await
}

async fn serve(device: virtio::Device, settings: Settings) -> Result<()> {
    let irq = device.irq_handler();
    let nic = nic::Nic::new(device).await?;
    let mut engine = Engine::new(nic, &settings);
    while engine.status().address.is_none() {
        engine.poll();
        sleep(LEASE_POLL).await;
    }
    match settings.blocking {
        true => endpoint::serve(engine, irq).await,
        false => tasks::serve(engine, irq).await,
    }
}

/// A socket's number in the stack, below [`quota::CAPACITY`].
type Key = usize;

/// The present, as smoltcp counts it.
fn now() -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros(Instant::now().since_boot().as_micros() as i64)
}

const NEVER: smoltcp::time::Instant = smoltcp::time::Instant::from_micros_const(i64::MAX);

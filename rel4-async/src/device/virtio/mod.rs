//! Virtio 1.0 devices on the MMIO transport, with no `unsafe` in the driver.
//!
//! The root [finds](find) a [`Device`], and drives it or [grants](crate::process::Builder::grant_virtio)
//! it to a child. The driver opens a [`Transport`], makes its [`Queue`]s and awaits the [`Interrupt`].
//!
//! ```no_run
//! use rel4::device::DmaBuffer;
//! use rel4::device::virtio::{self, Interrupt, Queue, Transport};
//!
//! # async fn example() -> rel4::Result<()> {
//! let device = virtio::find(virtio::ENTROPY).await?;
//! let mut transport = Transport::new(&device)?;
//! transport.negotiate(0)?;
//! let mut queue = Queue::<4>::new(&mut transport, 0)?;
//! let mut interrupt = Interrupt::new(&device).await?;
//! transport.start();
//!
//! queue.push(DmaBuffer::new(16).await?, 0, 16);
//! let used = queue.next(&mut interrupt).await?;
//! rel4::println!("{:02x?}", &used.buffer[..used.written]);
//! # Ok(())
//! # }
//! ```
//!
//! [`Transport`] and [`Hal`] also fit the drivers of the crate `virtio-drivers` 0.13.

mod device;
mod hal;
mod interrupt;
mod queue;
mod transport;

pub use device::{Device, find, find_all};
pub use hal::Hal;
pub use interrupt::Interrupt;
pub use queue::{Queue, Used};
pub use rel4_sys::hardware::virtio::{BLOCK, CONSOLE, ENTROPY, NETWORK};
pub use transport::Transport;

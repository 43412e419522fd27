//! `examples/redis-server` on the real kernel. These tests need Debian's `redis-tools` and `e2fsprogs`.

mod client;
mod disk;
mod durability;
mod limits;
mod protocol;
mod server;
mod supervision;
mod workload;

//! The root task behind `cargo rel4 linux`. It starts the services and the server, runs one program on
//! the tool's streams, and ends with its status.
#![no_std]
#![no_main]

extern crate alloc;

mod services;

use alloc::boxed::Box;
use rel4_linux::{Builder, Error, Stdio};
use services::Services;

// As a shell has them.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const KILLED: u8 = 128;
/// As the tool has it.
const FAILED: u8 = 2;

/// What the services' heaps still grow by, when they share the process.
const SERVICE_MEMORY: usize = 24 << 20;

type Failure = Box<dyn core::error::Error>;

async fn run(arguments: &[&str]) -> Result<u8, Failure> {
    let split = arguments.iter().position(|&word| word == "--");
    let (options, [_, program, arguments @ ..]) =
        arguments.split_at(split.unwrap_or(arguments.len()))
    else {
        return Err("this program is for `cargo rel4 linux ROOT -- PROGRAM`".into());
    };
    let has = |option| options.contains(&option);
    let values = |name| {
        options
            .iter()
            .filter_map(move |option| option.strip_prefix(name))
    };

    let mut services = Services::new(!has("--services=separate"));
    let mut builder = Builder::new().strace(has("--strace")).network(true);
    builder = builder.root(services.start_disk("rel4-root").await?);
    if has("--data-disk") {
        builder = builder.mount("mnt", services.start_disk("rel4-disk").await?);
    }
    services.start_network().await?;
    let linux = builder
        .reserve(if services.are_inside {
            SERVICE_MEMORY
        } else {
            4 << 20
        })
        .start()
        .await?;

    let mut command = linux.command(program).args(arguments);
    for (name, value) in values("--env=").filter_map(|variable| variable.split_once('=')) {
        command = command.env(name, value);
    }
    command = values("--workdir=").fold(command, |command, path| command.current_dir(path));
    let console = Stdio::console();
    let status = async {
        command
            .stdin(console)
            .stdout(console)
            .stderr(console)
            .spawn()
            .await?
            .wait()
            .await
    }
    .await;
    linux.shut_down().await?;
    let status = status?;
    Ok(status
        .code()
        .unwrap_or(KILLED + status.signal().unwrap_or(0)))
}

#[rel4::main]
async fn main(env: rel4::Env) -> u8 {
    run(env.args()).await.unwrap_or_else(|failure| {
        rel4::println!("error: {failure}");
        match failure.downcast_ref() {
            Some(Error::NotFound(_)) => NOT_FOUND,
            Some(Error::NotExecutable(_)) => NOT_EXECUTABLE,
            _ => FAILED,
        }
    })
}

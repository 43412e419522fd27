//! Reads the console's input as its argument says, and prints what it got.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::string::String;
use alloc::vec;
use embedded_io_async::BufRead;
use futures_util::FutureExt;
use rel4::time::{Duration, sleep, timeout};
use rel4::{Env, println};
use rel4_console::{Error, Input, Result, SERVICE};

#[rel4::main]
async fn main(env: Env) -> rel4::Result<()> {
    let mut input = match env.args() {
        ["child", _] => Input::connect().await?,
        _ => Input::open().await?,
    };
    match env.args() {
        ["nothing"] => sleep(Duration::from_millis(200)).await,
        ["bytes"] => digest(&mut input).await?,
        ["lines"] | ["child", "lines"] => lines(&mut input).await?,
        ["child", "line"] => _ = line(&mut input).await?,
        ["family"] => family(env, &mut input).await?,
        ["ticks"] => {
            rel4::spawn(async {
                for tick in 1.. {
                    sleep(Duration::from_millis(100)).await;
                    println!("tick {tick}");
                }
            });
            lines(&mut input).await?;
        }
        other => panic!("unknown arguments {other:?}"),
    }
    Ok(())
}

/// Prints a line, and returns whether there may be more.
async fn line(input: &mut Input) -> Result<bool> {
    let mut line = String::new();
    let outcome = loop {
        // A read that is dropped must lose nothing, also in the middle of a line.
        if let Ok(outcome) = timeout(Duration::from_millis(3), input.read_line(&mut line)).await {
            break outcome;
        }
    };
    let has_ended = outcome == Ok(0);
    match outcome {
        Ok(0) => println!("end"),
        Ok(length @ 100..) => println!("line of {length}"),
        Ok(_) => println!("line {line:?}"),
        Err(Error::NotUtf8(line)) => println!("not text {:?}", line.as_bytes()),
        Err(Error::LineTooLong) => {
            println!("too long");
            return digest(input).await.map(|()| false);
        }
        Err(error) => return Err(error),
    }
    Ok(!has_ended)
}

async fn lines(input: &mut Input) -> Result<()> {
    println!("ready");
    while line(input).await? {}
    Ok(())
}

/// Reads to the end in every way, drops many of the reads, and prints the count and a hash.
async fn digest(input: &mut Input) -> Result<()> {
    let (mut count, mut hash) = (0, 0_u64);
    let mut buffer = vec![0; 100_000];
    for size in [1, 100_000, 7, 0, 4096, 33_000].into_iter().cycle() {
        let length = match input.read(&mut buffer[..5000]).now_or_never() {
            Some(length) => length?,
            None if size > 0 => input.read(&mut buffer[..size]).await?,
            None => {
                let bytes = input.fill_buf().await?;
                let length = bytes.len().div_ceil(2);
                buffer[..length].copy_from_slice(&bytes[..length]);
                input.consume(length);
                length
            }
        };
        if length == 0 {
            break;
        }
        count += length;
        for &byte in &buffer[..length] {
            hash = hash.wrapping_mul(31).wrapping_add(byte.into());
        }
    }
    assert_eq!(input.read(&mut buffer).await, Ok(0));
    println!("{count} bytes, hash {hash}");
    Ok(())
}

/// Takes turns with children. The first is killed while it waits.
async fn family(env: Env, input: &mut Input) -> Result<()> {
    let child = |task| {
        let child = env.spawn_process("console-peer").core(env.cores() - 1);
        child.arg("child").arg(task).uses(SERVICE)
    };
    let waiting = child("line").start().await?;
    sleep(Duration::from_millis(300)).await;
    drop(waiting);
    println!("killed");
    line(input).await?;
    assert!(child("line").start().await?.wait().await.success());
    line(input).await?;
    assert!(child("lines").start().await?.wait().await.success());
    Ok(())
}

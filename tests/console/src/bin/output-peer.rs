//! Writes to the tool's output as its arguments say, and prints what happened.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::format;
use alloc::vec::Vec;
use futures_util::FutureExt;
use rel4::device::virtio;
use rel4::{Env, println};
use rel4_console::{Input, Output, Result, Stream};

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let mut output = Output::open().await?;
    match env.args() {
        ["bytes", count] => bytes(output, count.parse().expect("it is a number")).await?,
        ["endless"] => loop {
            if let Err(error) = output.write(Stream::Stdout, b"again and again\n").await {
                break println!("{error:?}");
            }
        },
        ["keys"] => keys(&mut output).await?,
        ["disks"] => println!("{} disks", virtio::find_all(virtio::BLOCK).await?.len()),
        other => panic!("unknown arguments {other:?}"),
    }
    Ok(())
}

/// Writes `count` bytes to each stream, in pieces of many sizes, while a read waits.
async fn bytes(mut output: Output, count: usize) -> Result<()> {
    let mut input = Input::open().await?;
    rel4::spawn(async move { input.read(&mut [0]).await });
    assert!(Output::open().await.is_err());
    assert!(output.terminal().await?.is_none());
    output.set_raw(true).await?;
    // The reply to a dropped call must not be taken for that of the next.
    drop(output.terminal().now_or_never());
    output.write(Stream::Stdout, b"\r\n\x1epassed\n").await?;
    drop(output);

    let mut output = Output::open().await?;
    let mut rest = (0..count).map(|index| (index ^ index >> 8 ^ index >> 16) as u8);
    for size in [1, 0, 300_000, 7, 32 << 10, 4097].into_iter().cycle() {
        let piece = Vec::from_iter(rest.by_ref().take(size));
        output.write(Stream::Stdout, &piece).await?;
        output.write(Stream::Stderr, &piece).await?;
        if rest.len() == 0 {
            break;
        }
    }
    Ok(())
}

/// Shows each key of a raw terminal. Some are commands too.
async fn keys(output: &mut Output) -> Result<()> {
    let mut input = Input::open().await?;
    output.set_raw(true).await?;
    let terminal = output.terminal().await?;
    println!("{terminal:?}");
    let mut key = [0];
    while input.read(&mut key).await? > 0 {
        if key == *b"c" {
            output.set_raw(false).await?;
        }
        let text = format!("key {}\n", key[0]);
        output.write(Stream::Stdout, text.as_bytes()).await?;
        match &key {
            b"q" => break,
            b"s" => core::future::pending().await,
            _ => {}
        }
    }
    Ok(())
}

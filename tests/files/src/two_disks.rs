//! Two disks at once: `rel4-disk` served by processes, and `second` by threads.

use crate::special;
use futures_util::future::try_join;
use rel4::{Env, thread};
use rel4_fs::{Dir, Error, Result, block, server};

async fn start_threads(core: usize) -> Result<()> {
    let driver = block::Builder::new("none")
        .serial("second")
        .name("second-disk");
    driver.core(core).start_thread().await?;
    let server = server::Builder::new("none").name("second-files");
    let server = server
        .driver("second-disk")
        .priority(thread::DEFAULT_PRIORITY + 1);
    server.clone().start_thread().await?;
    assert!(server.start_thread().await.is_err());
    Ok(())
}

pub async fn run(env: Env) -> Result<()> {
    let driver = block::Builder::new("block-driver").serial("rel4-disk");
    let starter = thread::Builder::new()
        .spawn(move || start_threads(env.cores() - 1))
        .await?;
    let (_driver, ()) = try_join(driver.clone().priority(100).start(), starter).await?;
    let _server = server::Builder::new("file-server").start().await?;
    for serial in ["rel4-disk", "second", "missing"] {
        let refused = driver.clone().serial(serial).name("third").start().await;
        assert!(matches!(
            refused,
            Err(Error::System(rel4::Error::NotFound(_)))
        ));
    }
    let in_ram = server::Builder::new("none").ram(1 << 20).name("third");
    let long = in_ram.directory(1, &"n".repeat(256)).start_thread().await;
    assert_eq!(long, Err(Error::InvalidFilename));

    let (first, second) = (
        Dir::connect().await?,
        Dir::connect_to("second-files").await?,
    );
    first.write("own", "the first disk").await?;
    special::make(&first.open_dir("lost+found").await?.node().await?.0).await?;
    first.hard_link("lost+found/char", "char").await?;
    first.rename("char", "lost+found/block").await?;
    for (name, ..) in special::KINDS
        .into_iter()
        .filter(|&(name, ..)| name != "dir")
    {
        first.remove_file(["lost+found", name].join("/")).await?;
    }
    special::make(&second.node().await?.0).await?;
    first.shut_down().await?;
    second.shut_down().await
}

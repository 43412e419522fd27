//! A web server with TLS: `./x run https-server --port 8443`. Save the certificate that it prints,
//! and then `curl --cacert cert.pem https://localhost:8443/`.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

mod certificate;
mod error;
mod http;
mod tls;

use alloc::sync::Arc;
use error::Result;
use rel4::time::UNIX_EPOCH;
use rel4::{Env, print, println};
use rel4_net::{Network, TcpListener, stack};
use rel4_sys::tool::bundle::GUEST_PORT;
use rustls::ServerConfig;
use rustls::pki_types::UnixTime;
use rustls::time_provider::TimeProvider;
use tls::TlsStream;

#[derive(Debug)]
struct Date;

impl TimeProvider for Date {
    fn current_time(&self) -> Option<UnixTime> {
        UNIX_EPOCH.elapsed().ok().map(UnixTime::since_unix_epoch)
    }
}

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let identity = certificate::self_signed()?;
    print!("{}", identity.pem);
    let provider = Arc::new(rustls_rustcrypto::provider());
    let config = ServerConfig::builder_with_details(provider, Arc::new(Date))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert([identity.certificate].into(), identity.key)?;
    let config = Arc::new(config);

    let stack = stack::Builder::new("net-stack").core(env.cores() - 1);
    let _stack = stack.start().await?;
    let listener = TcpListener::bind(&Network::connect().await?, GUEST_PORT).await?;
    println!("listening on the guest's port {GUEST_PORT}");
    loop {
        let (stream, peer) = listener.accept().await?;
        let mut stream = TlsStream::new(stream, config.clone())?;
        rel4::spawn(async move {
            if let Err(error) = http::serve(&mut stream).await {
                println!("{peer}: {error}");
            }
            stream.close().await;
        });
    }
}

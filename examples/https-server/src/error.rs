//! What ends the server, or one connection.

pub type Result<T> = core::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    System(#[from] rel4::Error),
    #[error(transparent)]
    Network(#[from] rel4_net::Error),
    #[error("TLS: {0}")]
    Tls(rustls::Error),
    #[error("cannot make the certificate: {0}")]
    Certificate(alloc::string::String),
    #[error("the client has closed the connection too early")]
    Closed,
}

/// By hand, since without `std` it is no `core::error::Error`.
impl From<rustls::Error> for Error {
    fn from(error: rustls::Error) -> Self {
        Self::Tls(error)
    }
}

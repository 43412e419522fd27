//! Stage 3, both ends async: a typed service over shared rings, with many calls in flight.

use core::cell::Cell;
use core::convert::Infallible;
use futures_util::future::try_join_all;
use port_sel4::SERVER;
use rel4::cap::Endpoint;
use rel4::sel4::Message;
use rel4::{Error, Result};

#[rel4::service]
trait Divisors {
    async fn gcd(&self, a: usize, b: usize) -> usize;
}

struct Euclid;

impl Divisors for Euclid {
    async fn gcd(&self, a: usize, b: usize) -> usize {
        crate::gcd(a, b)
    }
}

pub async fn server() -> Result<Infallible> {
    DivisorsServer::serve(SERVER, Euclid).await
}

pub async fn client(control: Endpoint) -> Result<Infallible> {
    let server = DivisorsClient::connect(SERVER).await?;
    let right = Cell::new(0);
    loop {
        let mut message = Message::from_words(&[right.take()])?;
        control.call(&mut message).await?;
        let [calls, in_flight] = *message.words() else {
            return Err(Error::Encoding);
        };
        let ask = async |first| {
            for n in (first..=calls).step_by(in_flight) {
                let answer = server.gcd(21 * n, 34 * n).await?;
                right.update(|right| right + usize::from(answer == n));
            }
            Ok::<_, Error>(())
        };
        try_join_all((1..=in_flight).map(ask)).await?;
    }
}

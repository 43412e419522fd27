//! Stage 3, both ends async: a typed service over shared rings, with many calls in flight.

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
    let mut right = 0;
    loop {
        let mut message = Message::from_words(&[right])?;
        control.call(&mut message).await?;
        let [calls, in_flight] = *message.words() else {
            return Err(Error::Encoding);
        };
        let share = |first| (first..=calls).step_by(in_flight);
        let tasks = (1..=in_flight).map(|first| rel4::spawn(ask(server.clone(), share(first))));
        right = try_join_all(tasks).await?.into_iter().sum::<Result<_>>()?;
    }
}

/// Makes a call for each number, and counts the right answers.
async fn ask(server: DivisorsClient, numbers: impl Iterator<Item = usize>) -> Result<usize> {
    let mut right = 0;
    for n in numbers {
        right += usize::from(server.gcd(21 * n, 34 * n).await? == n);
    }
    Ok(right)
}

//! The traits through which picoserve reaches a runtime.

use picoserve::io::{BaseWrite, ErrorType, Read, Socket, Write};
use picoserve::mem::{BorrowedBuffer, BorrowedCursor};
use picoserve::time::Duration;
use picoserve::{Error, Timeouts};
use rel4_net::{Result, TcpStream};

pub struct Rel4;

pub struct Timer;

impl picoserve::Timer<Rel4> for Timer {
    fn delay(&self, duration: Duration) -> impl Future<Output = ()> {
        rel4::time::sleep(core::time::Duration::from_millis(duration.as_millis()))
    }
}

pub struct Connection(pub TcpStream);

impl Socket<Rel4> for Connection {
    type Error = rel4_net::Error;
    type ReadHalf<'a> = &'a TcpStream;
    type WriteHalf<'a> = Writer<'a>;

    fn split(&mut self) -> (&TcpStream, Writer<'_>) {
        (&self.0, Writer(&self.0))
    }

    async fn abort<T: picoserve::Timer<Rel4>>(
        self,
        _: &Timeouts,
        _: &T,
    ) -> Result<(), Error<Self::Error>> {
        self.0.abort();
        Ok(())
    }

    async fn shutdown<T: picoserve::Timer<Rel4>>(
        self,
        timeouts: &Timeouts,
        timer: &T,
    ) -> Result<(), Error<Self::Error>> {
        self.0.shutdown();
        // Closing with bytes unread would reset the connection, and might cut the response short.
        let drain = async {
            while Read::read(&mut &self.0, &mut [0; 256]).await? != 0 {}
            Ok(())
        };
        let drained = timer.run_with_timeout(timeouts.read_request, drain).await;
        drained.map_err(Error::ReadTimeout)?.map_err(Error::Read)
    }
}

pub struct Writer<'a>(&'a TcpStream);

impl ErrorType for Writer<'_> {
    type Error = rel4_net::Error;
}

impl BaseWrite for Writer<'_> {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        BaseWrite::write(&mut self.0, bytes).await
    }

    async fn flush(&mut self) -> Result<()> {
        BaseWrite::flush(&mut self.0).await
    }
}

impl Write for Writer<'_> {
    async fn write_with<F: FnOnce(BorrowedCursor<'_>) -> R, R>(&mut self, fill: F) -> Result<R> {
        let mut bytes = [0; 512];
        let mut buffer = BorrowedBuffer::new(&mut bytes);
        let output = fill(buffer.unfilled());
        self.write_all(buffer.filled()).await?;
        Ok(output)
    }
}

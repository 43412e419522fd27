//! The few commands of GDB's remote protocol that sampling needs, as QEMU serves them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use zerocopy::IntoBytes;

use crate::unwind::Registers;

/// Stops a running machine, and is answered like a command.
const INTERRUPT: u8 = 3;

pub struct Debugger(BufReader<UnixStream>);

impl Debugger {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub fn resume(&mut self) -> io::Result<()> {
        self.send("c")
    }

    /// Stops every core, and with them the guest's clock.
    pub fn stop(&mut self) -> io::Result<()> {
        self.0.get_mut().write_all(&[INTERRUPT])?;
        self.receive().map(drop)
    }

    /// Also makes [`read`](Self::read) use the address space that this core is in.
    pub fn registers(&mut self, core: usize) -> io::Result<Registers> {
        self.ask(&format!("Hg{:x}", core + 1))?;
        // They come as `x0` to `x31`, and then the program counter.
        let mut all = [0u64; 33];
        hex::decode_to_slice(self.ask("g")?, all.as_mut_bytes()).map_err(io::Error::other)?;
        let [_, others @ .., pc] = all.map(u64::from_le);
        let mut registers = [pc; 32];
        registers[1..].copy_from_slice(&others);
        Ok(registers)
    }

    /// Fills `bytes`, at most 2,048, from a virtual address. False if they are not all mapped.
    pub fn read(&mut self, address: u64, bytes: &mut [u8]) -> io::Result<bool> {
        let answer = self.ask(&format!("m{address:x},{:x}", bytes.len()))?;
        Ok(hex::decode_to_slice(answer, bytes).is_ok())
    }

    fn ask(&mut self, command: &str) -> io::Result<Vec<u8>> {
        self.send(command)?;
        self.receive()
    }

    /// The `+` acknowledges the last answer.
    fn send(&mut self, command: &str) -> io::Result<()> {
        let checksum = command.bytes().fold(0, u8::wrapping_add);
        (self.0.get_mut()).write_all(format!("+${command}#{checksum:02x}").as_bytes())
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let (mut answer, mut checksum) = (Vec::new(), [0; 2]);
        self.0.skip_until(b'$')?;
        self.0.read_until(b'#', &mut answer)?;
        self.0.read_exact(&mut checksum)?;
        answer.pop();
        Ok(answer)
    }
}

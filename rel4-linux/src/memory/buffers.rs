//! The buffers of one read or write, and how far it has come.

use super::user::{Piece, UserMemory};
use crate::abi::*;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use rel4::foreign::{Page, PageRights};

enum Place<'a> {
    User {
        user: &'a UserMemory,
        current: IoVec,
        /// The last is the next.
        later: Vec<IoVec>,
    },
    Server(&'a mut [u8]),
}

/// A method that fails may have moved some bytes, which count as done.
pub struct Buffers<'a> {
    place: Place<'a>,
    done: usize,
    length: usize,
}

impl<'a> Buffers<'a> {
    #[inline]
    pub fn one(user: &'a UserMemory, address: usize, length: usize) -> Self {
        let (current, later) = (IoVec { address, length }, Vec::new());
        Self {
            place: Place::User {
                user,
                current,
                later,
            },
            done: 0,
            length: length.min(MAX_TRANSFER),
        }
    }

    /// Those of an array of `iovec`.
    pub fn several(user: &'a UserMemory, address: usize, count: usize) -> Result<Self> {
        ensure(count <= UIO_MAXIOV as usize, EINVAL)?;
        let mut later = user.read_array::<IoVec>(address, count)?;
        ensure(later.iter().all(|part| part.length as isize >= 0), EINVAL)?;
        later.reverse();
        let length = (later.iter()).fold(0, |sum, part| MAX_TRANSFER.min(sum + part.length));
        let current = IoVec::default();
        Ok(Self {
            place: Place::User {
                user,
                current,
                later,
            },
            done: 0,
            length,
        })
    }

    pub fn in_server(bytes: &'a mut [u8]) -> Self {
        Self {
            done: 0,
            length: bytes.len(),
            place: Place::Server(bytes),
        }
    }

    #[inline]
    pub fn done(&self) -> usize {
        self.done
    }

    #[inline]
    pub fn left(&self) -> usize {
        self.length - self.done
    }

    /// Whether the next `count` bytes are known to lie in one page, so that all or none can be read.
    #[inline]
    pub fn is_in_one_page(&self, count: usize) -> bool {
        match &self.place {
            Place::User { current, .. } => {
                count <= current.length.min(PAGE_SIZE - current.address % PAGE_SIZE)
            }
            Place::Server(_) => true,
        }
    }

    /// Leaves at most this many bytes.
    pub fn limit(&mut self, left: usize) {
        self.length = self.length.min(self.done.saturating_add(left));
    }

    /// The count, if any bytes were moved or there was no error.
    #[inline]
    pub fn count_or(&self, outcome: Result<()>) -> Result {
        match outcome {
            Err(error) if self.done == 0 => Err(error),
            _ => Ok(self.done),
        }
    }

    #[inline]
    pub fn has_late_writes(&self) -> bool {
        matches!(&self.place, Place::User { user, .. } if user.has_late_writes())
    }

    /// See [`UserMemory::catch_up`].
    pub async fn catch_up(&self) -> Result<()> {
        match &self.place {
            Place::User { user, .. } if user.is_behind() => {
                alloc::boxed::Box::pin(user.catch_up()).await
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn advance(
        &mut self,
        length: usize,
        access: PageRights,
        mut visit: impl FnMut(Piece, usize),
    ) -> Result<()> {
        let (first, end) = (self.done, self.done + length.min(self.left()));
        let (user, current, later) = match &mut self.place {
            Place::User {
                user,
                current,
                later,
            } => (user, current, later),
            Place::Server(bytes) => {
                visit(Piece::Bytes(&mut bytes[first..end]), 0);
                self.done = end;
                return Ok(());
            }
        };
        while self.done < end {
            if current.length == 0 {
                *current = later.pop().expect("the parts add up to the length");
            }
            let IoVec { address, length } = *current;
            user.for_pieces(address, length.min(end - self.done), access, |piece, _| {
                let count = piece.len();
                visit(piece, self.done - first);
                self.done += count;
                current.address += count;
                current.length -= count;
            })?;
        }
        Ok(())
    }

    /// Stores as many of these bytes as there is room for.
    pub fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.advance(bytes.len(), PageRights::WRITE, |piece, done| {
            piece.write(&bytes[done..])
        })
    }

    /// Visits the next `length` bytes, and leaves them to be [skipped](Self::skip) once they are used.
    fn look_ahead(&mut self, length: usize, mut visit: impl FnMut(Piece, usize)) -> Result<()> {
        match &mut self.place {
            Place::Server(bytes) => visit(Piece::Bytes(&mut bytes[self.done..][..length]), 0),
            Place::User {
                user,
                current,
                later,
            } => {
                let (mut parts, mut seen) = ([&*current].into_iter().chain(later.iter().rev()), 0);
                while let Some(part) = parts.next().filter(|_| seen < length) {
                    let count = part.length.min(length - seen);
                    let visit = |piece: Piece, done| visit(piece, seen + done);
                    user.for_pieces(part.address, count, PageRights::READ, visit)?;
                    seen += count;
                }
            }
        }
        Ok(())
    }

    /// Copies up to `most` bytes, which do not count as done.
    pub fn peek(&mut self, most: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; most.min(self.left())];
        self.look_ahead(bytes.len(), |piece, done| piece.read(&mut bytes[done..]))?;
        Ok(bytes)
    }

    /// The same into bytes of a page, for which enough must be left.
    pub fn peek_page(&mut self, page: &Page, bytes: Range<usize>) -> Result<()> {
        self.look_ahead(bytes.len(), |piece, done| {
            piece.read_into(page, bytes.start + done)
        })
    }

    /// Counts bytes as done without touching them.
    pub fn skip(&mut self, mut count: usize) {
        count = count.min(self.left());
        self.done += count;
        if let Place::User { current, later, .. } = &mut self.place {
            while count > current.length {
                count -= current.length;
                *current = later.pop().expect("the parts add up to the length");
            }
            current.address = current.address.wrapping_add(count);
            current.length -= count;
        }
    }

    /// Like [`put`](Self::put), for bytes of a page.
    pub fn put_page(&mut self, page: &Page, bytes: Range<usize>) -> Result<()> {
        self.advance(bytes.len(), PageRights::WRITE, |piece, done| {
            let start = bytes.start + done;
            match piece {
                Piece::Page(own, part) => {
                    own.copy_from(part.start, page, start..start + part.len())
                }
                Piece::Bytes(own) => page.read(start, own),
            }
        })
    }

    /// Fills bytes of a page, as far as there are any left.
    pub fn take_page(&mut self, page: &Page, bytes: Range<usize>) -> Result<()> {
        self.advance(bytes.len(), PageRights::READ, |piece, done| {
            piece.read_into(page, bytes.start + done)
        })
    }
}

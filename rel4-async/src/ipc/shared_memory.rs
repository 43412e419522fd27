//! Memory that several processes map.
#![allow(unsafe_code)]

use super::handle::{Handle, ask, give_back};
use crate::base::task::budget_failure;
use crate::channel::{Channel, Connection, Transfer};
use crate::memory::{PAGE_SIZE, Region};
use crate::protocol::handle::{Item, Source};
use crate::protocol::{HandleRequest, Id, MAX_NAME};
use crate::{Error, Resource, Result};
use alloc::rc::Rc;
use alloc::sync::Arc;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4_sys::USER_TOP;
use zerocopy::{FromBytes, IntoBytes};

const WORD: usize = size_of::<usize>();
/// The words that are copied at a time.
const RUN: usize = 64;
/// The words that one turn of a loop moves.
const UNROLLED: usize = 16;

/// Some bytes of one word, or none.
type Partial<'a> = (Option<&'a AtomicUsize>, Range<usize>);

/// Copies in runs of a fixed length, which the compiler unrolls.
fn load_words(from: &[AtomicUsize], to: &mut [usize]) {
    let load = |from: &[AtomicUsize], to: &mut [usize]| {
        from.iter()
            .zip(to)
            .for_each(|(word, copy)| *copy = word.load(Relaxed))
    };
    let ((from, from_rest), (to, to_rest)) =
        (from.as_chunks::<UNROLLED>(), to.as_chunks_mut::<UNROLLED>());
    from.iter().zip(to).for_each(|(from, to)| load(from, to));
    load(from_rest, to_rest);
}

fn store_words(from: &[usize], to: &[AtomicUsize]) {
    let store = |from: &[usize], to: &[AtomicUsize]| {
        from.iter()
            .zip(to)
            .for_each(|(&value, word)| word.store(value, Relaxed))
    };
    let ((from, from_rest), (to, to_rest)) =
        (from.as_chunks::<UNROLLED>(), to.as_chunks::<UNROLLED>());
    from.iter().zip(to).for_each(|(from, to)| store(from, to));
    store(from_rest, to_rest);
}

/// Pages that any number of processes can hold and map. They start as zeroes, and live until the
/// last handle and the last mapping are gone. No holder can take them from another.
///
/// It travels in a service's arguments and results, in a [`Message`](super::Message), or as a
/// [grant](crate::process::Builder::grant_memory). Clones name the same pages, on any thread.
#[derive(Clone, Debug)]
pub struct SharedMemory {
    handle: Arc<Handle>,
    bytes: usize,
    is_writable: bool,
}

#[allow(clippy::len_without_is_empty, reason = "it is never empty")]
impl SharedMemory {
    /// Makes `length` bytes, rounded up to whole pages. They are the root's, and count against this
    /// process's quota for as long as they live.
    pub async fn new(length: usize) -> Result<Self> {
        let create = async {
            let bytes = match length {
                0 => Err(Error::InvalidInput("shared memory has at least one byte")),
                USER_TOP.. => Err(Error::OutOf(Resource::Memory)),
                _ => Ok(length.next_multiple_of(PAGE_SIZE)),
            }?;
            ask(HandleRequest::CreateMemory { bytes }, move |handle| {
                Self::adopt(handle, bytes, true)
            })
            .await
        };
        budget_failure(create.await).await
    }

    pub(super) fn adopt(handle: Id, bytes: usize, is_writable: bool) -> Self {
        Self {
            handle: Arc::new(Handle(handle)),
            bytes,
            is_writable,
        }
    }

    /// The one that the parent has granted under this name.
    pub(crate) async fn granted(name: &str) -> Result<Self> {
        let adopt = |item: Option<Item>| match item? {
            Item::Memory {
                handle,
                bytes,
                is_writable,
            } => Some(Self::adopt(handle, bytes, is_writable)),
            _ => unreachable!("the broker answers with memory"),
        };
        let found = match name.len() {
            ..=MAX_NAME => ask(HandleRequest::Granted { name }, adopt).await?,
            _ => None,
        };
        found.ok_or_else(|| {
            let message = format_args!("there is no memory `{name}`: the parent gives it with `.grant_memory({name:?}, ..)`");
            Error::not_found("granted memory", message)
        })
    }

    /// How many bytes it has.
    pub fn len(&self) -> usize {
        self.bytes
    }

    /// Whether this handle allows writing.
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// A handle that does not allow writing. Nor does any that is made from it, in any process.
    pub fn read_only(&self) -> Self {
        Self {
            is_writable: false,
            ..self.clone()
        }
    }

    /// Maps the pages at an address of the SDK's choice, writable if this handle is.
    pub async fn map(&self) -> Result<SharedMapping> {
        let map = async {
            let (region, is_writable) = (Region::new(self.bytes, 0).await?, self.is_writable);
            let request = HandleRequest::Map {
                memory: self.handle.0,
                address: region.start(),
                is_writable,
            };
            let (address, bytes) = (region.start(), self.bytes);
            ask(request, move |handle| SharedMapping {
                handle,
                region: Some(region),
                address,
                bytes,
                is_writable,
            })
            .await
        };
        budget_failure(map.await).await
    }

    /// The handle's number, for the broker.
    pub(crate) fn id(&self) -> Id {
        self.handle.0
    }

    pub(crate) fn source(&self) -> Source<'static> {
        Source::Handle {
            handle: self.id(),
            is_writable: self.is_writable,
        }
    }

    pub(super) async fn transfer(&self, channel: &Rc<Channel>) -> Result<Transfer> {
        budget_failure(Transfer::put(channel, None, self.source(), self.clone()).await).await
    }
}

impl Connection {
    /// Makes `memory` ready to go in a [reply](super::Message::transfer) on this channel.
    pub async fn share(&self, memory: &SharedMemory) -> Result<Transfer> {
        memory.transfer(&self.0).await
    }
}

/// [`SharedMemory`] in this address space. It keeps the pages by itself, and dropping it unmaps them.
///
/// Another process can change the bytes at any time, so there is no slice of them: copy them out, and
/// check the copy.
#[derive(Debug)]
pub struct SharedMapping {
    handle: Id,
    /// `None` only while this is dropped.
    region: Option<Region>,
    address: usize,
    bytes: usize,
    is_writable: bool,
}

#[allow(clippy::len_without_is_empty, reason = "it is never empty")]
impl SharedMapping {
    /// How many bytes it has.
    pub fn len(&self) -> usize {
        self.bytes
    }

    /// Fills `bytes` from `offset` on. It is an error if they go past the length.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (head, words, tail) = self.parts(offset, bytes.len())?;
        let (start, rest) = bytes.split_at_mut(head.1.len());
        let (middle, end) = rest.split_at_mut(size_of_val(words));
        for ((word, range), part) in [(head, start), (tail, end)] {
            if let Some(word) = word {
                part.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[range]);
            }
        }
        if let Ok(aligned) = <[usize]>::mut_from_bytes(middle) {
            load_words(words, aligned);
            return Ok(());
        }
        // By way of aligned words.
        let mut run = [0; RUN];
        for (words, part) in words.chunks(RUN).zip(middle.chunks_mut(RUN * WORD)) {
            load_words(words, &mut run[..words.len()]);
            part.copy_from_slice(&run.as_bytes()[..part.len()]);
        }
        Ok(())
    }

    /// Copies `bytes` in, from `offset` on. It is an error if they go past the length, and
    /// [`Inaccessible`](Error::Inaccessible) if the mapping is read-only.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check_writable()?;
        let (head, words, tail) = self.parts(offset, bytes.len())?;
        let (start, rest) = bytes.split_at(head.1.len());
        let (middle, end) = rest.split_at(size_of_val(words));
        for ((word, range), part) in [(head, start), (tail, end)] {
            // Another holder may be writing the word's other bytes.
            let merge = |old: usize| {
                let mut new = old.to_ne_bytes();
                new[range.clone()].copy_from_slice(part);
                Some(usize::from_ne_bytes(new))
            };
            word.inspect(|word| _ = word.fetch_update(Relaxed, Relaxed, merge));
        }
        if let Ok(aligned) = <[usize]>::ref_from_bytes(middle) {
            store_words(aligned, words);
            return Ok(());
        }
        let mut run = [0usize; RUN];
        for (words, part) in words.chunks(RUN).zip(middle.chunks(RUN * WORD)) {
            run.as_mut_bytes()[..part.len()].copy_from_slice(part);
            store_words(&run[..words.len()], words);
        }
        Ok(())
    }

    /// The pages as words, for counters and flags. It is [`Inaccessible`](Error::Inaccessible) if the
    /// mapping is read-only, since a store would fault.
    pub fn words(&self) -> Result<&[AtomicUsize]> {
        // SAFETY: the mapping is writable.
        self.check_writable().map(|()| unsafe { self.all_words() })
    }

    /// All access is by atomics of one size, so that threads can race on the pages as processes can.
    ///
    /// # Safety
    /// Unless the mapping is writable, the words get only relaxed loads.
    unsafe fn all_words(&self) -> &[AtomicUsize] {
        // SAFETY: the pages are aligned, and stay mapped while `self` lives. Any content is valid for
        // atomics, and a relaxed load of a word is allowed on memory that is read-only.
        unsafe {
            core::slice::from_raw_parts(
                ptr::with_exposed_provenance(self.address),
                self.bytes / WORD,
            )
        }
    }

    /// The whole words among these bytes, and the parts of words before and after them.
    fn parts(
        &self,
        offset: usize,
        length: usize,
    ) -> Result<(Partial<'_>, &[AtomicUsize], Partial<'_>)> {
        let end = offset.checked_add(length).filter(|&end| end <= self.bytes);
        let end = end.ok_or(Error::InvalidInput(
            "the bytes lie outside the shared memory",
        ))?;
        // SAFETY: `read` only loads, and `write` has checked that the mapping is writable.
        let all = unsafe { self.all_words() };
        let partial = |bytes: Range<usize>| {
            let first = bytes.start % WORD;
            (
                all.get(bytes.start / WORD).filter(|_| !bytes.is_empty()),
                first..first + bytes.len(),
            )
        };
        let first = offset.next_multiple_of(WORD).min(end);
        let last = (end - end % WORD).max(first);
        Ok((
            partial(offset..first),
            &all[first / WORD..last / WORD],
            partial(last..end),
        ))
    }

    /// The bytes in place, for a caller that has its own rules for who touches which.
    pub fn as_raw(&self) -> NonNull<[u8]> {
        let start = NonNull::new(ptr::with_exposed_provenance_mut(self.address));
        NonNull::slice_from_raw_parts(start.expect("regions lie above 0"), self.bytes)
    }

    #[inline]
    fn check_writable(&self) -> Result<()> {
        self.is_writable.then_some(()).ok_or(Error::Inaccessible)
    }
}

impl Drop for SharedMapping {
    fn drop(&mut self) {
        give_back(self.handle, self.region.take());
    }
}

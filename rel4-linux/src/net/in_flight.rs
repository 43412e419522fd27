//! Open files that travel through Unix sockets.
//!
//! A socket that travels may be held by nothing but its own queue, or by others like it. Such sockets
//! are found by their counts, and emptied.

use crate::abi::*;
use crate::file::File;
use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

const MAX_FILES: usize = 4096;
/// Closing a socket closes those in its queue, so this bounds the depth of that.
const MAX_SOCKETS: usize = 128;

/// The files of one message.
#[derive(Default)]
pub struct Files(Vec<Rc<File>>);

rel4::thread_local! {
    static FILES: Cell<usize> = Cell::new(0);
    /// For each socket that travels, how many messages have it.
    static SOCKETS: RefCell<BTreeMap<usize, (Weak<File>, usize)>> = RefCell::default();
}

fn is_socket(file: &File) -> bool {
    file.inode.kind() == S_IFSOCK
}

impl Files {
    pub fn new(files: Vec<Rc<File>>) -> Result<Self> {
        let sockets = || files.iter().filter(|file| is_socket(file));
        ensure(FILES.get() + files.len() <= MAX_FILES, ETOOMANYREFS)?;
        SOCKETS.with_borrow_mut(|all| {
            ensure(all.len() + sockets().count() <= MAX_SOCKETS, ETOOMANYREFS)?;
            sockets().for_each(|file| {
                all.entry(file.identity())
                    .or_insert((Rc::downgrade(file), 0))
                    .1 += 1
            });
            Ok::<_, Errno>(())
        })?;
        FILES.set(FILES.get() + files.len());
        Ok(Self(files))
    }

    #[inline]
    pub fn get(&self) -> &[Rc<File>] {
        &self.0
    }
}

impl Drop for Files {
    #[inline]
    fn drop(&mut self) {
        for file in &self.0 {
            FILES.set(FILES.get() - 1);
            SOCKETS.with_borrow_mut(|all| {
                let key = file.identity();
                all.entry(key).and_modify(|(_, count)| *count -= 1);
                all.extract_if(key..=key, |_, (_, count)| *count == 0)
                    .count();
            });
        }
    }
}

/// The sockets that no process can reach. `queued` gives the files that wait in a socket.
pub fn unreachable(queued: impl Fn(&File) -> Vec<Rc<File>>) -> Vec<Rc<File>> {
    let sockets = SOCKETS.with_borrow(BTreeMap::clone);
    // For each, the holders that are not the queue of a socket that travels.
    let mut outside = BTreeMap::from_iter(
        sockets
            .iter()
            .map(|(&key, (file, _))| (key, file.strong_count())),
    );
    let file_of = |key: &usize| sockets.get(key).and_then(|(file, _)| file.upgrade());
    for held in sockets
        .keys()
        .filter_map(file_of)
        .flat_map(|file| queued(&file))
    {
        outside
            .entry(held.identity())
            .and_modify(|count| *count -= 1);
    }
    let mut reached = Vec::from_iter(
        outside
            .extract_if(.., |_, count| *count != 0)
            .map(|(key, _)| key),
    );
    while let Some(file) = reached.pop().as_ref().and_then(file_of) {
        let held = queued(&file).into_iter().map(|held| held.identity());
        reached.extend(held.filter(|key| outside.remove(key).is_some()));
    }
    outside.keys().filter_map(file_of).collect()
}

//! Following a path, without leaving the directory at which it starts.
//!
//! `..` goes back along the directories that were walked, and is never looked up. So no rename that
//! happens meanwhile can make it lead anywhere else.

use super::large_calls::LargeCalls;
use super::store::{Name, Store};
use crate::protocol::{MAX_NAME, check_path};
use crate::{Error, FileType, Result};
use alloc::borrow::Cow;
use alloc::vec::Vec;

const MAX_LINKS: usize = 40;
/// For the rest of a path with a link's target put in, and for the names that lead to where it has got.
const MAX_EXPANDED: usize = 8192;

/// Where a path leads.
pub struct Place<Node> {
    /// What is there, if anything.
    pub node: Option<Node>,
    /// The last name and its directory. `None` if the path ends in `.` or `..`, or has no name.
    last: Option<(Node, Vec<u8>)>,
    /// Whether the path ends in `/`, and so is only for a directory.
    pub is_for_dir: bool,
}

fn last_slash(path: &[u8]) -> usize {
    path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)
}

impl<Node> Place<Node> {
    pub fn existing(&self) -> Result<&Node> {
        self.node.as_ref().ok_or(Error::NotFound)
    }

    /// For an operation that removes what is there. The store would have to keep a file that is still held.
    pub fn without_node(mut self) -> Self {
        self.node = None;
        self
    }

    /// The last name, for an operation that changes what it stands for.
    pub fn name(&self) -> Result<Name<'_, Node>> {
        let (parent, name) = (self.last.as_ref()).ok_or(Error::invalid(
            "the path must end in a name, not in `.`, `..` or `/` alone",
        ))?;
        Ok((parent, name))
    }

    /// The last name, to make something of this kind under.
    pub fn free_name(&self, kind: FileType) -> Result<Name<'_, Node>> {
        match self.node {
            Some(_) => Err(Error::AlreadyExists),
            None if self.is_for_dir && !kind.is_dir() => Err(Error::NotADirectory),
            None => self.name(),
        }
    }
}

/// Follows `path` from `top`. `follow` says whether a symbolic link at its end is followed too. Also returns
/// the names that lead there, each after a `/`.
///
/// Links can make a short path long, so following one takes a permit of `large_calls`.
pub async fn resolve<S: Store>(
    store: &S,
    top: &S::Node,
    path: &[u8],
    follow: bool,
    large_calls: &LargeCalls,
) -> Result<(Place<S::Node>, Vec<u8>)> {
    if check_path(path)?.is_empty() {
        return Err(Error::NotFound);
    }
    let (mut text, mut position) = (Cow::Borrowed(path), 0);
    let (mut walked, mut names) = (Vec::<S::Node>::new(), Vec::new());
    let (mut links, mut permit) = (0, None);
    while position < text.len() {
        let rest = &text[position..];
        let (name, after) = rest.split_at(
            rest.iter()
                .position(|&byte| byte == b'/')
                .unwrap_or(rest.len()),
        );
        position += name.len() + 1;
        if rest.len().max(names.len()) > MAX_EXPANDED {
            return Err(Error::InvalidFilename);
        }
        match name {
            b"" | b"." => continue,
            b".." => {
                walked.pop().ok_or(Error::OutsideDirectory)?;
                names.truncate(last_slash(&names));
                continue;
            }
            _ if name.len() > MAX_NAME => return Err(Error::InvalidFilename),
            _ => {}
        }
        // Links can make a path of 80,000 names, all in the cache.
        rel4::task::consume_budget().await;
        let dir = walked.last().unwrap_or(top);
        let node = store.lookup((dir, name)).await?;
        let kind = node.as_ref().map(|node| store.metadata(node).file_type());
        let is_last = after.iter().all(|&byte| byte == b'/');
        if let (Some(link), Some(FileType::Symlink), true) = (&node, kind, follow || !is_last) {
            links += 1;
            if links > MAX_LINKS {
                return Err(Error::FilesystemLoop);
            }
            if permit.is_none() {
                permit = Some(large_calls.acquire().await);
            }
            let mut target = store.read_link(link).await?;
            if check_path(&target)?.first().ok_or(Error::NotFound)? == &b'/' {
                walked.clear();
                names.clear();
            }
            target.extend(after);
            (text, position) = (Cow::Owned(target), 0);
            continue;
        }
        if !after.is_empty() && kind.is_some_and(|kind| !kind.is_dir()) {
            return Err(Error::NotADirectory);
        }
        names.push(b'/');
        names.extend(name);
        if is_last {
            let (last, is_for_dir) = (Some((dir.clone(), name.into())), !after.is_empty());
            return Ok((
                Place {
                    node,
                    last,
                    is_for_dir,
                },
                names,
            ));
        }
        walked.push(node.ok_or(Error::NotFound)?);
    }
    let place = Place {
        node: Some(walked.last().unwrap_or(top).clone()),
        last: None,
        is_for_dir: true,
    };
    Ok((place, names))
}

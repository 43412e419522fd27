//! The server's settings, which it gets as its arguments.

use crate::{Error, Result};
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

#[derive(Clone, Copy)]
pub enum Medium {
    Disk { cache: usize },
    Ram { bytes: usize },
}

/// The directory of the processes that have a badge.
#[derive(Clone)]
pub struct Directory {
    pub badge: u64,
    pub is_writable: bool,
    pub path: String,
}

#[derive(Clone)]
pub struct Settings {
    pub medium: Medium,
    /// The name of the disk's driver.
    pub driver: String,
    pub directories: Vec<Directory>,
}

impl Settings {
    pub fn to_arguments(&self, name: &str) -> Vec<String> {
        let mut arguments = vec![
            name.into(),
            self.driver.clone(),
            match self.medium {
                Medium::Disk { cache } => format!("disk {cache}"),
                Medium::Ram { bytes } => format!("ram {bytes}"),
            },
        ];
        let word = |own: &Directory| format!("{} {} {}", own.badge, own.is_writable, own.path);
        arguments.extend(self.directories.iter().map(word));
        arguments
    }

    /// Also returns the server's name.
    pub fn from_arguments<'a>(arguments: &[&'a str]) -> Result<(&'a str, Self)> {
        let directory = |argument: &&str| {
            let mut words = argument.splitn(3, ' ');
            Some(Directory {
                badge: words.next()?.parse().ok()?,
                is_writable: words.next()?.parse().ok()?,
                path: words.next()?.into(),
            })
        };
        let parse = || {
            let (&[name, driver, medium], rest) = arguments.split_first_chunk()?;
            let medium = match medium.split_once(' ')? {
                ("disk", cache) => Medium::Disk {
                    cache: cache.parse().ok()?,
                },
                ("ram", bytes) => Medium::Ram {
                    bytes: bytes.parse().ok()?,
                },
                _ => return None,
            };
            let directories = rest.iter().map(directory).collect::<Option<_>>()?;
            Some((
                name,
                Self {
                    medium,
                    driver: driver.into(),
                    directories,
                },
            ))
        };
        parse().ok_or(Error::invalid(
            "the file server is started with `rel4_fs::server::Builder`",
        ))
    }
}

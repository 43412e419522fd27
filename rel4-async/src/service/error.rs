//! [`Error`] in a service's result.

use crate::base::explain::{details_of, with_details};
use crate::sync::Lock;
use crate::{Error, KernelError, Resource, Result};
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::string::String;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Under another name, so that serde does not take it for a borrow of the message.
type Text = &'static str;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Error")]
enum Definition {
    Kernel(#[serde(with = "kernel")] KernelError),
    OutOf(Resource),
    InvalidInput(#[serde(with = "text")] Text),
    NotFound(#[serde(with = "text")] Text),
    Denied,
    NameInUse,
    VersionMismatch,
    Disconnected,
    Unanswered,
    TooLarge { size: usize, limit: usize },
    Encoding,
    TimedOut,
    Aborted,
    Stale,
    Inaccessible,
}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Definition::serialize(self, serializer)
    }
}

/// A text in an error lives for ever, so a process keeps the first 256 different ones that it
/// receives, up to 256 bytes of each. Later ones are replaced.
impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Definition::deserialize(deserializer)
    }
}

mod kernel {
    use super::*;

    pub fn serialize<S: Serializer>(error: &KernelError, serializer: S) -> Result<S::Ok, S::Error> {
        let (label, words, _) = error.encode();
        (label, words).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<KernelError, D::Error> {
        let (label, words) = Deserialize::deserialize(deserializer)?;
        KernelError::decode(label, words)
            .ok_or_else(|| de::Error::custom("no error of the kernel's"))
    }
}

mod text {
    use super::*;

    const MOST_TEXTS: usize = 256;
    const MOST_BYTES: usize = 256;
    const REPLACEMENT: Text = "a reason that another process gave";

    static RECEIVED: Lock<BTreeSet<Text>> = Lock::new(BTreeSet::new());

    pub fn serialize<S: Serializer>(text: &Text, serializer: S) -> Result<S::Ok, S::Error> {
        (text, details_of(text)).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
        let (text, details): (String, Option<String>) = Deserialize::deserialize(deserializer)?;
        let text = keep(cut(&text));
        Ok(details.map_or(text, |details| {
            with_details(text, format_args!("{}", cut(&details)))
        }))
    }

    fn cut(text: &str) -> &str {
        &text[..text.floor_char_boundary(MOST_BYTES)]
    }

    fn keep(text: &str) -> Text {
        RECEIVED.with(|received| {
            if !received.contains(text) && received.len() < MOST_TEXTS {
                received.insert(Box::leak(Box::<str>::from(text)));
            }
            received.get(text).copied().unwrap_or(REPLACEMENT)
        })
    }
}

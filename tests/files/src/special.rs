//! A file of each kind, with an owner and times.

use rel4::time::{Duration, SystemTime, UNIX_EPOCH};
use rel4_fs::{Attributes, NewNode, Node, Result};

pub const UID: u32 = 100_000;
pub const GID: u32 = 70_001;

/// Each one's name, mode and device number. The long number is 291:284,280.
pub const KINDS: [(&str, u32, u64); 7] = [
    ("block", 0o060_660, 0x4561_2378),
    ("char", 0o020_666, 0x103),
    ("dir", 0o043_770, 0),
    ("fifo", 0o010_600, 0),
    ("file", 0o106_755, 0),
    ("link", 0o120_777, 0),
    ("socket", 0o140_700, 0),
];

pub fn time(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

/// Each gets [`UID`] when it is made, and then [`GID`] and the times 0x1000 and 0x2000.
pub async fn make(dir: &Node) -> Result<()> {
    for (name, mode, rdev) in KINDS {
        let new = NewNode {
            mode,
            uid: UID,
            gid: 5,
            rdev,
            target: b"../target",
        };
        let (node, made) = dir.create(name.as_bytes(), new).await?;
        assert_eq!((made.mode(), made.uid(), made.gid()), (mode, UID, 5));
        let mut attributes = Attributes::default();
        attributes.gid = Some(GID);
        (attributes.accessed, attributes.modified) = (Some(time(0x1000)), Some(time(0x2000)));
        node.set_attributes(attributes).await?;
    }
    Ok(())
}

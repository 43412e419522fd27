//! The record of writes and flushes that QEMU's `blklogwrites` driver keeps, in the format of Linux's `dm-log-writes`.

const SECTOR: usize = 512;
const FLAG_FLUSH: u64 = 1;

pub enum Request<'a> {
    Write { offset: u64, bytes: &'a [u8] },
    Flush,
}

/// The requests in the order in which the guest made them. The log's first sector is its header.
pub fn parse(log: &[u8]) -> Vec<Request<'_>> {
    let (mut rest, mut requests) = (&log[SECTOR..], Vec::new());
    while let Some((entry, after)) = rest.split_at_checked(SECTOR) {
        let [sector, sectors, flags] =
            [0, 1, 2].map(|index| u64::from_le_bytes(entry.as_chunks().0[index]));
        let bytes;
        (bytes, rest) = after.split_at(sectors as usize * SECTOR);
        requests.push(match flags & FLAG_FLUSH {
            0 => Request::Write {
                offset: sector * SECTOR as u64,
                bytes,
            },
            _ => Request::Flush,
        });
    }
    requests
}

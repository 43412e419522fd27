//! When a snapshot replaces the log.

/// The log is compacted when it would be this much longer than two snapshots.
const SLACK: u64 = 1 << 20;

/// Sizes in bytes, when a record is to be written.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// The log, without the record.
    pub log: u64,
    /// The record.
    pub record: u64,
    /// A snapshot that has the record's changes.
    pub data: u64,
}

/// The rule, and what it remembers of a failure.
pub struct Compaction {
    /// The bytes that the log and a snapshot can have together.
    room: u64,
    /// Those of the last compaction, if it has failed.
    failed: Option<Sizes>,
}

impl Compaction {
    /// For a log that has so many bytes of the disk for itself and a snapshot.
    pub fn new(room: u64) -> Self {
        Self { room, failed: None }
    }

    /// The most bytes that a snapshot may have. The log gets half of the room, so that a snapshot
    /// always fits beside it, and a fifth of that half is for the records between two compactions.
    pub fn max_data(&self) -> u64 {
        self.room / 5 * 2
    }

    /// Whether to write a snapshot instead of the record.
    pub fn is_due(&self, now: Sizes) -> bool {
        let is_long = now.log + now.record > (2 * now.data + SLACK).min(self.room / 2);
        // Neither holds on a disk that was too full when the log was opened.
        let fits = now.log + now.data <= self.room && now.data <= self.max_data();
        is_long && fits && self.failed.is_none_or(|then| self.may_retry(then, now))
    }

    /// Takes note of how a compaction has ended.
    pub fn ended(&mut self, sizes: Sizes, has_succeeded: bool) {
        self.failed = (!has_succeeded).then_some(sizes);
    }

    /// An attempt can write a whole snapshot before it fails, so not every record may make one.
    fn may_retry(&self, then: Sizes, now: Sizes) -> bool {
        let end = then.log + then.record;
        // The attempts get closer as the log nears the length at which no snapshot fits.
        let pause = then.data.min(self.room.saturating_sub(end + then.data)) / 2;
        // On a full disk the log cannot grow, and only a smaller snapshot can make room.
        now.log + now.record > end + pause || now.data < then.data / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;

    const MIB: u64 = 1 << 20;
    const ROOM: u64 = 100 * MIB;

    fn sizes(log: u64, data: u64) -> Sizes {
        let record = 1024;
        Sizes { log, record, data }
    }

    /// The lengths at which a growing log is compacted, if that always fails.
    fn attempts(data: u64) -> Vec<u64> {
        let mut compaction = Compaction::new(ROOM);
        Vec::from_iter((data..ROOM).step_by(1024).filter(|&log| {
            let is_due = compaction.is_due(sizes(log, data));
            if is_due {
                compaction.ended(sizes(log, data), false);
            }
            is_due
        }))
    }

    #[test]
    fn after_a_failure_the_log_first_grows_by_half_a_snapshot() {
        let lengths = attempts(10 * MIB).into_iter().map(|length| length / MIB);
        assert_eq!(
            Vec::from_iter(lengths.take(8)),
            [21, 26, 31, 36, 41, 46, 51, 56]
        );
    }

    #[test]
    fn attempts_stay_few_until_no_snapshot_fits() {
        let attempts = attempts(40 * MIB);
        assert!(attempts.len() < 20, "{} attempts", attempts.len());
        assert_eq!(
            (attempts[0], attempts.last()),
            (50 * MIB, Some(&(60 * MIB)))
        );
    }

    #[test]
    fn a_success_or_much_less_data_ends_the_pause() {
        let (mut compaction, full) = (Compaction::new(ROOM), sizes(30 * MIB, 10 * MIB));
        compaction.ended(full, false);
        assert!(!compaction.is_due(full));
        assert!(compaction.is_due(sizes(30 * MIB, 0)));
        compaction.ended(full, true);
        assert!(compaction.is_due(full));
    }
}

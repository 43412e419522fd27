//! The log's file: opening it, appending to it, and replacing it with a snapshot.

use redis_server::data::{Keyspace, Time};
use redis_server::log::{
    Compaction, Record, ReplayError, Sizes, Status, file_header, replay, snapshot,
};
use rel4::println;
use rel4_fs::{Dir, Error, File, OpenOptions, Result};

pub const NAME: &str = "redis.log";
/// A snapshot that is being written. It replaces the log only once it is whole and on the disk.
const NEW_NAME: &str = "redis.log.new";

pub struct Log {
    dir: Dir,
    file: File,
    generation: u32,
    compaction: Compaction,
    status: Status,
}

impl Log {
    /// Reads the log, or makes an empty one. If it cannot be used, no file is changed.
    pub async fn open(dir: Dir) -> Result<(Self, Keyspace), ReplayError<Error>> {
        // An earlier store may have ended with a rename on its way, which must come before the log is opened.
        dir.sync_all().await?;
        if !dir.try_exists(NAME).await? {
            write_snapshot(&dir, 1, &Keyspace::default(), 0).await?;
            dir.rename(NEW_NAME, NAME).await?;
        }
        let options = OpenOptions::new().read(true).write(true).clone();
        let mut file = dir.open_with(NAME, &options).await?;
        let replayed = replay(&mut file).await?;

        let torn = file.metadata().await?.len() - replayed.length;
        if torn != 0 {
            println!("redis-store: cutting a torn tail of {torn} bytes off {NAME}");
            file.set_len(replayed.length).await?;
        }
        remove_snapshot(&dir).await?;
        dir.sync_all().await?;

        let space = dir.space().await?.available + replayed.length;
        let log = Self {
            dir,
            file,
            generation: replayed.generation,
            // The file system needs some for itself.
            compaction: Compaction::new(space - space / 32),
            status: Status {
                length: replayed.length,
                ..Status::default()
            },
        };
        Ok((log, replayed.keyspace))
    }

    pub fn status(&self) -> Status {
        self.status
    }

    /// The most bytes that a snapshot may have.
    pub fn max_data(&self) -> usize {
        self.compaction.max_data() as usize
    }

    /// Puts a record's changes on the disk. `keyspace` has them already.
    ///
    /// Returns `false` if the disk is full, and the log as it was. After an error, the log may or
    /// may not have the changes.
    pub async fn commit(&mut self, record: &mut Record, keyspace: &Keyspace) -> Result<bool> {
        if record.is_empty() {
            return Ok(true);
        }
        let sizes = Sizes {
            log: self.status.length,
            record: record.len() as u64,
            data: keyspace.size().disk as u64,
        };
        if self.compaction.is_due(sizes) {
            let is_compacted = self.compact(keyspace, record.time()).await?;
            self.compaction.ended(sizes, is_compacted);
            if is_compacted {
                return Ok(true);
            }
        }
        self.append(record).await
    }

    /// Appends an empty record, so that damage to the one before it cannot pass for a torn tail.
    pub async fn close(mut self, time: Time) -> Result<()> {
        self.append(&mut Record::new(time)).await.map(drop)
    }

    async fn append(&mut self, record: &mut Record) -> Result<bool> {
        let end = self.status.length;
        let bytes = record.seal(self.generation, end);
        match self.file.write_all_at(bytes, end).await {
            Err(Error::StorageFull) => {
                self.file.set_len(end).await?;
                return self.file.sync_all().await.map(|()| false);
            }
            written => written?,
        }
        self.file.sync_data().await?;
        self.status.length += bytes.len() as u64;
        self.status.flushes += 1;
        Ok(true)
    }

    /// A power cut leaves either the old log or the new one.
    async fn compact(&mut self, keyspace: &Keyspace, time: Time) -> Result<bool> {
        let generation = self.generation.wrapping_add(1);
        let (file, length) = match write_snapshot(&self.dir, generation, keyspace, time).await {
            Err(Error::StorageFull) => return remove_snapshot(&self.dir).await.map(|()| false),
            written => written?,
        };
        self.dir.rename(NEW_NAME, NAME).await?;
        (self.file, self.generation, self.status.length) = (file, generation, length);
        self.dir.sync_all().await?;
        self.status.compactions += 1;
        Ok(true)
    }
}

/// Writes and flushes a new log under its temporary name, and returns it with its length.
async fn write_snapshot(
    dir: &Dir,
    generation: u32,
    keyspace: &Keyspace,
    time: Time,
) -> Result<(File, u64)> {
    let (file, header) = (dir.create(NEW_NAME).await?, file_header(generation));
    file.write_all_at(&header, 0).await?;
    let mut length = header.len() as u64;
    for record in snapshot(keyspace, time) {
        // Without memory, the snapshot is given up just as without disk space.
        let mut record = record.map_err(|_| Error::StorageFull)?;
        (file.write_all_at(record.seal(generation, length), length)).await?;
        length += record.len() as u64;
    }
    file.sync_all().await?;
    Ok((file, length))
}

async fn remove_snapshot(dir: &Dir) -> Result<()> {
    match dir.remove_file(NEW_NAME).await {
        Err(Error::NotFound) => Ok(()),
        removed => removed,
    }
}

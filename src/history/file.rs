//! The history on disk: JSON Lines in checksummed zstd frames, after a line that gives the format.
//!
//! Each flush ends a frame, so a killed run leaves whole frames and at most one torn one. A
//! reader stops quietly at a torn end, and the missing end record makes the run inconclusive.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Record;

pub const FILE_NAME: &str = "history.jsonl.zst";
pub const FORMAT: u32 = 1;

/// A frame ends early once it holds this much, which bounds the writer's memory.
const FRAME_BYTES: usize = 1 << 20;
/// Far above the longest record, which is the first: it holds the scenario.
const LONGEST_LINE: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write the history {}: {source}; free some space or choose another --out", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot read the history {}: {source}; give the folder of a run", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("the history {} is damaged at line {line}: {why}", path.display())]
    Damaged {
        path: PathBuf,
        line: u64,
        why: String,
    },
    #[error("the history {} has format {found}, and this drainproof reads up to {FORMAT}; upgrade it", path.display())]
    TooNew { path: PathBuf, found: u32 },
}

#[derive(Serialize, Deserialize)]
struct Header {
    drainproof_history: u32,
}

pub struct Writer {
    path: PathBuf,
    file: File,
    compressor: zstd::bulk::Compressor<'static>,
    lines: Vec<u8>,
}

impl Writer {
    /// Starts a history in `folder`. One that is already there is never overwritten.
    pub fn create(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE_NAME);
        let open = || {
            let mut compressor = zstd::bulk::Compressor::new(1)?;
            compressor.include_checksum(true)?;
            Ok((File::create_new(&path)?, compressor))
        };
        let (file, compressor) = match open() {
            Ok(opened) => opened,
            Err(source) => return Err(Error::Write { path, source }),
        };
        let mut writer = Self {
            path,
            file,
            compressor,
            lines: Vec::new(),
        };
        writer.add_line(&Header {
            drainproof_history: FORMAT,
        });
        Ok(writer)
    }

    pub fn append(&mut self, record: &Record) -> Result<(), Error> {
        self.add_line(record);
        if self.lines.len() >= FRAME_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn add_line(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.lines, value).expect("records are plain data");
        self.lines.push(b'\n');
    }

    /// Hands everything appended so far to the system.
    pub fn flush(&mut self) -> Result<(), Error> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let frame = self.compressor.compress(&self.lines);
        self.lines.clear();
        frame
            .and_then(|frame| self.file.write_all(&frame))
            .map_err(|source| Error::Write {
                path: self.path.clone(),
                source,
            })
    }
}

/// The records of a stored run, in the order of their arrival.
pub struct Reader {
    path: PathBuf,
    input: BufReader<zstd::Decoder<'static, BufReader<File>>>,
    text: Vec<u8>,
    line: u64,
    skips: fn(&[u8]) -> bool,
}

impl Reader {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE_NAME);
        let input = match File::open(&path).and_then(zstd::Decoder::new) {
            Ok(decoder) => BufReader::with_capacity(1 << 16, decoder),
            Err(source) => return Err(Error::Read { path, source }),
        };
        let mut reader = Self {
            path,
            input,
            text: Vec::new(),
            line: 0,
            skips: |_| false,
        };
        match reader.read::<Header>()? {
            Some(header) if header.drainproof_history <= FORMAT => Ok(reader),
            Some(header) => Err(Error::TooNew {
                path: reader.path,
                found: header.drainproof_history,
            }),
            None => Err(reader.damaged("it is empty")),
        }
    }

    /// Passes over the shards' records, which are nearly all, without parsing them.
    pub fn without_shards(mut self) -> Self {
        self.skips = is_a_shards;
        self
    }

    /// Passes over all but the samples, without parsing them.
    pub fn samples(mut self) -> Self {
        self.skips = |line| !is_a_sample(line);
        self
    }

    fn read<T: serde::de::DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        loop {
            self.text.clear();
            self.line += 1;
            let mut input = (&mut self.input).take(LONGEST_LINE);
            return match input.read_until(b'\n', &mut self.text) {
                Ok(0) => Ok(None),
                Ok(_) if (self.skips)(&self.text) => continue,
                Ok(_) => serde_json::from_slice(&self.text).map_err(|error| self.damaged(error)),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
                Err(error) => Err(self.damaged(error)),
            };
        }
    }

    /// The error for a history whose latest line makes no sense.
    pub fn damaged(&self, why: impl ToString) -> Error {
        Error::Damaged {
            path: self.path.clone(),
            line: self.line,
            why: why.to_string(),
        }
    }
}

/// A record's first field is a number, and its second is the shard if it has one.
fn is_a_shards(line: &[u8]) -> bool {
    let second = line.splitn(2, |byte| *byte == b',').nth(1);
    second.is_some_and(|rest| rest.starts_with(b"\"shard\""))
}

/// Only numbers come before a record's event, so the first object within it is that.
fn is_a_sample(line: &[u8]) -> bool {
    let event = line.splitn(3, |byte| *byte == b'{').nth(2);
    event.is_some_and(|event| event.starts_with(b"\"sample\""))
}

impl Iterator for Reader {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Event, Time};

    fn stored(frames: u64) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::create(folder.path()).unwrap();
        for at in (0..frames).map(Time) {
            let (shard, event) = (None, Event::Mark);
            writer.append(&Record { at, shard, event }).unwrap();
            writer.flush().unwrap();
        }
        folder
    }

    #[test]
    fn a_file_torn_at_any_byte_gives_a_prefix() {
        let folder = stored(4);
        let path = folder.path().join(FILE_NAME);
        let bytes = std::fs::read(&path).unwrap();
        let mut most = 0;
        for length in bytes.len() / 2..=bytes.len() {
            std::fs::write(&path, &bytes[..length]).unwrap();
            let reader = Reader::open(folder.path()).unwrap();
            let times: Vec<u64> = reader.map(|record| record.unwrap().at.0).collect();
            assert!(times.iter().copied().eq(0..times.len() as u64));
            assert!(times.len() >= most);
            most = times.len();
        }
        assert_eq!(most, 4);
    }

    #[test]
    fn a_changed_byte_is_damage() {
        let folder = stored(1);
        let path = folder.path().join(FILE_NAME);
        let mut bytes = std::fs::read(&path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(&path, bytes).unwrap();
        let read = Reader::open(folder.path()).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        assert!(matches!(read, Err(Error::Damaged { .. })));
    }

    #[test]
    fn a_later_format_is_refused_and_a_history_is_never_overwritten() {
        let folder = stored(1);
        assert!(Writer::create(folder.path()).is_err());
        let later = zstd::encode_all(&b"{\"drainproof_history\":2}\n"[..], 1).unwrap();
        std::fs::write(folder.path().join(FILE_NAME), later).unwrap();
        let opened = Reader::open(folder.path());
        assert!(matches!(opened, Err(Error::TooNew { found: 2, .. })));
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn a_mangled_file_never_gives_more_than_was_stored(at: proptest::sample::Index, junk: Vec<u8>) {
            let folder = stored(4);
            let path = folder.path().join(FILE_NAME);
            let mut bytes = std::fs::read(&path).unwrap();
            let at = at.index(bytes.len());
            bytes[at..].iter_mut().zip(junk).for_each(|(byte, junk)| *byte = junk);
            std::fs::write(&path, bytes).unwrap();
            let records = Reader::open(folder.path()).into_iter().flatten();
            proptest::prop_assert!(records.map_while(Result::ok).take(5).count() <= 4);
        }
    }
}

//! Temporary files, which hold all that grows with the size of an import. They have no names, so
//! nothing is left of them however the process ends.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Write},
    marker::PhantomData,
    ops::Range,
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{Encoded, ServerError, semantics::codec::Section};

/// How many records are sorted in memory at a time.
const RUN_LENGTH: usize = 50_000;

/// For any failure of a temporary file.
pub(super) fn failed(error: io::Error) -> ServerError {
    let folder = std::env::temp_dir();
    ServerError::new(format!(
        "cannot use a temporary file in {}: {error}; set TMPDIR to a folder with room for twice the source",
        folder.display()
    ))
}

/// A file that is first written, and then read.
pub(super) struct Spool {
    writer: BufWriter<File>,
    length: u64,
}

impl Spool {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            writer: BufWriter::with_capacity(1 << 16, tempfile::tempfile()?),
            length: 0,
        })
    }

    /// Where the next bytes will go.
    pub(super) fn position(&self) -> u64 {
        self.length
    }

    /// Gives where the bytes are.
    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<Range<u64>> {
        self.writer.write_all(bytes)?;
        let start = self.length;
        self.length += bytes.len() as u64;
        Ok(start..self.length)
    }

    /// Adds a line for [`Records`] to read.
    pub(super) fn push(&mut self, record: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        self.append(&line).map(drop)
    }

    pub(super) fn finish(self) -> io::Result<File> {
        Ok(self.writer.into_inner()?)
    }
}

/// The object whose JSON was appended at `range`.
pub(super) fn object_at(file: &File, range: Range<u64>) -> io::Result<Encoded> {
    let mut json = Vec::new();
    Section::append(file, range, &mut json)?;
    Encoded::from_json(str::from_utf8(&json).map_err(io::Error::other)?).map_err(io::Error::other)
}

pub(super) struct Records<'a, T> {
    reader: BufReader<Section<'a>>,
    record: PhantomData<T>,
}

impl<'a, T: DeserializeOwned> Records<'a, T> {
    pub(super) fn within(file: &'a File, range: Range<u64>) -> Self {
        Self {
            reader: Section::buffered(file, range),
            record: PhantomData,
        }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<T>> {
        let mut line = String::new();
        match self.reader.read_line(&mut line)? {
            0 => Ok(None),
            _ => Ok(Some(serde_json::from_str(&line)?)),
        }
    }
}

/// Sorts more records than fit in memory: it writes sorted runs, and then merges them.
pub(super) struct Sorter<T> {
    pending: Vec<T>,
    spool: Spool,
    runs: Vec<Range<u64>>,
}

impl<T: Ord + Serialize + DeserializeOwned> Sorter<T> {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            pending: Vec::new(),
            spool: Spool::new()?,
            runs: Vec::new(),
        })
    }

    pub(super) fn push(&mut self, record: T) -> io::Result<()> {
        self.pending.push(record);
        if self.pending.len() < RUN_LENGTH {
            Ok(())
        } else {
            self.end_run()
        }
    }

    fn end_run(&mut self) -> io::Result<()> {
        let start = self.spool.length;
        self.pending.sort_unstable();
        self.pending
            .drain(..)
            .try_for_each(|record| self.spool.push(&record))?;
        self.runs.push(start..self.spool.length);
        Ok(())
    }

    /// Gives `visit` every record in order.
    pub(super) fn finish(
        mut self,
        mut visit: impl FnMut(T) -> Result<(), ServerError>,
    ) -> Result<(), ServerError> {
        self.end_run().map_err(failed)?;
        let file = self.spool.finish().map_err(failed)?;
        let mut runs: Vec<Records<'_, T>> = self
            .runs
            .into_iter()
            .map(|run| Records::within(&file, run))
            .collect();
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(
                run.next()
                    .map_err(failed)?
                    .map(|record| Reverse((record, index))),
            );
        }
        while let Some(Reverse((record, index))) = heads.pop() {
            visit(record)?;
            heads.extend(
                runs[index]
                    .next()
                    .map_err(failed)?
                    .map(|record| Reverse((record, index))),
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_runs_come_out_in_one_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut numbers: Vec<u16> = (0..2 * RUN_LENGTH + 7).map(|_| random.u16(..)).collect();
        let mut sorter = Sorter::new().unwrap();
        numbers
            .iter()
            .for_each(|number| sorter.push(*number).unwrap());
        let mut sorted = Vec::new();
        let keep = |number| {
            sorted.push(number);
            Ok(())
        };
        sorter.finish(keep).unwrap();
        numbers.sort_unstable();
        assert_eq!(sorted, numbers);
    }
}

//! Reading part of a file.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    ops::Range,
};

/// Keeps its own position, so one thread can read several sections of one file in turns.
pub(crate) struct Section<'a> {
    file: &'a File,
    left: Range<u64>,
}

impl<'a> Section<'a> {
    pub(crate) fn buffered(file: &'a File, range: Range<u64>) -> BufReader<Self> {
        BufReader::with_capacity(1 << 14, Self { file, left: range })
    }

    /// Adds all of `range` to `bytes`.
    pub(crate) fn append(file: &'a File, range: Range<u64>, bytes: &mut Vec<u8>) -> io::Result<()> {
        let filled = bytes.len();
        bytes.resize(filled + (range.end - range.start) as usize, 0);
        Self { file, left: range }.read_exact(&mut bytes[filled..])
    }
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.left.start))?;
        let count = self
            .file
            .take(self.left.end - self.left.start)
            .read(buffer)?;
        self.left.start += count as u64;
        Ok(count)
    }
}

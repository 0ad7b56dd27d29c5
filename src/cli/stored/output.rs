//! Where `export` and `backup` write.

use std::{
    fs::File,
    io::{self, Seek, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

pub(in crate::cli) enum Output {
    /// Standard output, a pipe or a device, which is written to and never replaced.
    Stream(Box<dyn Write + Send>),
    /// The same, by way of a compressed file with no name.
    Spooled {
        spool: zstd::Encoder<'static, File>,
        stream: Box<dyn Write + Send>,
    },
    /// A file that only its owner can read. It takes the place of `path` once it is whole.
    Draft { draft: NamedTempFile, path: PathBuf },
}

impl Output {
    pub(in crate::cli) const DRAFT_PREFIX: &str = ".draft-";

    /// `-` is standard output.
    pub(in crate::cli) fn create(path: &Path) -> io::Result<Self> {
        if path.as_os_str() == "-" {
            return Ok(Self::Stream(Box::new(io::stdout())));
        }
        if path.exists() && !path.is_file() {
            return Ok(Self::Stream(Box::new(File::create(path)?)));
        }
        let path = std::path::absolute(path)?;
        let draft = tempfile::Builder::new()
            .prefix(Self::DRAFT_PREFIX)
            .tempfile_in(path.parent().unwrap_or(&path))?;
        Ok(Self::Draft { draft, path })
    }

    /// Keeps what is written until [`finish`](Self::finish), so that a slow reader does not hold up the writer.
    pub(in crate::cli) fn spooled(self) -> io::Result<Self> {
        let Self::Stream(stream) = self else {
            return Ok(self);
        };
        let file = tempfile::tempfile().map_err(|error| {
            io::Error::other(format!(
                "{error}: set TMPDIR to a folder that can be written"
            ))
        })?;
        let spool = zstd::Encoder::new(file, 1)?;
        Ok(Self::Spooled { spool, stream })
    }

    /// Gives a stream these bytes, in place of what was spooled for it.
    pub(in crate::cli) fn abandon(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stream(mut stream) | Self::Spooled { mut stream, .. } => {
                stream.write_all(bytes).and_then(|()| stream.flush())
            }
            Self::Draft { .. } => Ok(()),
        }
    }

    /// What to call `path` in a message.
    pub(in crate::cli) fn name(path: &Path) -> String {
        if path.as_os_str() == "-" {
            "standard output".into()
        } else {
            path.display().to_string()
        }
    }

    /// Without this, a draft is removed and its path is left as it was.
    pub(in crate::cli) fn finish(self) -> io::Result<()> {
        match self {
            Self::Stream(mut stream) => stream.flush(),
            Self::Spooled { spool, mut stream } => {
                let mut file = spool.finish()?;
                file.rewind()?;
                zstd::stream::copy_decode(file, &mut stream)?;
                stream.flush()
            }
            Self::Draft { draft, path } => {
                draft.as_file().sync_all()?;
                draft.persist(path)?;
                Ok(())
            }
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Stream(stream) => stream.write(bytes),
            Self::Spooled { spool, .. } => spool.write(bytes),
            Self::Draft { draft, .. } => draft.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Stream(stream) => stream.flush(),
            Self::Spooled { spool, .. } => spool.flush(),
            Self::Draft { draft, .. } => draft.flush(),
        }
    }
}

//! Opens the `.tar.gz` of Velero and of Ark up to 0.10, whose entries come in no order and have no index.

use std::io::{self, BufWriter, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;

use super::{Reader, Source, Writer, frame, index, reader::Contents, tarball};

/// tar pads its end to a whole record. Far more than that is not padding.
const MAX_PADDING: u64 = 1 << 20;

impl Reader {
    /// Rewrites the archive as frames under `scratch`. With `salvage`, what precedes the first flaw is kept.
    pub(crate) fn open_gzip(input: impl Read, scratch: &Path, salvage: bool) -> Result<Self> {
        let spool = || {
            let file = tempfile::tempfile_in(scratch);
            file.map(BufWriter::new).with_context(|| format!("cannot write to {}", scratch.display()))
        };
        let mut writer = Writer::new(spool()?, spool()?)?;
        let mut contents = Contents::default();
        let mut tar = MultiGzDecoder::new(input);
        let walked = tarball::walk(&mut tar, |entry| match frame::admit(&entry) {
            Ok(()) => writer.add(&entry),
            Err(_) if salvage => {
                contents.lost.push(entry.key.to_string());
                Ok(())
            }
            Err(error) => Err(error),
        });
        match walked.and_then(|()| check_end(tar)) {
            Err(error) if salvage => contents.lost.push(format!("any objects after a flaw in the archive ({error:#})")),
            result => result?,
        }

        let (archive, index) = writer.finish()?;
        let archive = Source::from_file(archive.into_inner()?, None)?;
        index::walk(&Source::from_file(index.into_inner()?, None)?, |line| {
            let entries = line.frame.read(&archive)?;
            contents.add(line.frame, &entries);
            Ok(())
        })?;
        ensure!(!contents.is_empty() || contents.lost.is_empty(), "no part of the archive is intact");
        contents.into_reader(archive)
    }
}

/// gzip compares its checksum, the only one that these archives have, on reaching the end.
fn check_end(rest: impl Read) -> Result<()> {
    let padding = io::copy(&mut rest.take(MAX_PADDING), &mut io::sink())?;
    ensure!(padding < MAX_PADDING, "data follows the end of the archive");
    Ok(())
}

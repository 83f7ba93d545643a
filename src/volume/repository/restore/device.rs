//! Writes the image of a raw block device through a helper container. Every call blocks.
//!
//! A new device need not read as zeros, so the image's zeros cannot be passed over. The helper makes them itself, and
//! only where it finds something else, which keeps a thin volume thin.

use std::io::Write;
use std::mem::take;
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};

use super::checks::Restore;
use super::sparse::solid_parts;
use crate::store::Damage;
use crate::threads::lock;
use crate::volume::repository::entry::{Entry, Kind};
use crate::volume::repository::options::ExistingFiles;
use crate::volume::repository::results::NotEmpty;
use crate::volume::repository::shell::device::{Device, IMAGE};
use crate::volume::repository::snapshot::{Snapshot, WHOLE_FILE};

/// The bytes of one command, which is what a broken stream repeats.
const BATCH: u64 = 256 << 20;
/// Zeros are checked, and written, in ranges of up to this.
const BLANK: u64 = 16 << 20;

/// Reads lines of a verb, an offset and a length. So many bytes follow a line that says `data`.
const WRITE: &str = r#"
put() { dd of="$device" bs=256k seek="$1" count="$2" iflag=fullblock,count_bytes oflag=seek_bytes conv=notrunc status=none; }
while read -r verb at bytes || exit; [ "$verb" != end ]; do
    case $verb in
    data) put "$at" "$bytes" ;;
    hole) is_blank "$at" "$bytes" || put "$at" "$bytes" </dev/zero ;;
    zeros) put "$at" "$bytes" </dev/zero ;;
    *) false ;;
    esac || exit
done
sync "$device"
"#;

/// Makes the checks, and changes nothing.
pub(crate) fn prepare(restore: &Restore, device: &Device) -> Result<()> {
    let (snapshot, stop) = (&*restore.snapshot, restore.snapshot.stop());
    let (image, size) = (image_of(snapshot)?, device.stat(true, stop)?.size);
    ensure!(
        image.size <= size,
        "the saved device has {} bytes, and this one {size}; enlarge the volume, or restore into a larger PVC",
        image.size
    );
    match restore.options.existing_files {
        ExistingFiles::Refuse => {
            for Range { start, end } in split(0..image.size, BATCH) {
                let found = device.output(&format!("is_blank {start} {} || echo data", end - start), stop)?;
                ensure!(found.is_empty(), NotEmpty::Device);
            }
        }
        ExistingFiles::Replace => {
            let read = snapshot.read(&image, WHOLE_FILE, &|_, _| Ok(()));
            read.context("the snapshot cannot be read").context("the volume was left as it is")?;
        }
        ExistingFiles::Discard => {}
    }
    Ok(())
}

/// What lies beyond the image on a larger device is left as it is.
pub(crate) fn write(restore: &Restore, device: &Device) -> Result<()> {
    let image = image_of(&*restore.snapshot)?;
    let mut batches = split(0..image.size, BATCH);
    batches.try_for_each(|range| write_batch(restore, device, &image, &range)).context("cannot fill the device")
}

fn image_of(snapshot: &dyn Snapshot) -> Result<Entry> {
    match &snapshot.list(snapshot.root())?.take(2).collect::<Result<Vec<_>>>()?[..] {
        [only] if only.kind == Kind::File && only.name == IMAGE => Ok(only.clone()),
        _ => bail!("the snapshot holds files, and not the image of a device; restore it with volumeMode Filesystem"),
    }
}

fn write_batch(restore: &Restore, device: &Device, image: &Entry, range: &Range<u64>) -> Result<()> {
    let (Restore { snapshot, options, progress }, counted) = (restore, Mutex::new(0));
    let sent = device.shell.check(&device.script(WRITE), snapshot.stop(), |session| {
        progress.remove_bytes(take(&mut *lock(&counted)));
        let (session, written) = (Mutex::new(session), Mutex::new(Vec::new()));
        let size = snapshot.read(image, range.clone(), &|start, bytes| {
            for part in solid_parts(bytes, true).into_iter().filter(|part| !part.is_empty()) {
                let (mut session, at) = (lock(&session), start + part.start as u64);
                lock(&written).push(at..start + part.end as u64);
                writeln!(session, "data {at} {}", part.len())?;
                session.write_all(&bytes[part])?;
            }
            *lock(&counted) += bytes.len() as u64;
            progress.add_bytes(bytes.len() as u64);
            Ok(())
        })?;
        ensure!(size == image.size, Damage(format!("the image has {size} of its {} bytes", image.size)));
        let (mut session, verb) = (lock(&session), if options.sparse { "hole" } else { "zeros" });
        for Range { start, end } in gaps(range, take(&mut *lock(&written))).flat_map(|gap| split(gap, BLANK)) {
            writeln!(session, "{verb} {start} {}", end - start)?;
        }
        Ok(writeln!(session, "end")?)
    });
    sent.map(drop)
}

fn split(Range { start, end }: Range<u64>, most: u64) -> impl Iterator<Item = Range<u64>> {
    (start..end).step_by(most as usize).map(move |at| at..end.min(at + most))
}

/// What `parts` leave of `whole`. Some may be empty.
fn gaps(whole: &Range<u64>, mut parts: Vec<Range<u64>>) -> impl Iterator<Item = Range<u64>> {
    parts.sort_unstable_by_key(|part| part.start);
    parts.push(whole.end..whole.end);
    parts.into_iter().scan(whole.start, |at, part| Some(std::mem::replace(at, part.end)..part.start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_that_was_not_sent_is_made_zero() {
        let zeroed = gaps(&(10..40), vec![30..32, 10..12, 12..20]).flat_map(|gap| split(gap, 8));
        assert_eq!(Vec::from_iter(zeroed), [20..28, 28..30, 32..40]);
    }
}

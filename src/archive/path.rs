//! Where an object goes in the tar: Velero's inner layout.

use anyhow::{Result, bail, ensure};

use super::{ItemKey, sha256};

/// What file systems allow, so that `tar x` can write every entry.
const MAX_FILE_NAME: usize = 255;
const EXTENSION: &str = ".json";
/// Parts a shortened name from its hash. No object's name may contain it, so the two kinds never collide.
pub(super) const HASH_MARK: char = '%';
const HASH_DIGITS: usize = 32;

pub(super) fn of(key: &ItemKey) -> String {
    let (resource, stem) = (&key.resource, file_stem(&key.name));
    match key.namespace.as_str() {
        "" => format!("resources/{resource}/cluster/{stem}{EXTENSION}"),
        namespace => format!("resources/{resource}/namespaces/{namespace}/{stem}{EXTENSION}"),
    }
}

/// The name itself, unless it is too long for a file or holds control characters.
pub(super) fn file_stem(name: &str) -> String {
    if name.len() + EXTENSION.len() <= MAX_FILE_NAME && !name.contains(char::is_control) {
        return name.to_owned();
    }
    let room = MAX_FILE_NAME - EXTENSION.len() - HASH_DIGITS - 1;
    let start = name[..name.floor_char_boundary(room)].replace(char::is_control, "_");
    format!("{start}{HASH_MARK}{}", &sha256(name.as_bytes())[..HASH_DIGITS])
}

/// Splits a path into its parts, refusing one that could lead out of the folder it is unpacked in.
pub(super) fn parts(path: &str) -> Result<Vec<&str>> {
    ensure!(!path.starts_with('/'), "the path is absolute");
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    ensure!(!parts.contains(&".."), "the path contains \"..\"");
    Ok(parts)
}

/// The key of the object at a path, with the file's stem for its name. `None` for a file that is not to be restored.
pub(super) fn key(parts: &[&str]) -> Result<Option<ItemKey>> {
    let (resource, namespace, file) = match *parts {
        ["resources", resource, "cluster", file] => (resource, "", file),
        ["resources", resource, "namespaces", namespace, file] => (resource, namespace, file),
        // Velero stores each object again under its API version.
        ["resources", _, _, "cluster", _] | ["resources", _, _, "namespaces", _, _] | ["metadata", _] => {
            return Ok(None);
        }
        _ => bail!("the path is not part of a backup's layout"),
    };
    let Some(stem) = file.strip_suffix(EXTENSION) else { bail!("the path does not end in {EXTENSION}") };
    Ok(Some(ItemKey::new(resource, namespace, stem)))
}

//! Writes an archive as Velero's `.tar.gz`, in its format 1.1.0.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result, anyhow};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Deserialize;
use tar::{Builder, EntryType, Header};

use super::{Entry, ItemKey, Reader, path};

pub(crate) const FORMAT_VERSION: &str = "1.1.0";
/// Velero unpacks an archive, and gives each folder the mode of the first file in it. So files must be searchable.
const MODE: u32 = 0o700;

/// The names of the objects of each `apiVersion/Kind`, as `velero backup describe --details` shows them.
pub(crate) type ResourceList = BTreeMap<String, Vec<String>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Type {
    api_version: String,
    #[serde(default)]
    kind: String,
}

impl Reader {
    /// The same archive always gives the same bytes.
    pub(crate) fn write_velero(&self, output: impl Write) -> Result<ResourceList> {
        let mut tar = Builder::new(GzEncoder::new(output, Compression::default()));
        append(&mut tar, "metadata/version", format!("{FORMAT_VERSION}\n").as_bytes())?;
        let mut list = ResourceList::new();
        for entry in self.resources().iter().flat_map(|(resource, _)| self.entries(resource)) {
            let Entry { key, json } = entry?;
            let Type { api_version, kind } =
                serde_json::from_slice(&json).map_err(|_| anyhow!("{key} does not say what kind it is"))?;
            for path in paths(&key, &api_version) {
                append(&mut tar, &path, &json).with_context(|| format!("cannot write {key}"))?;
            }
            let name = if key.namespace.is_empty() { key.name } else { format!("{}/{}", key.namespace, key.name) };
            list.entry(format!("{api_version}/{kind}")).or_default().push(name);
        }
        tar.into_inner()?.finish()?.flush()?;
        list.values_mut().for_each(|names| names.sort_unstable());
        Ok(list)
    }
}

/// Velero reads the first, or with its feature `EnableAPIGroupVersions` the second.
fn paths(key: &ItemKey, api_version: &str) -> [String; 2] {
    let version = api_version.rsplit('/').next().unwrap_or_default();
    let versioned = ItemKey { resource: format!("{}/{version}-preferredversion", key.resource), ..key.clone() };
    [path::of(key), path::of(&versioned)]
}

fn append(tar: &mut Builder<impl Write>, path: &str, content: &[u8]) -> std::io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::Regular);
    header.set_size(content.len() as u64);
    header.set_mode(MODE);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    tar.append_data(&mut header, path, content)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(resource: &str, api_version: &str, kind: &str, namespace: &str, name: &str) -> Entry {
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}});
        Entry { key: ItemKey::new(resource, namespace, name), json: object.to_string().into() }
    }

    #[test]
    fn each_object_is_written_twice_and_read_back_once() {
        let long = "n".repeat(253);
        let entries = vec![
            entry("configmaps", "v1", "ConfigMap", "shop", &long),
            entry("deployments.apps", "apps/v1", "Deployment", "shop", "web"),
            entry("namespaces", "v1", "Namespace", "", "shop"),
        ];
        let mut bytes = Vec::new();
        let list = Reader::from_entries(entries.clone()).unwrap().write_velero(&mut bytes).unwrap();
        assert_eq!((&list["apps/v1/Deployment"][0][..], &list["v1/Namespace"][0][..]), ("shop/web", "shop"));

        let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(&bytes[..]));
        let paths: Vec<_> = tar.entries().unwrap().map(|file| file.unwrap().path().unwrap().into_owned()).collect();
        assert_eq!(paths.len(), 7);
        assert!(paths.iter().flatten().all(|part| part.len() <= 255));
        assert!(paths.contains(&"resources/deployments.apps/v1-preferredversion/namespaces/shop/web.json".into()));

        let back = Reader::open_gzip(&bytes[..], &std::env::temp_dir(), false).unwrap();
        for entry in entries {
            assert_eq!(back.get(&entry.key).unwrap(), Some(entry));
        }
    }
}

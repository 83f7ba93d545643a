//! Helm's record of a release, made safe for a copy in another namespace.
//!
//! `helm upgrade`, `rollback` and `uninstall` act on the namespace and the manifests that the record holds, wherever
//! the record itself is kept. So a copy's record must name nothing of its original's.

use std::collections::{BTreeSet, HashMap};
use std::io::{Read, Write};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use regex::Regex;
use serde_json::Value;

use super::namespace_mapping::Mapping;
use crate::cluster::Discovery;
use crate::json::{self, label, set, text};
use crate::kinds::{CONFIG_MAPS, NAMESPACES, SECRETS};

/// A record is at most 1 MiB when it is packed, and real ones unpack to a few.
const MAX_RECORD: u64 = 64 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The type and scope of each kind, by its group and name.
#[derive(Debug, Default)]
pub(crate) struct Kinds(HashMap<(String, String), (String, bool)>);

impl Kinds {
    pub(crate) fn served(discovery: &Discovery) -> Self {
        Self(discovery.types().map(|of| ((of.group.clone(), of.kind.clone()), (of.id(), of.namespaced))).collect())
    }

    /// Learns the kind of an archived CRD, unless the cluster serves it.
    pub(crate) fn learn(&mut self, crd: &Value) {
        let key = (text(crd, "spec/group").to_owned(), text(crd, "spec/names/kind").to_owned());
        self.0.entry(key).or_insert((json::name(crd).to_owned(), crd["spec"]["scope"] == "Namespaced"));
    }

    fn of(&self, object: &Value) -> Option<&(String, bool)> {
        let group = text(object, "apiVersion").rsplit_once('/').map_or("", |(group, _)| group);
        self.0.get(&(group.to_owned(), text(object, "kind").to_owned()))
    }
}

pub(crate) fn is_record(resource: &str, object: &Value) -> bool {
    match resource {
        SECRETS => object["type"] == "helm.sh/release.v1",
        CONFIG_MAPS => label(object, "owner") == Some("helm") && object["data"]["release"].is_string(),
        _ => false,
    }
}

/// Maps a record that is still in its source namespace. Gives the objects that were taken out of it.
pub(crate) fn map_record(resource: &str, record: &mut Value, mapping: &Mapping, kinds: &Kinds) -> Result<Vec<String>> {
    let mut release = unpack(resource, text(record, "data/release"))?;
    let release_namespace = Some(text(&release, "namespace"))
        .filter(|release_namespace| !release_namespace.is_empty())
        .unwrap_or(json::namespace(record));
    let mut copy = Mapper { mapping, kinds, release_namespace: release_namespace.to_owned(), removed: BTreeSet::new() };
    // A record that was itself copied by an earlier Ark still names the first namespace.
    let own_mapping;
    if copy.release_namespace != json::namespace(record) {
        let mut pairs = mapping.0.clone();
        pairs.insert(copy.release_namespace.clone(), mapping.target(json::namespace(record)).to_owned());
        own_mapping = Mapping(pairs);
        copy.mapping = &own_mapping;
    }
    let manifest = copy.manifest(text(&release, "manifest"))?;
    set(&mut release, "", "manifest", manifest);
    set(&mut release, "", "namespace", copy.mapping.target(&copy.release_namespace));
    if let Some(Value::Array(hooks)) = release.get_mut("hooks") {
        for hook in hooks.iter_mut() {
            let manifest = copy.manifest(text(hook, "manifest"))?;
            set(hook, "", "manifest", manifest);
        }
        hooks.retain(|hook| !text(hook, "manifest").is_empty());
    }
    set(record, "data", "release", pack(resource, &release)?);
    Ok(copy.removed.into_iter().collect())
}

/// Helm encodes a record in base64, and a Secret's values are in base64 besides.
fn unpack(resource: &str, value: &str) -> Result<Value> {
    let mut bytes = BASE64_STANDARD.decode(value)?;
    if resource == SECRETS {
        bytes = BASE64_STANDARD.decode(bytes)?;
    }
    if bytes.starts_with(&GZIP_MAGIC) {
        let packed = std::mem::take(&mut bytes);
        GzDecoder::new(&packed[..]).take(MAX_RECORD + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_RECORD, "it unpacks to more than {} MiB", MAX_RECORD >> 20);
    }
    json::parse(&bytes).ok().filter(Value::is_object).context("it holds no release")
}

fn pack(resource: &str, release: &Value) -> Result<String> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::best());
    packer.write_all(release.to_string().as_bytes())?;
    let value = BASE64_STANDARD.encode(packer.finish()?);
    Ok(if resource == SECRETS { BASE64_STANDARD.encode(value) } else { value })
}

struct Mapper<'a> {
    mapping: &'a Mapping,
    kinds: &'a Kinds,
    /// The namespace of the objects that name none.
    release_namespace: String,
    removed: BTreeSet<String>,
}

impl Mapper<'_> {
    /// A document that needs no change keeps its text. One that does is written as JSON, which is YAML too.
    fn manifest(&mut self, manifest: &str) -> Result<String> {
        static SEPARATOR: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| Regex::new(r"(?m)^---[ \t]*\r?\n?"));
        let mut kept = String::new();
        for document in SEPARATOR.as_ref().map_err(Clone::clone)?.split(manifest) {
            let Some(saved) = parse(document)? else { continue };
            let mut object = saved.clone();
            if !self.keep(&mut object) {
                continue;
            }
            kept.push_str("---\n");
            if object == saved {
                kept.push_str(document);
            } else {
                kept.extend(document.split_inclusive('\n').take_while(|line| line.starts_with('#')));
                kept.push_str(&format!("{object:#}"));
            }
            kept.extend((!kept.ends_with('\n')).then_some('\n'));
        }
        Ok(kept)
    }

    /// Maps an object, and says whether the copy has one of its own.
    fn keep(&mut self, object: &mut Value) -> bool {
        if text(object, "kind").ends_with("List")
            && let Some(Value::Array(items)) = object.get_mut("items")
        {
            items.retain_mut(|item| self.keep(item));
            return !items.is_empty();
        }
        let namespace = Some(json::namespace(object)).filter(|own| !own.is_empty()).unwrap_or(&self.release_namespace);
        let copied = self.kinds.of(object).filter(|(resource, namespaced)| match namespaced {
            true => self.mapping.moves(namespace),
            false => resource == NAMESPACES && self.mapping.moves(json::name(object)),
        });
        match copied {
            Some((resource, _)) => drop(self.mapping.apply(resource, object)),
            None => drop(self.removed.insert(format!("{} {}", text(object, "kind"), json::name(object)))),
        }
        copied.is_some()
    }
}

/// Reads YAML as Helm does: in version 1.1, where `0644` is octal, and with the last of two equal keys winning.
fn parse(document: &str) -> Result<Option<Value>> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
    };
    let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(document, options)?;
    ensure!(documents.len() <= 1, "its manifest has documents that are not parted by `---`");
    Ok(documents.pop().filter(|document| !document.is_null()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mapped(resource: &str, release_namespace: &str, manifest: &str) -> (Value, Vec<String>) {
        let mut kinds = Kinds::default();
        for (kind, scope) in [("Near", "Namespaced"), ("Wide", "Cluster")] {
            kinds.learn(&json!({"spec": {"group": "x.io", "names": {"kind": kind}, "scope": scope}}));
        }
        let release = json!({"namespace": release_namespace, "manifest": manifest, "hooks": [{"manifest": manifest}]});
        let mut record =
            json!({"metadata": {"namespace": "prod"}, "data": {"release": pack(resource, &release).unwrap()}});
        let mapping = Mapping([("prod".into(), "staging".into())].into());
        let removed = map_record(resource, &mut record, &mapping, &kinds).unwrap();
        (unpack(resource, text(&record, "data/release")).unwrap(), removed)
    }

    fn document(kind: &str, name: &str, namespace: &str) -> String {
        format!(
            "---\n# Source: {name}\napiVersion: x.io/v1\nkind: {kind}\nmetadata: {{name: {name}, namespace: '{namespace}'}}\n"
        )
    }

    #[test]
    fn a_copys_record_names_only_the_copys_objects() {
        let own = [document("Near", "plain", ""), document("Near", "named", "prod") + "mode: 0644\nmode: 0755\n"];
        let others =
            [document("Wide", "role", "prod"), document("Near", "far", "monitoring"), document("Gone", "old", "")];
        for resource in [SECRETS, CONFIG_MAPS] {
            let (release, removed) = mapped(resource, "prod", &(own.concat() + &others.concat()));
            assert_eq!(removed, ["Gone old", "Near far", "Wide role"]);
            assert_eq!(
                (&release["namespace"], &release["hooks"][0]["manifest"]),
                (&json!("staging"), &release["manifest"])
            );
            let named = text(&release, "manifest").strip_prefix(&own[0]).unwrap();
            assert!(named.starts_with("---\n# Source: named\n"), "{named}");
            let named = parse(named).unwrap().unwrap();
            assert_eq!((json::namespace(&named), &named["mode"]), ("staging", &json!(0o755)));
        }
    }

    #[test]
    fn a_hook_that_is_not_the_copys_own_goes() {
        assert_eq!(mapped(SECRETS, "prod", &document("Wide", "role", "")).0["hooks"], json!([]));
    }

    #[test]
    fn a_record_that_names_another_namespace_than_its_own_is_put_right() {
        let (release, _) = mapped(SECRETS, "first", &document("Near", "named", "first"));
        assert!(!release.to_string().contains("first"), "{release}");
    }
}

//! `ark backup cat`.

use anyhow::{Context as _, Result, bail};
use serde_json::Value;

use crate::archive::ItemKey;
use crate::cli::context::Context;
use crate::cli::download::Contents;
use crate::cli::flags::names_of;
use crate::cli::output::{self, Format};
use crate::filter::typo_distance;
use crate::restore::plan::resource_names::parse_key;

/// Print one object from a backup, exactly as it was saved. A Secret's values are shown
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ark backup cat shop configmaps/shop/settings")]
pub(crate) struct Cat {
    /// The name of the backup
    backup: String,
    /// The object, as `resource/namespace/name`, or `resource/name` if it has no namespace
    object: String,
    /// `json` for JSON; anything else prints YAML
    #[arg(short, long, value_enum, ignore_case = true, default_value = "yaml")]
    output: Format,
}

impl Cat {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let typed = parse_key(&self.object)?;
        let contents = Contents::open(cx, &self.backup).await?;
        let entry = match contents.get(&typed).await? {
            Some(entry) => entry,
            None => {
                let key = self.resolve(typed, &contents.keys().await?)?;
                contents
                    .get(&key)
                    .await?
                    .with_context(|| format!("{key} is in the backup's index, but not in its archive"))?
            }
        };
        let object: Value = crate::json::parse(&entry.json).with_context(|| format!("{} is not JSON", entry.key))?;
        output::print(self.output, &object)
    }

    /// The key that was meant by one with a short or singular type.
    fn resolve(&self, typed: ItemKey, keys: &[ItemKey]) -> Result<ItemKey> {
        let resource = names_of(keys).resolve(&typed.resource).unwrap_or(&typed.resource).to_owned();
        let key = ItemKey { resource, ..typed };
        if keys.contains(&key) {
            return Ok(key);
        }
        let alike = keys
            .iter()
            .filter(|other| other.resource == key.resource && typo_distance(&key.name, &other.name).is_some());
        match alike.min_by_key(|other| (other.name != key.name, other.namespace != key.namespace)) {
            Some(other) => bail!("backup {:?} holds no {key}; did you mean {other}?", self.backup),
            None => bail!("backup {:?} holds no {key}; `ark backup ls` shows what it holds", self.backup),
        }
    }
}

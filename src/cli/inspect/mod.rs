//! Looking before acting: `ark backup ls`, `cat` and `diff`, and the plan of a dry run.

mod contents;
mod diff;
mod live;
mod plan;

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;

use self::contents::Contents;
pub(super) use self::diff::Diff;
pub(super) use self::plan::print_dry_run;
use super::context::Context;
use super::output::{self, Format, Table, clean, out};
use crate::archive::ItemKey;
use crate::filter::slips;
use crate::restore::convert::successor;
use crate::restore::plan::names::{ItemPattern, Names, parse_key};

/// List the objects in a backup
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ark backup ls shop\n  ark backup ls shop secrets 'deploy/shop/*'")]
pub(super) struct Ls {
    /// The name of the backup
    backup: String,
    /// List only these: a type, or a `resource/namespace/name` glob
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Count the objects of each type instead
    #[arg(long)]
    summary: bool,
    /// The form of the output
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    output: Format,
}

impl Ls {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let mut keys = Contents::open(cx, &self.backup).await?.keys().await?;
        let patterns = Patterns::new(&self.patterns, &names_of(&keys))?;
        keys.retain(|key| patterns.allow(key));
        ensure!(
            !keys.is_empty() || self.patterns.is_empty(),
            "nothing in backup {:?} matches {}",
            self.backup,
            self.patterns.join(" or ")
        );
        let mut counts = BTreeMap::<&str, u64>::new();
        keys.iter().for_each(|key| *counts.entry(&key.resource).or_default() += 1);
        match (self.output, self.summary) {
            (Format::Table, false) => {
                keys.iter().take_while(|_| !output::closed()).for_each(|key| out!("{}", clean(&key.to_string())))
            }
            (Format::Table, true) => {
                let mut table = Table::new(&["RESOURCE", "OBJECTS"]);
                for (resource, count) in counts {
                    table.row(vec![resource.to_owned(), count.to_string()]);
                }
                table.print();
            }
            (format, false) => output::print(format, &keys)?,
            (format, true) => output::print(format, &counts)?,
        }
        Ok(())
    }
}

/// Print one object from a backup, exactly as it was saved. A Secret's values are shown
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ark backup cat shop configmaps/shop/settings")]
pub(super) struct Cat {
    /// The name of the backup
    backup: String,
    /// The object, as `resource/namespace/name`, or `resource/name` if it has no namespace
    object: String,
    /// `json` for JSON; anything else prints YAML
    #[arg(short, long, value_enum, ignore_case = true, default_value = "yaml")]
    output: Format,
}

impl Cat {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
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
        let alike =
            keys.iter().filter(|other| other.resource == key.resource && slips(&key.name, &other.name).is_some());
        match alike.min_by_key(|other| (other.name != key.name, other.namespace != key.namespace)) {
            Some(other) => bail!("backup {:?} holds no {key}; did you mean {other}?", self.backup),
            None => bail!("backup {:?} holds no {key}; `ark backup ls` shows what it holds", self.backup),
        }
    }
}

fn names_of(keys: &[ItemKey]) -> Names {
    Names::new(keys.chunk_by(|a, b| a.resource == b.resource).map(|of_one_type| of_one_type[0].resource.as_str()))
}

/// The patterns of a command line. None means everything.
struct Patterns(Vec<ItemPattern>);

impl Patterns {
    fn new(typed: &[String], names: &Names) -> Result<Self> {
        let whole = |typed: &String| if typed.contains('/') { typed.clone() } else { format!("{typed}/*/*") };
        typed.iter().map(|typed| ItemPattern::new(&whole(typed), names)).collect::<Result<_>>().map(Self)
    }

    fn allow(&self, key: &ItemKey) -> bool {
        self.0.is_empty() || self.0.iter().any(|pattern| pattern.matches(key))
    }
}

/// The key under the name that its type has today, so that backups of different ages can be compared.
fn modern(key: &ItemKey) -> ItemKey {
    ItemKey::new(successor(&key.resource), &key.namespace, &key.name)
}

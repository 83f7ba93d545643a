//! The names, `--selector` and `--all` that say which objects a command is about.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;

use super::kind::{Kind, missing};
use crate::cli::flags;

/// Which objects a command is about.
#[derive(Default, clap::Args)]
pub(crate) struct Select {
    /// The objects, by name
    #[arg(value_name = "NAME", conflicts_with = "selector")]
    pub(crate) names: Vec<String>,
    /// Only objects with these labels, such as `a=b,c!=d`
    #[arg(short = 'l', long, value_parser = flags::selector)]
    pub(crate) selector: Option<LabelSelector>,
}

impl Select {
    pub(crate) fn named(name: &str) -> Self {
        Self { names: vec![name.to_owned()], selector: None }
    }

    /// Picks from a whole list. `scope` says where the list is from.
    pub(crate) fn pick<K: Kind>(&self, all: Vec<K>, scope: &str) -> Result<Vec<K>> {
        use kube::core::SelectorExt;
        if self.names.is_empty() {
            let selector = kube::core::Selector::try_from(self.selector.clone().unwrap_or_default())?;
            return Ok(all.into_iter().filter(|object| selector.matches(object.labels())).collect());
        }
        let by_name: BTreeMap<String, K> = all.into_iter().map(|object| (object.name_any(), object)).collect();
        let find = |name: &String| by_name.get(name).cloned().ok_or_else(|| missing::<K>(name, scope, by_name.keys()));
        self.names.iter().map(find).collect()
    }
}

/// Which objects a command changes. Unlike [`Select`], saying nothing does not mean all.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["names", "selector", "all"]))]
pub(crate) struct Targets {
    #[command(flatten)]
    pub(crate) select: Select,
    /// All of them
    #[arg(long)]
    all: bool,
}

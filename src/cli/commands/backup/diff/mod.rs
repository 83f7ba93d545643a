//! `ark backup diff`: a backup against a later one, or against the cluster.

mod comparison;
mod live;

use anyhow::Result;

use self::comparison::{Comparison, current_key, entries};
use crate::archive::{Entry, Reader};
use crate::cli::context::Context;
use crate::cli::download::Contents;
use crate::cli::flags::Patterns;
use crate::cli::output::Format;
use crate::restore::plan::resource_names::Names;

/// Show what has changed since a backup. A Secret's values are hidden
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ark backup diff monday tuesday\n  ark backup diff monday --only configmaps")]
pub(crate) struct Diff {
    /// The backup to start from
    backup: String,
    /// The backup to compare it with [default: the cluster as it is now]
    other: Option<String>,
    /// Compare only these: types, or `resource/namespace/name` globs
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    only: Vec<String>,
    /// The form of the output
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    output: Format,
}

impl Diff {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let older = Contents::open(cx, &self.backup).await?;
        let newer = match &self.other {
            Some(name) => Some(Contents::open(cx, name).await?.reader().await?),
            None => None,
        };
        let reader = older.reader().await?;
        let types: Vec<_> = [Some(&reader), newer.as_ref()].into_iter().flatten().flat_map(Reader::resources).collect();
        let patterns = Patterns::new(&self.only, &Names::new(types.iter().map(|(resource, _)| resource.as_str())))?;
        let mut comparison = Comparison::new(reader, patterns)?;
        match newer {
            Some(newer) => entries(&newer).try_for_each(|entry| {
                let Entry { key, json } = entry?;
                comparison.meet(current_key(&key), &json, true)
            })?,
            None if cx.is_tenant() => {
                live::compare_namespace(&cx.cluster().await?, cx.namespace(), &older.backup.spec, &mut comparison)
                    .await?;
            }
            None => live::compare(&cx.cluster().await?, cx.namespace(), &older.backup.spec, &mut comparison).await?,
        }
        comparison.print(self.output)
    }
}

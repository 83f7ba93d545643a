//! `ark backup ls`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::cli::context::Context;
use crate::cli::download::Contents;
use crate::cli::flags::{Patterns, names_of};
use crate::cli::output::{self, Format, Table, clean, out};

/// List the objects in a backup
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ark backup ls shop\n  ark backup ls shop secrets 'deploy/shop/*'")]
pub(crate) struct Ls {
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
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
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

//! `ark snapshot-location`: where volume snapshots are kept.

use anyhow::Result;

use crate::api::{SecretKey, VolumeSnapshotLocation, VolumeSnapshotLocationSpec};
use crate::cli::commands::shared::{Delete, Get, TableRow};
use crate::cli::context::Context;
use crate::cli::flags::{self, Metadata, Pairs, edit_config, secret_key};
use crate::cli::objects::{Objects, title};
use crate::cli::output::{self, ObjectFormat, out};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a provider of volume snapshots
    #[command(after_help = "Example:\n  ark snapshot-location create disks --provider csi")]
    Create {
        /// The name of the location
        #[arg(value_parser = flags::name)]
        name: String,
        /// `csi`, or the name of a plugin
        #[arg(long)]
        provider: String,
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        metadata: Metadata,
    },
    /// List snapshot locations
    #[command(alias = "list", after_help = "Example:\n  ark snapshot-location get")]
    Get(Get),
    /// Change a snapshot location
    #[command(after_help = "Example:\n  ark snapshot-location set disks --config ebs.csi.aws.com=fast")]
    Set {
        /// The location to change
        name: String,
        #[command(flatten)]
        options: Options,
    },
    /// Remove snapshot locations. Their snapshots are not touched
    #[command(after_help = "Example:\n  ark snapshot-location delete disks --confirm")]
    Delete(Delete),
}

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The settings, as `a=b,c=d`; for `csi`, a snapshot class for each driver. An empty value removes one
    #[arg(long, value_name = "PAIRS")]
    config: Vec<Pairs>,
    /// The Secret and key that hold the provider's credentials
    #[arg(long, value_name = "SECRET=KEY", value_parser = secret_key)]
    credential: Option<SecretKey>,
    /// Print the object instead of storing it
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<ObjectFormat>,
}

impl Options {
    fn apply(&self, spec: &mut VolumeSnapshotLocationSpec) {
        edit_config(&mut spec.config, &self.config);
        spec.credential = self.credential.clone().or(spec.credential.take());
    }
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Create { name, provider, options, metadata } => {
                let spec = VolumeSnapshotLocationSpec { provider, ..Default::default() };
                let mut location = VolumeSnapshotLocation::new(&name, spec);
                options.apply(&mut location.spec);
                metadata.apply(&mut location.metadata, cx.namespace());
                if let Some(format) = options.output {
                    return output::print(format.into(), &location);
                }
                out!("Created {}.", title(&Objects::new(cx).await?.create(&location).await?));
                Ok(())
            }
            Self::Set { name, options } => {
                let locations = Objects::<VolumeSnapshotLocation>::new(cx).await?;
                let old = locations.get(&name).await?;
                let mut new = old.clone();
                options.apply(&mut new.spec);
                match options.output {
                    Some(format) => output::print(format.into(), &new),
                    None => locations.update(&old, new).await.map(drop),
                }
            }
            Self::Get(get) => get.run::<VolumeSnapshotLocation>(cx).await,
            Self::Delete(delete) => delete.objects::<VolumeSnapshotLocation>(cx, "The snapshots stay.").await,
        }
    }
}

impl TableRow for VolumeSnapshotLocation {
    const COLUMNS: &'static [&'static str] = &["PROVIDER", "CONFIG"];

    fn cells(&self) -> Vec<String> {
        vec![self.spec.provider.clone(), output::pairs_cell(&self.spec.config)]
    }

    fn problem(&self) -> Option<String> {
        self.status.as_ref().map(|status| status.message.clone())
    }
}

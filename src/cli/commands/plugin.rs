//! `ark plugin`: the plugin images of an installation, which are the value of its server's `--plugins` flag.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use json_patch::jsonptr::PointerBuf;
use json_patch::{PatchOperation, ReplaceOperation, TestOperation};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;

use crate::cli::context::Context;
use crate::cli::output::{Table, note, out};
use crate::cluster::Api;
use crate::install::{HELM_RELEASE, SERVER};
use crate::plugin::images;

const FLAG: &str = "--plugins";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a plugin image, in place of any other version of it
    #[command(after_help = "Example:\n  ark plugin add velero/velero-plugin-for-aws:v1.14.3")]
    Add {
        /// An image whose default command copies the plugin into /target
        #[arg(value_parser = images::parse)]
        image: String,
        /// Ark does not ask first
        #[arg(long = "confirm", hide = true)]
        _confirm: bool,
    },
    /// Remove a plugin image
    #[command(after_help = "Example:\n  ark plugin remove velero/velero-plugin-for-aws")]
    Remove {
        /// The image, with or without its tag
        #[arg(value_parser = images::parse)]
        image: String,
    },
    /// List the plugin images, or the plugins in a folder
    #[command(alias = "list", after_help = "Example:\n  ark plugin get\n  ark plugin get --plugin-dir ./plugins")]
    Get {
        /// Start the executables in this folder, and list what they hold
        #[arg(long, value_name = "DIR")]
        plugin_dir: Option<PathBuf>,
    },
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Get { plugin_dir: None } if !cx.direct() => list_images(&ServerDeployment::read(cx).await?, cx),
            Self::Get { plugin_dir } => list_folder(cx, plugin_dir).await?,
            Self::Add { image, .. } => add(ServerDeployment::read(cx).await?, image).await?,
            Self::Remove { image } => remove(ServerDeployment::read(cx).await?, &image).await?,
        }
        Ok(())
    }
}

async fn add(mut server: ServerDeployment, image: String) -> Result<()> {
    if server.images.contains(&image) {
        out!("Plugin image {image} is already installed.");
        return Ok(());
    }
    server.images.retain(|other| images::repository(other) != images::repository(&image));
    server.images.push(image.clone());
    server.write().await?;
    out!("Plugin image {image} added. Jobs get it once the server has restarted.");
    Ok(())
}

async fn remove(mut server: ServerDeployment, image: &str) -> Result<()> {
    let Some(index) = server.images.iter().position(|other| other == image || images::repository(other) == image)
    else {
        match server.images.join(", ").as_str() {
            "" => bail!("no plugin image is installed"),
            known => bail!("{image} is not installed; choose one of {known}"),
        }
    };
    let image = server.images.remove(index);
    server.write().await?;
    out!("Plugin image {image} removed. Jobs go without it once the server has restarted.");
    Ok(())
}

fn list_images(server: &ServerDeployment, cx: &Context) {
    if server.images.is_empty() {
        note!("No plugin image is installed in {}. S3, Google Cloud Storage, Azure and CSI are built in.", cx.scope());
        return;
    }
    let mut table = Table::new(&["IMAGE"]);
    for image in &server.images {
        table.row(vec![image.clone()]);
    }
    table.print();
}

async fn list_folder(cx: &Context, dir: Option<PathBuf>) -> Result<()> {
    let mut settings = cx.settings()?;
    if let Some(dir) = dir {
        ensure!(dir.is_dir(), "there is no folder {}", dir.display());
        settings.plugin_dir = dir;
    }
    let found = settings.plugin_host().in_namespace(cx.namespace()).describe().await?;
    if found.is_empty() {
        note!("There is no plugin in {}.", settings.plugin_dir.display());
        return Ok(());
    }
    let mut table = Table::new(&["NAME", "KIND", "EXECUTABLE"]);
    for (name, kind, program, supported) in found {
        table.row(vec![name, if supported { kind } else { format!("{kind} (not called)") }, program]);
    }
    table.print();
    Ok(())
}

/// The server's Deployment, with its arguments split into the plugin images and the rest.
struct ServerDeployment {
    api: Api<Deployment>,
    read_args: Vec<String>,
    other_args: Vec<String>,
    images: Vec<String>,
    is_helms: bool,
}

impl ServerDeployment {
    async fn read(cx: &Context) -> Result<Self> {
        ensure!(!cx.direct(), "direct mode runs no images; put the plugin's executable in the folder ARK_PLUGIN_DIR");
        let api = cx.cluster().await?.api::<Deployment>(cx.namespace());
        let found = api.get(SERVER).await?;
        let is_helms = found.as_ref().is_some_and(|found| found.annotations().contains_key(HELM_RELEASE));
        let container = found.and_then(|found| found.spec?.template.spec?.containers.into_iter().next());
        let read_args = container.and_then(|container| container.args).with_context(|| {
            format!("no Ark server is installed in {}; run `ark install`, or check --namespace", cx.scope())
        })?;
        let (other_args, images) = split(&read_args);
        Ok(Self { api, read_args, other_args, images, is_helms })
    }

    async fn write(mut self) -> Result<()> {
        ensure!(
            !self.is_helms,
            "Helm manages this server, and would undo the change; set the chart's value server.flags.plugins"
        );
        if !self.images.is_empty() {
            self.other_args.push(format!("{FLAG}={}", self.images.join(",")));
        }
        // A merge patch would replace the whole container, and lose the fields that this version's types lack.
        let path = PointerBuf::parse("/spec/template/spec/containers/0/args")?;
        let patch = json_patch::Patch(vec![
            PatchOperation::Test(TestOperation { path: path.clone(), value: self.read_args.into() }),
            PatchOperation::Replace(ReplaceOperation { path, value: self.other_args.into() }),
        ]);
        let patched = self.api.json_patch(SERVER, &patch).await;
        patched.map(drop).map_err(|error| anyhow!("{error}; if it was being changed meanwhile, try again"))
    }
}

fn split(args: &[String]) -> (Vec<String>, Vec<String>) {
    let (mut args, mut others, mut images) = (args.iter(), Vec::new(), Vec::new());
    while let Some(arg) = args.next() {
        let value = match arg.split_once('=') {
            Some((FLAG, value)) => value,
            None if arg == FLAG => args.next().map_or("", String::as_str),
            _ => {
                others.push(arg.clone());
                continue;
            }
        };
        images.extend(value.split(',').map(str::trim).filter(|image| !image.is_empty()).map(str::to_owned));
    }
    (others, images)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_are_found_however_the_flag_was_written() {
        let (others, images) =
            split(&["server", "--plugins=a, b", "--plugin-dir=/p", "--plugins", "c"].map(String::from));
        assert_eq!(others, ["server", "--plugin-dir=/p"]);
        assert_eq!(images, ["a", "b", "c"]);
    }
}

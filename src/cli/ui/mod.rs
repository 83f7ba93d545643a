//! `ark ui`: a console in the browser, rendered here and served on loopback.
//!
//! `guard` admits a request, `routes` picks one of the `pages`, and that reads what it shows through the `console`'s
//! caches. No page holds a script. Nothing is changed in this process: an action runs `ark` itself, first as a dry run,
//! with the very arguments that its page shows.

mod actions;
mod activity;
mod cache;
mod catalog;
mod console;
mod guard;
mod link;
mod pages;
mod program;
mod protection;
mod routes;

use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use clap::FromArgMatches;
use kube::config::Kubeconfig;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use self::activity::Activity;
use self::console::Console;
use self::guard::Guard;
use self::program::Program;
use crate::cli::context::{Context, Globals};
use crate::cli::output::{self, ObjectFormat, count, note, out};
use crate::cli::velero_syntax;

/// Open a console in the browser
///
/// It listens on loopback only, and acts with your own kubeconfig. Whoever has the URL can do what you can.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ark ui\n  ark ui --store ./backups --read-only")]
pub(crate) struct Ui {
    /// The port to listen on [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Turn off backing up, testing, restoring and rolling back
    #[arg(long)]
    read_only: bool,
    /// Only print the URL
    #[arg(long)]
    no_open: bool,
    /// Print the URL as JSON or YAML
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<ObjectFormat>,
}

impl Ui {
    /// `root` is the whole command line. Its global flags go to each action, and into a context for the pages' threads.
    pub(crate) async fn run(self, root: clap::Command) -> Result<()> {
        let line = velero_syntax::normalize(&root, std::env::args_os().collect());
        let matches = root.clone().try_get_matches_from(line)?;
        let cx = Context::new(Globals::from_arg_matches(&matches)?);
        // Without a cluster, a store can still be looked into.
        let cluster = cx.cluster().await;
        match cx.direct() {
            true => drop(cx.store().await?),
            false => drop(cluster?),
        }
        // The pages ask again if this fails.
        cx.tenant().await.ok();
        let context = context_name(&cx);
        let program = Program::new(&root, &matches, context.as_deref(), cx.direct())?;
        let console = Arc::new(Console::new(cx, program, context, self.read_only));

        let port = self.port.unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}; choose another --port"))?;
        let (origin, guard) = (format!("http://{}", listener.local_addr()?), Arc::new(Guard::new()));
        let url = format!("{origin}{}", guard.root());
        let listen = |kind| signal(kind).context("cannot listen for Ctrl-C");
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        // A rollback must not lose its reader with the terminal.
        let mut hangup = listen(SignalKind::hangup())?;
        match self.output {
            Some(format) => output::print(format.into(), &serde_json::json!({ "url": url }))?,
            None => out!("{url}"),
        }
        note!("The console is at that URL; keep it to yourself. Press Ctrl-C to stop.");
        if !self.no_open {
            open_browser(&format!("{origin}{}", guard.ticket()));
        }
        tokio::spawn(axum::serve(listener, routes::router(console.clone(), guard)).into_future());

        let mut stop = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        tokio::select! {
            () = stop() => {}
            _ = hangup.recv() => {}
        }
        let running = console.activity.running();
        if running == 0 {
            return Ok(());
        }
        note!("Waiting for {} to end. Press Ctrl-C again to pass it on.", count(running, "command"));
        let unfinished = Vec::from_iter(console.activity.all().into_iter().filter(|it| it.end().is_none()));
        let is_interrupted = tokio::select! {
            () = idle(&console.activity) => false,
            () = stop() => true,
        };
        if is_interrupted {
            console.activity.interrupt();
            tokio::select! {
                () = idle(&console.activity) => {}
                () = stop() => {}
            }
        }
        // No page will show how they ended, or a rollback's undo command.
        for execution in unfinished {
            note!("{}:\n{}", execution.commands.title, execution.last_lines());
        }
        if is_interrupted {
            bail!("stopped before every command had ended; a run that the server has goes on");
        }
        Ok(())
    }
}

async fn idle(activity: &Activity) {
    while activity.running() > 0 {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// The kubeconfig context that is in use now.
fn context_name(cx: &Context) -> Option<String> {
    let connection = cx.connection();
    let file = || connection.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).ok();
    connection.context.clone().or_else(|| file()?.current_context).filter(|name| !name.is_empty())
}

fn open_browser(url: &str) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let opener = std::env::var_os("BROWSER").filter(|name| !name.is_empty()).unwrap_or_else(|| usual.into());
    let mut command = tokio::process::Command::new(&opener);
    // In a group of its own, the browser outlives Ctrl-C.
    command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    tokio::spawn(async move {
        if !command.status().await.is_ok_and(|status| status.success()) {
            note!("{} opened no browser, so open the URL yourself.", opener.display());
        }
    });
}

//! `ark history`.

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::api::Duration;
use crate::cli::context::Context;
use crate::cli::flags;
use crate::cli::history::{self, Event, Query, Version};
use crate::cli::output::changes::{Mark, print_changes, print_item};
use crate::cli::output::{self, Format, clean, count, note, out};

/// Show each backup in which an object appeared, changed or vanished, up to the live object
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ark history deploy/shop/web\n  ark history secret/shop/db --since 48h --show-secrets"
)]
pub(crate) struct History {
    /// The object. One that has no namespace is `TYPE/NAME`
    #[arg(value_name = "TYPE/NS/NAME")]
    object: String,
    /// Show a Secret's values
    #[arg(long)]
    show_secrets: bool,
    /// Read only this schedule's backups
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    from_schedule: Option<String>,
    /// Read only the backups that started this long ago or later
    #[arg(long, value_name = "DURATION")]
    since: Option<Duration>,
    /// The form of the output
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    output: Format,
}

impl History {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let since = self.since.map(|age| Timestamp::now().checked_sub(age.get()).unwrap_or(Timestamp::MIN));
        let query = Query { object: self.object, show_secrets: self.show_secrets, schedule: self.from_schedule, since };
        let history = history::of(cx, &query).await?;
        if self.output == Format::Table {
            out!("{}", clean(&history.object.to_string()));
            history.versions.iter().take_while(|_| !output::closed()).for_each(print_version);
        } else {
            output::print(self.output, &history)?;
        }
        if let Some(why) = &history.live_unknown {
            note!("warning: the live object is not shown: {}", clean(why));
        }
        history.unreadable.iter().for_each(|it| note!("backup {:?} is left out: {}", it.backup, clean(&it.cause)));
        let unread = count(history.unreadable.len(), "backup");
        ensure!(history.unreadable.is_empty(), "{unread} could not be read, so changes may be missing");
        Ok(())
    }
}

fn print_version(version: &Version) {
    let mark = match version.event {
        Event::Appeared => Mark::Add,
        Event::Changed => Mark::Change,
        Event::Vanished => Mark::Remove,
        Event::Unchanged | Event::Absent => Mark::Quiet,
    };
    let place = version.backup.as_ref().map_or("live in the cluster".to_owned(), |name| format!("backup {name}"));
    let subject = format!("{}  {place}", output::time(version.time));
    print_item(mark, &version.event.to_string(), &subject, &version.remark);
    print_changes(&version.changes);
    if let Some(last) = version.same_in.last() {
        let later = count(version.same_in.len(), "later backup");
        out!("      {}", console::style(format!("the same in {later}, up to {}", clean(last))).dim());
    }
}

//! The flags of `ark server`, which `ark install` passes on to the Deployment.

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args, FromArgMatches};

use super::velero_flags;
use crate::controller::Options;

/// The flags of `ark server` that were typed, as text, so that defaults stay the server's own.
pub(super) struct ServerFlags {
    pub image: Option<String>,
    pub given: Vec<String>,
    pub switched_off: Vec<String>,
}

impl Args for ServerFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        // A switch is kept across upgrades, so it needs `=false` to be undone.
        switches().fold(velero_flags::add_flags(Options::augment_args(command)), |command, id| {
            command.mut_arg(id, |arg| {
                let arg = arg.action(ArgAction::Set).value_name("BOOL").value_parser(clap::value_parser!(bool));
                arg.num_args(0..=1).require_equals(true).default_value("false").default_missing_value("true")
            })
        })
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

fn server_args() -> Vec<clap::Arg> {
    Options::augment_args(clap::Command::new("server")).get_arguments().cloned().collect()
}

fn switches() -> impl Iterator<Item = clap::Id> {
    server_args()
        .into_iter()
        .filter(|arg| matches!(arg.get_action(), ArgAction::SetTrue))
        .map(|arg| arg.get_id().clone())
}

impl FromArgMatches for ServerFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self { image: None, given: Vec::new(), switched_off: Vec::new() };
        for arg in server_args() {
            let id = arg.get_id().as_str();
            let Some(long) = arg.get_long().filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine))
            else {
                continue;
            };
            let values: Vec<_> =
                matches.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy()).collect();
            match (values.join(","), matches!(arg.get_action(), ArgAction::SetTrue)) {
                (image, _) if long == "image" => flags.image = Some(image),
                (on, true) if on == "true" => flags.given.push(format!("--{long}")),
                (_, true) => flags.switched_off.push(format!("--{long}")),
                (value, false) => flags.given.push(format!("--{long}={value}")),
            }
        }
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// Refuses what the server would refuse at its start.
pub(super) fn check_server_args(args: &[String]) -> Result<()> {
    let command = Options::augment_args(clap::Command::new("server").no_binary_name(true).ignore_errors(true));
    let options = command.try_get_matches_from(args).and_then(|matches| Options::from_arg_matches(&matches));
    options.map_or(Ok(()), |options| options.settings.check())
}

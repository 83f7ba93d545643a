//! The spellings of Velero's command line that clap has no word for.
//!
//! They are rewritten before parsing, so each command is declared once: `get backups` becomes `backups get`, and
//! `--wait=true` becomes `--wait`.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, Command};

const LEADING_SUBCOMMANDS: [(&str, &str); 4] = [
    ("get", "List objects"),
    ("describe", "Show objects in detail"),
    ("create", "Create an object"),
    ("delete", "Delete objects"),
];

/// Whether a subcommand is one of those that may come before the noun.
pub(crate) fn is_mirror(command: &Command) -> bool {
    LEADING_SUBCOMMANDS.iter().any(|(name, _)| *name == command.get_name())
}

/// Adds `get backups` and the like, for help, completion and suggestions. Parsing never ends in one.
pub(crate) fn with_mirrors(root: Command) -> Command {
    let mirrors = LEADING_SUBCOMMANDS.map(|(name, about)| {
        let nouns = root.get_subcommands().filter_map(|noun| {
            let aliases: Vec<String> = noun.get_all_aliases().map(str::to_owned).collect();
            let without_own_aliases = noun.find_subcommand(name)?.clone().alias(None);
            Some(without_own_aliases.name(noun.get_name().to_owned()).aliases(aliases))
        });
        Command::new(name)
            .about(format!("{about}: `ark {name} backup` is `ark backup {name}`"))
            .after_help(format!("Example:\n  ark {name} backup shop"))
            .subcommand_required(true)
            .arg_required_else_help(true)
            .subcommands(nouns)
    });
    root.subcommands(mirrors)
}

/// Rewrites a command line into the form that `root` declares.
pub(crate) fn normalize(root: &Command, mut args: Vec<OsString>) -> Vec<OsString> {
    if let [first, second, ..] = words(root, &args)[..]
        && root
            .find_subcommand(&args[first])
            .filter(|c| is_mirror(c))
            .is_some_and(|c| c.find_subcommand(&args[second]).is_some())
    {
        args.swap(first, second);
    }
    let command = innermost(root, &args);
    args.into_iter().filter_map(|arg| plain_switch(command, arg)).collect()
}

/// The last command that a command line names.
fn innermost<'a>(root: &'a Command, args: &[OsString]) -> &'a Command {
    let mut command = root;
    for position in words(root, args) {
        match command.find_subcommand(&args[position]) {
            Some(subcommand) => command = subcommand,
            None => break,
        }
    }
    command
}

/// Has the error for an unknown command, as in `ark restore shop`, list the known ones where none is close.
pub(crate) fn with_choices(mut error: clap::Error, root: &Command, args: &[OsString]) -> clap::Error {
    if error.kind() == ErrorKind::InvalidSubcommand && error.get(ContextKind::SuggestedSubcommand).is_none() {
        let shown = innermost(root, args).get_subcommands().filter(|command| !command.is_hide_set());
        let tip = format!("choose one of {}", shown.map(Command::get_name).collect::<Vec<_>>().join(", "));
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// The positions of the arguments that are neither a flag nor the value of a global one.
fn words(root: &Command, args: &[OsString]) -> Vec<usize> {
    let takes_value = |text: &str| root.get_arguments().any(|arg| arg.is_global_set() && is_spelled(arg, text));
    let mut positions = Vec::new();
    let mut rest = args.iter().enumerate().skip(1);
    while let Some((position, arg)) = rest.next() {
        let text = arg.to_string_lossy();
        if takes_value(&text) {
            rest.next();
        } else if !text.starts_with('-') {
            positions.push(position);
        }
    }
    positions
}

fn is_spelled(arg: &Arg, text: &str) -> bool {
    arg.get_long().is_some_and(|long| text.strip_prefix("--") == Some(long))
        || arg.get_short().is_some_and(|short| text == format!("-{short}"))
}

/// Go programs let any switch take `=true` or `=false`.
fn plain_switch(command: &Command, arg: OsString) -> Option<OsString> {
    let is_switch = |flag: &str| {
        command.get_arguments().any(|arg| is_spelled(arg, flag) && matches!(arg.get_action(), ArgAction::SetTrue))
    };
    match arg.to_str().and_then(|text| text.split_once('=')) {
        Some((flag, "true")) if is_switch(flag) => Some(flag.into()),
        Some((flag, "false")) if is_switch(flag) => None,
        _ => Some(arg),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(line: &str) -> String {
        let args = normalize(&crate::cli::command(), line.split(' ').map(OsString::from).collect());
        args.iter().map(|arg| arg.to_string_lossy()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_subcommand_may_come_first() {
        assert_eq!(rewritten("ark get backups -o json"), "ark backups get -o json");
        assert_eq!(rewritten("ark -n get describe -n backup restore r"), "ark -n get restore -n backup describe r");
        assert_eq!(rewritten("ark backup get backup"), "ark backup get backup");
        assert_eq!(rewritten("ark get bakups"), "ark get bakups");
    }

    #[test]
    fn switches_take_go_values_and_tristates_keep_theirs() {
        assert_eq!(rewritten("ark create backup b --wait=true --manual=false"), "ark backup create b --wait");
        let tristate = "ark backup create b --snapshot-volumes=false";
        assert_eq!(rewritten(tristate), tristate);
    }
}

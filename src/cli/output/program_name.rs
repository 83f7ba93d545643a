//! The name that this program goes by: `ark`, or `kubectl ark` when kubectl has started it as a plugin.
//!
//! Help and messages are written with `ark`, in the server's statuses too, and are respelled on their way out.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use clap::builder::{Resettable, StyledStr};
use clap::{Arg, Command};

const PLUGIN: &str = "kubectl ark";

/// kubectl passes the plugin's own path as its first argument, and nothing else tells of it.
static IS_PLUGIN: LazyLock<bool> = LazyLock::new(|| {
    std::env::args_os()
        .next()
        .is_some_and(|path| Path::new(&path).file_stem().is_some_and(|name| name == "kubectl-ark"))
});

/// A message, with the commands that it quotes as the user would type them.
pub(crate) fn with_program_name(message: &str) -> Cow<'_, str> {
    if *IS_PLUGIN { plugin_commands(message).into() } else { message.into() }
}

/// A command, with its usage and help as the user would type them.
pub(crate) fn help(command: Command) -> Command {
    if *IS_PLUGIN { plugin_help(command).bin_name(PLUGIN) } else { command }
}

fn plugin_commands(message: &str) -> String {
    message.replace("`ark ", &format!("`{PLUGIN} "))
}

/// In an example, a command starts a line or a substitution.
fn plugin_examples(examples: &str) -> String {
    examples.replace("\n  ark ", &format!("\n  {PLUGIN} ")).replace("(ark ", &format!("({PLUGIN} "))
}

fn respelled(text: Option<&StyledStr>, respell: fn(&str) -> String) -> Resettable<StyledStr> {
    text.map_or(Resettable::Reset, |text| Resettable::Value(respell(&text.to_string()).into()))
}

fn plugin_help(command: Command) -> Command {
    let flag = |arg: Arg| {
        let [short, long] = [arg.get_help(), arg.get_long_help()].map(|text| respelled(text, plugin_commands));
        arg.help(short).long_help(long)
    };
    let [short, long] = [command.get_about(), command.get_long_about()].map(|text| respelled(text, plugin_commands));
    let examples = respelled(command.get_after_help(), plugin_examples);
    command.about(short).long_about(long).after_help(examples).mut_args(flag).mut_subcommands(plugin_help)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_are_respelled_and_only_once() {
        let message = "backup \"ark one\" in heptio-ark failed; run `ark status` or `ark-run backup`";
        let respelled = plugin_commands(message);
        assert_eq!(respelled, message.replace("`ark status", "`kubectl ark status"));
        assert_eq!(plugin_commands(&respelled), respelled);
    }

    #[test]
    fn no_help_of_the_plugin_shows_the_bare_name() {
        fn check(command: &mut Command, bare: &regex::Regex) {
            let help = command.render_long_help().to_string().replace(PLUGIN, "");
            assert!(!bare.is_match(&help), "{:?} in {help}", bare.find(&help));
            command.get_subcommands_mut().for_each(|child| check(child, bare));
        }
        let mut root = plugin_help(crate::cli::command()).bin_name(PLUGIN).max_term_width(0).term_width(0);
        root.build();
        check(&mut root, &regex::Regex::new(r"[\s(`]ark [a-z\[<-]").unwrap());
    }
}

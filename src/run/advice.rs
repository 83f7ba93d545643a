//! The commands in a message, as a tenant would type them.

use crate::tenant::Owner;

/// How the commands begin that a tenant can run. The others are for an admin, who knows the full names.
const COMMANDS: [&str; 4] = ["ark backup ", "ark restore ", "ark rollback ", "ark schedule "];

/// Gives each quoted command short names and the namespace. A message for the admin stays as it is.
pub(crate) fn advise(owner: Option<&Owner>, message: &str) -> String {
    let Some(owner) = owner else { return message.to_owned() };
    let namespace = &owner.namespace;
    let adapt = |(index, part): (usize, &str)| {
        if index.is_multiple_of(2) {
            return part.replace(&format!("--to {namespace}."), "--to ");
        }
        if part.contains(" -n ") || !COMMANDS.iter().any(|command| part.starts_with(command)) {
            return part.to_owned();
        }
        let words: Vec<_> = part.split(' ').map(|word| owner.short_name(word)).collect();
        format!("{} -n {namespace}", words.join(" "))
    };
    message.split('`').enumerate().map(adapt).collect::<Vec<_>>().join("`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_is_told_commands_that_it_can_run() {
        let owner = Owner { namespace: "shop".to_owned(), uid: "1".to_owned() };
        let message = "see `ark backup logs shop.a --results` or `ark repo check`, and undo it with --to shop.b";
        let told = "see `ark backup logs a --results -n shop` or `ark repo check`, and undo it with --to b";
        assert_eq!(advise(Some(&owner), message), told);
        assert_eq!(advise(Some(&owner), told), told);
        assert_eq!(advise(None, message), message);
    }
}

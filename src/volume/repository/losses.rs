//! What a restore could not bring back although the content is there, summed up for one volume.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::api::clip;

/// The whole warning has to fit one line of a run's status.
const EXAMPLE_BYTES: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub(crate) enum Loss {
    #[strum(to_string = "owners or groups")]
    Owner,
    #[strum(to_string = "modes")]
    Mode,
    #[strum(to_string = "ACLs")]
    Acl,
    #[strum(to_string = "extended attributes")]
    Attributes,
    #[strum(to_string = "modification times")]
    Times,
    /// The name holds a copy instead.
    #[strum(to_string = "hard links")]
    HardLink,
    /// The entry is left out.
    #[strum(to_string = "devices or pipes")]
    Special,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub(crate) enum Cause {
    #[strum(to_string = "the volume does not allow it")]
    Refused,
    #[strum(to_string = "the namespace or the volume admits no helper that is root")]
    NotRoot,
    #[strum(to_string = "only the server's movers restore ACLs and extended attributes")]
    Streamed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Losses {
    /// How many entries each has hit, and the first of them.
    counts: BTreeMap<Loss, (u64, String)>,
    causes: BTreeSet<Cause>,
    /// Why nobody has checked that the workload can still read its files.
    pub unchecked: Option<String>,
}

impl Losses {
    pub fn add(&mut self, loss: Loss, path: &Path, cause: Cause) {
        self.counts.entry(loss).or_insert_with(|| (0, clip(&format!("{path:?}"), EXAMPLE_BYTES))).0 += 1;
        self.causes.insert(cause);
    }

    /// Whether any of them bears on who may read the files.
    pub fn affect_access(&self) -> bool {
        [Loss::Owner, Loss::Mode, Loss::Acl].iter().any(|loss| self.counts.contains_key(loss))
    }

    /// Empty if nothing was lost.
    pub fn warning(&self) -> String {
        if self.counts.is_empty() {
            return String::new();
        }
        let describe = |(loss, (count, first)): (&Loss, &(u64, String))| match count {
            1 => format!("{loss} ({first})"),
            _ => format!("{loss} ({first} and {} more)", count - 1),
        };
        let losses = Vec::from_iter(self.counts.iter().map(describe)).join(", ");
        let causes = Vec::from_iter(self.causes.iter().map(Cause::to_string)).join(", and ");
        let unchecked =
            self.unchecked.as_ref().map(|why| format!("; check that the workload can read its files, as {why}"));
        format!("could not restore {losses}: {causes}{}", unchecked.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_counts_each_loss_and_gives_an_example() {
        let mut losses = Losses::default();
        assert_eq!(losses.warning(), "");
        losses.add(Loss::Times, "log".as_ref(), Cause::Refused);
        assert!(!losses.affect_access());
        ["a", "b", "c"].iter().for_each(|path| losses.add(Loss::Owner, path.as_ref(), Cause::Refused));
        assert!(losses.affect_access());
        assert_eq!(
            losses.warning(),
            r#"could not restore owners or groups ("a" and 2 more), modification times ("log"): the volume does not allow it"#
        );
    }
}

//! Prints a dry run's plan, and the field-level differences that `ark backup diff` shows too.

use std::collections::BTreeMap;

use anyhow::Result;
use console::Style;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::terminal::{clean, out};
use crate::api::clip;
use crate::restore::rules::skip;
use crate::run::{Change, Outcome, Record};

/// Longer values are cut. `ark backup cat` shows them whole.
const VALUE_BYTES: usize = 400;

/// What a line is about, which gives it its sign and colour.
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    Add,
    Change,
    Remove,
    Quiet,
    Warning,
    Error,
}

impl Mark {
    fn look(self) -> (char, Style) {
        match self {
            Self::Add => ('+', Style::new().green()),
            Self::Change => ('~', Style::new().yellow()),
            Self::Remove => ('-', Style::new().red()),
            Self::Quiet => (' ', Style::new().dim()),
            Self::Warning => ('!', Style::new().yellow()),
            Self::Error => ('!', Style::new().red().bold()),
        }
    }
}

/// An outcome, as what would be done.
fn intention(outcome: Outcome) -> (Mark, &'static str) {
    match outcome {
        Outcome::Created | Outcome::Saved => (Mark::Add, "create"),
        Outcome::Updated => (Mark::Change, "update"),
        Outcome::Recreated => (Mark::Change, "recreate"),
        Outcome::Stopped => (Mark::Change, "stop"),
        Outcome::Pruned => (Mark::Remove, "prune"),
        Outcome::Unchanged => (Mark::Quiet, "unchanged"),
        Outcome::Differs => (Mark::Warning, "differs"),
        Outcome::Skipped => (Mark::Quiet, "skipped"),
        Outcome::Failed => (Mark::Error, "rejected"),
        Outcome::Warning => (Mark::Warning, "warning"),
        Outcome::Error => (Mark::Error, "error"),
    }
}

pub(crate) fn print_dry_run(records: impl Iterator<Item = Result<Record>>) -> Result<()> {
    let mut counts = BTreeMap::<Outcome, u64>::new();
    // Events alone outnumber an application's objects, so a type that is never restored gets one line.
    let mut never = BTreeMap::<(String, &str), u64>::new();
    for record in records {
        let record = record?;
        *counts.entry(record.outcome).or_default() += 1;
        if let Some(reason) = skip::whole_type(&record.resource).filter(|_| record.outcome == Outcome::Skipped) {
            *never.entry((record.resource, reason)).or_default() += 1;
            continue;
        }
        let (mark, word) = intention(record.outcome);
        // An update's message only names the fields that are about to be shown.
        let remark = if matches!(mark, Mark::Change) && !record.changes.is_empty() { "" } else { &record.message };
        match record.key() {
            Some(key) => print_item(mark, word, &key.to_string(), remark),
            None => print_item(mark, word, remark, ""),
        }
        print_changes(&record.changes);
    }
    for ((resource, reason), count) in never {
        print_item(Mark::Quiet, "skipped", &format!("{resource}: {count}"), reason);
    }
    let totals: Vec<_> =
        counts.into_iter().map(|(outcome, count)| format!("{} {count}", intention(outcome).1)).collect();
    out!("Plan: {}. Nothing was changed.", totals.join(", "));
    Ok(())
}

pub(crate) fn print_item(mark: Mark, word: &str, subject: &str, remark: &str) {
    let (sign, style) = mark.look();
    let remark = if remark.is_empty() { String::new() } else { format!("  ({})", clean(remark)) };
    out!("{} {}{remark}", style.apply_to(format!("{sign} {word:9}")), clean(subject));
}

pub(crate) fn print_changes(changes: &[Change]) {
    for change in changes {
        out!("      {}", clean(&change.path));
        for (mark, line) in lines(change) {
            let (sign, style) = mark.look();
            out!("        {}", style.apply_to(format!("{sign} {}", clean(&clip(&line, VALUE_BYTES)))));
        }
    }
}

/// The old and new value. Of a text with several lines, such as a file in a ConfigMap, only the lines that differ.
pub(crate) fn lines(change: &Change) -> Vec<(Mark, String)> {
    if let (Some(Value::String(old)), Some(Value::String(new))) = (&change.old, &change.new)
        && old.trim_end().contains('\n')
    {
        let diff = TextDiff::from_lines(old.as_str(), new.as_str());
        let changed = diff.iter_all_changes().filter(|line| line.tag() != ChangeTag::Equal);
        let mark = |tag| if tag == ChangeTag::Insert { Mark::Add } else { Mark::Remove };
        return changed.map(|line| (mark(line.tag()), line.value().trim_end_matches('\n').to_owned())).collect();
    }
    let sides = [(Mark::Remove, &change.old), (Mark::Add, &change.new)];
    sides.into_iter().filter_map(|(mark, value)| Some((mark, value.as_ref()?.to_string()))).collect()
}

//! Which index blobs are current, going by their names.
//!
//! | Name | Holds |
//! |---|---|
//! | `xn<epoch>_<hash>-s<set>-c<count>` | What one session wrote in an epoch |
//! | `xs<epoch>_…` | All of one epoch, compacted |
//! | `xr<first>_<last>_…` | All of a range of epochs, compacted |
//! | `n<hash>…` | Any of these, in a repository without epochs |
//!
//! The `count` blobs of a set are written together, and count only if all are there. Reading a superseded blob does no
//! harm, since the newest entry of a content wins, but maintenance may delete it at any moment.

use std::collections::{BTreeMap, BTreeSet};

/// Later ones supersede earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Compaction {
    None,
    Epoch,
    Range,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    compaction: Compaction,
    first: u32,
    last: u32,
}

impl Span {
    fn of(name: &str) -> Option<Self> {
        let (kind, rest) = name.split_at_checked(2)?;
        let mut numbers = rest.split('_').map(|number| number.parse().ok());
        let first = numbers.next()??;
        match kind {
            "xn" => Some(Self { compaction: Compaction::None, first, last: first }),
            "xs" => Some(Self { compaction: Compaction::Epoch, first, last: first }),
            "xr" => Some(Self { compaction: Compaction::Range, first, last: numbers.next()?? }),
            _ => None,
        }
    }

    fn supersedes(self, other: Self) -> bool {
        self != other && self.compaction >= other.compaction && self.first <= other.first && other.last <= self.last
    }
}

/// Chooses among the names that start with `x`.
pub(super) fn current(names: &[String]) -> Vec<String> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for name in names {
        let (set, count) = set_of(name).unwrap_or((name.as_str(), 1));
        if let Some(span) = Span::of(name) {
            sets.entry((span, set, count)).or_default().push(name.clone());
        }
    }
    sets.retain(|(.., count), members| members.len() >= *count);
    let compacted = sets.keys().map(|(span, ..)| *span).filter(|span| span.compaction != Compaction::None);
    let compacted = BTreeSet::from_iter(compacted);
    sets.retain(|(span, ..), _| !compacted.iter().any(|other| other.supersedes(*span)));
    sets.into_values().flatten().collect()
}

fn set_of(name: &str) -> Option<(&str, usize)> {
    let mut parts = name.split('-').skip(1);
    Some((parts.next()?.strip_prefix('s')?, parts.next()?.strip_prefix('c')?.parse().ok()?))
}

/// The end of the hash in a blob's name, under which the blob is encrypted.
pub(super) fn hash_of(name: &str) -> Option<[u8; 16]> {
    let digits: &[u8; 32] = name.split('-').next()?.as_bytes().last_chunk()?;
    hex::decode(digits).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_complete_set_counts_or_supersedes() {
        let wanted = ["xn3_a-s1-c1", "xn4_a-s2-c2", "xn4_b-s2-c2", "xs2_a-s3-c1", "xr0_1_a-s4-c1"];
        let superseded = ["xn0_a-s5-c1", "xs1_a-s6-c1", "xn2_a-s7-c1", "xr0_0_a-s8-c1"];
        let incomplete = ["xs3_a-s9-c2", "xr0_3_a-sa-c2", "xn4_c-sb-c2"];
        let names = [&wanted[..], &superseded, &incomplete, &["xe4", "xw1700000000"]].concat();
        assert_eq!(current(&Vec::from_iter(names.into_iter().map(String::from))), wanted);
    }
}

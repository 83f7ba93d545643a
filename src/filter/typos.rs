//! The one rule behind every "did you mean".

/// The number of typing mistakes that turn `known` into `typed`, if they are few.
pub(crate) fn typo_distance(typed: &str, known: &str) -> Option<usize> {
    let allowed = (typed.chars().count() / 3).clamp(1, 4);
    Some(strsim::osa_distance(typed, known)).filter(|typos| *typos <= allowed)
}

//! What to do about a tenant's object and its copy, either of which may be absent.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Its spec may still change.
    Waiting,
    Running,
    Over,
    /// A Backup that stands for stored data, which outlives the tenant's object.
    Stored,
}

/// The object in the tenant's namespace. Its users can forge all of this but `is_refused`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Original {
    /// It names the copy.
    pub names_copy: bool,
    /// It shows the status of a copy, and ends with that.
    pub follows_copy: bool,
    pub is_refused: bool,
}

/// The object of the same name in Ark's namespace.
#[derive(Clone, Copy, Debug)]
pub(super) struct Copy {
    /// False if the admin chose a name that looks like a tenant's.
    pub is_tenants: bool,
    /// The namespace is enabled, and may have it.
    pub is_owned: bool,
    /// It names this very original.
    pub is_linked: bool,
    /// It has had an original.
    pub was_linked: bool,
    pub stage: Stage,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Nothing,
    NotEnabled,
    NameTaken,
    CreateCopy,
    CreateOriginal,
    Follow,
    DeleteCopy,
    DeleteOriginal,
}

pub(super) fn decide(original: Option<Original>, copy: Option<Copy>, is_enabled: bool) -> Step {
    let is_orphan = |copy: Copy| copy.is_tenants && copy.was_linked && copy.stage != Stage::Stored;
    let Some(original) = original else {
        return match copy {
            Some(copy) if is_orphan(copy) => Step::DeleteCopy,
            Some(copy) if copy.is_owned => Step::CreateOriginal,
            _ => Step::Nothing,
        };
    };
    match copy {
        // The admin has taken an inherited backup away again.
        Some(copy) if copy.is_linked && is_enabled && !copy.is_owned => Step::DeleteOriginal,
        Some(copy) if copy.is_linked => Step::Follow,
        Some(copy) if is_orphan(copy) => Step::DeleteCopy,
        Some(copy) if copy.is_owned && original.names_copy => Step::Follow,
        _ if original.follows_copy => Step::DeleteOriginal,
        _ if original.is_refused => Step::Nothing,
        _ if !is_enabled => Step::NotEnabled,
        Some(_) => Step::NameTaken,
        None => Step::CreateCopy,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: Original = Original { names_copy: false, follows_copy: false, is_refused: false };
    const SHOWN: Original = Original { names_copy: true, follows_copy: true, ..NEW };
    const STORED: Copy =
        Copy { is_tenants: true, is_owned: true, is_linked: false, was_linked: true, stage: Stage::Stored };

    #[test]
    fn an_object_runs_once_and_ends_with_its_copy() {
        let running = Copy { stage: Stage::Running, ..STORED };
        assert_eq!(decide(Some(NEW), None, true), Step::CreateCopy);
        assert_eq!(decide(Some(NEW), None, false), Step::NotEnabled);
        assert_eq!(decide(Some(Original { is_refused: true, ..NEW }), None, true), Step::Nothing);
        assert_eq!(decide(Some(NEW), Some(Copy { is_linked: true, ..running }), true), Step::Follow);
        assert_eq!(
            decide(Some(SHOWN), Some(Copy { is_linked: true, is_owned: false, ..running }), false),
            Step::Follow
        );
        assert_eq!(decide(Some(SHOWN), None, true), Step::DeleteOriginal);
        assert_eq!(decide(None, Some(running), true), Step::DeleteCopy);
        assert_eq!(decide(Some(NEW), Some(running), true), Step::DeleteCopy, "it was deleted and created again");
        assert_eq!(decide(None, Some(Copy { was_linked: false, ..running }), true), Step::CreateOriginal);
    }

    #[test]
    fn a_stored_backup_outlives_the_tenants_object() {
        assert_eq!(decide(None, Some(STORED), true), Step::CreateOriginal);
        assert_eq!(decide(Some(NEW), Some(STORED), true), Step::NameTaken);
        assert_eq!(decide(None, Some(Copy { is_owned: false, ..STORED }), false), Step::Nothing);
    }

    #[test]
    fn what_is_not_the_tenants_is_neither_shown_nor_touched() {
        let admins = [Stage::Running, Stage::Over, Stage::Stored].map(|stage| Copy {
            is_tenants: false,
            is_owned: false,
            stage,
            ..STORED
        });
        for copy in admins.into_iter().chain([Copy { is_owned: false, ..STORED }]) {
            assert_eq!(decide(None, Some(copy), true), Step::Nothing);
            assert_eq!(decide(Some(Original { names_copy: true, ..NEW }), Some(copy), true), Step::NameTaken);
            assert_eq!(decide(Some(SHOWN), Some(copy), true), Step::DeleteOriginal);
        }
    }
}

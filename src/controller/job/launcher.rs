//! The two ways to start `ark-run`, of which `--runner` chooses one.

use super::process::Processes;
use super::render::Templates;

pub(in crate::controller) enum Launcher {
    Jobs(Templates),
    Processes(Processes),
}

//! File copies without a mover. A helper container streams the files through the API server, and the run itself opens
//! the repository. So nothing has to be installed, no `hostPath` is needed, and the helper holds no key.

mod container;
mod start;
mod transfer;

pub(crate) use self::container::{HelperContainer, Purpose};
pub(crate) use self::start::Host;
pub(crate) use self::transfer::Streams;

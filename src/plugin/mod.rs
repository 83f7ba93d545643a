//! Plugins: object stores, disk snapshotters and item actions that are not built in.
//!
//! Each kind is a trait. Register implementations in [`Plugins`], and then either put that in
//! [`Settings::plugins`](crate::Settings::plugins) to use them in this process, or [`serve`](Plugins::serve) it from an
//! executable in the plugin folder. Executables speak Velero's protocol, so Velero's own plugins load as well.
//!
//! ```
//! use ark::plugin::{self, Plugins, Scope, async_trait};
//! use serde_json::Value;
//!
//! struct Tidy;
//!
//! #[async_trait]
//! impl plugin::BackupItemAction for Tidy {
//!     async fn applies_to(&self) -> plugin::Result<Scope> {
//!         Ok(Scope::resources(["configmaps"]))
//!     }
//!
//!     async fn execute(&self, mut item: Value, _backup: &Value) -> plugin::Result<plugin::BackupOutput> {
//!         item["metadata"]["annotations"]["example.com/saved"] = "true".into();
//!         Ok(plugin::BackupOutput::new(item))
//!     }
//! }
//!
//! let mut settings = ark::Settings::default();
//! settings.plugins = Plugins::default().backup_action("example.com/tidy", Tidy);
//! ```

// `host` finds plugins, and hands each out as an `Instance`, which names it in errors and limits its calls. Behind an
// instance is the user's own value, or a `client` that implements the same trait by calling a `process`. `server` is the
// plugin's end of that `protocol`. Nothing here knows of runs or locations.

mod client;
mod grpc;
mod host;
pub(crate) mod images;
mod instance;
mod log;
mod process;
mod protocol;
mod registry;
mod server;
mod store_adapter;
mod traits;

pub use async_trait::async_trait;

pub(crate) use self::host::{Credentials, Host, full_name};
pub(crate) use self::instance::Instance;
pub use self::registry::Plugins;
pub(crate) use self::store_adapter::{Bucket, store_name};
pub use self::traits::{
    BackupItemAction, BackupOutput, Body, Config, DeleteItemAction, Error, ItemRef, ObjectStore, Progress,
    RestoreItemAction, RestoreOutput, Result, Scope, VolumeInfo, VolumeSnapshotter,
};

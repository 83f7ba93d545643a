//! Finding restores, in the cluster or in the store.

use anyhow::Result;

use super::api::Objects;
use super::select::Select;
use crate::api::Restore;
use crate::cli::context::Context;

pub(crate) async fn select(cx: &Context, select: &Select) -> Result<Vec<Restore>> {
    if cx.direct() {
        return select.pick(cx.store().await?.list_restores().await?, &cx.scope());
    }
    Objects::new(cx).await?.select(select).await
}

//! FINAL views: the only thing that backhaul ever writes to ClickHouse.

use std::sync::atomic::Ordering;

use minijinja::context;

use super::ClickHouse;
use crate::error::{Error, Kind, Result};
use crate::model::catalog::Catalog;
use crate::model::digest;
use crate::model::name::TableName;
use crate::model::quote::clickhouse as quote;
use crate::plan::final_query::final_query;
use crate::plan::source::Source;
use crate::retry::within;
use crate::sql::template;

const COMMENT_START: &str = "backhaul: FINAL rows of ";

impl ClickHouse {
    pub fn view_name(&self, source: &TableName) -> TableName {
        TableName::new(&self.views_database, format!("{}__{}", source.schema, source.table))
    }

    /// Makes sure that a collapsing table's view is current. None means that queries go inline.
    pub async fn maintain_view(&self, source: &Source, catalog: &Catalog) -> Result<Option<TableName>> {
        let Some(merging) = &source.merging else { return Ok(None) };
        let (view, query) = (self.view_name(&source.name), final_query(source, merging, None)?);
        // A view freezes its column types and casts to them silently, so any change of DDL renews it.
        let owner = format!("{COMMENT_START}{}, version ", source.name.in_clickhouse());
        let comment = format!("{owner}{}", digest([&source.definition, &query]));
        match catalog.tables.get(&view).map(|existing| existing.comment.as_str()) {
            Some(existing) if existing.starts_with(COMMENT_START) && !existing.starts_with(&owner) => {
                return Err(Error::failed(format!(
                    "its view would be {view}, which already serves another table ({existing})"
                ))
                .hint("Drop that view if it is out of use, or replicate this table with another `views_database`."));
            }
            // Somebody else's table.
            Some(existing) if !existing.starts_with(COMMENT_START) => return Ok(None),
            _ if self.pins.is_read_only || self.is_inline.load(Ordering::Relaxed) => return Ok(None),
            Some(existing) if existing == comment => return Ok(Some(view)),
            _ => {}
        }
        let is_first = !self.databases().await?.contains(&view.schema);
        let context = context! { is_outdated => catalog.tables.contains_key(&view), is_first, database => quote::name(&view.schema), view => view.in_clickhouse(), query, comment => quote::text(&comment) };
        for statement in template!("clickhouse/view.sql").statements(context)? {
            let execute = || {
                within(super::METADATA_TIMEOUT, "ClickHouse", async {
                    Ok(self.client.query_raw(&statement).execute().await?)
                })
            };
            if let Err(error) = self.retry.run(execute).await {
                tracing::debug!("{}: reading without a view: {error}", source.name);
                self.is_inline.fetch_or(error.kind == Kind::Denied, Ordering::Relaxed);
                return Ok(None);
            }
        }
        Ok(Some(view))
    }
}

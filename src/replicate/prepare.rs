//! The gate that lets an unchanged table through, and what any other needs before a row is read.

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::Timestamp;

use super::{Connections, Table};
use crate::clickhouse::ClickHouse;
use crate::config::Period;
use crate::error::{Error, Result};
use crate::model::catalog::{Catalog, Existing, SourceColumn, TargetColumn};
use crate::model::name::own;
use crate::model::staged::Staged;
use crate::model::state::{Origin, Recipe, Recorded};
use crate::plan::changes::Changes;
use crate::plan::filter;
use crate::plan::layout::{Findings, Layout};
use crate::plan::recipe::{self, Continuity, Rehash};
use crate::plan::schema::TableKeys;

impl Table {
    pub(super) fn origin(&self, connections: &Connections) -> Origin {
        Origin {
            name: self.source.name.clone(),
            server: connections.config.clickhouse.url.host_and_port(),
            uuid: self.source.uuid.clone(),
        }
    }

    /// Refuses a target that backhaul did not create, or that another source feeds.
    pub(super) fn check_ownership(&self, connections: &Connections, existing: &Existing) -> Result<()> {
        let is_ours = |columns: &[TargetColumn], sign: &str| {
            columns.is_empty() || (existing.has_state_table && columns.iter().any(|column| column.name == sign))
        };
        let foreign = [
            (!is_ours(&existing.target, own::HASH), &self.destination.target),
            (
                self.options.history == Some(true) && !is_ours(&existing.history, own::VALID_FROM),
                &self.destination.history,
            ),
        ];
        if let Some((_, table)) = foreign.into_iter().find(|(is_foreign, _)| *is_foreign) {
            return Err(Error::failed(format!("{table} already exists in Redshift, and backhaul did not create it"))
                .hint("Set another `target`, or drop that table."));
        }
        let ours = self.origin(connections);
        // A server may move, and a table may be re-created, but not both between two syncs.
        match existing.recorded.as_ref().map(|recorded| &recorded.state.source) {
            Some(theirs) if theirs.name != ours.name || (theirs.server != ours.server && theirs.uuid != ours.uuid) => {
                Err(Error::failed(format!(
                    "{} is fed by another source, {} on {}",
                    self.destination.target, theirs.name, theirs.server
                ))
                .hint(format!("Set another `target`, or hand it to this one with `backhaul forget {}`.", ours.name)))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn is_refresh_due(&self, recorded: &Recorded) -> bool {
        self.options.full_refresh_every.is_some_and(|period| has_passed(period, recorded.state.refreshed_at))
    }

    /// The source's definition and the target's row count are as the last publish left them.
    pub(super) fn is_as_left(&self, recorded: &Recorded, existing: &Existing) -> bool {
        recorded.state.definition == self.definition && recorded.rows == existing.rows
    }

    /// Whether `reconcile_every` puts the proof off. Without a cursor, new rows would wait for it too.
    pub(super) fn defers_proof(&self, recorded: &Recorded) -> bool {
        let schedule = self.options.reconcile_every.zip(recorded.proved_at());
        recorded.state.cursor.is_some() && schedule.is_some_and(|(period, proved_at)| !has_passed(period, proved_at))
    }

    /// The gate: true only if no row needs to be read.
    pub(super) fn is_unchanged(&self, existing: &Existing) -> bool {
        let (Some(recorded), Ok(signature)) = (&existing.recorded, &self.signature) else { return false };
        recorded.state.ledger.as_ref().is_some_and(|ledger| Changes::new(ledger, &signature.parts).is_none())
            && self.is_as_left(recorded, existing)
            && recipe::is_intact(recorded, existing)
            && (recorded.owed().is_empty() || self.defers_proof(recorded))
            && !self.is_refresh_due(recorded)
    }
}

fn has_passed(period: Period, since: Timestamp) -> bool {
    since.checked_add(period.0).is_ok_and(|due| due <= Timestamp::now())
}

pub struct Prepared {
    pub layout: Layout,
    pub recipe: Recipe,
    /// Why the stored rows cannot be compared with the source's, if they cannot.
    pub reload: Option<&'static str>,
    pub rehash: Option<Rehash>,
    /// New columns, by index, and the text of the default that old rows show.
    pub fills: Vec<(usize, Option<String>)>,
    /// Why parts cannot tell what has changed, if they cannot.
    pub blind_spot: Option<String>,
}

impl Prepared {
    pub async fn new(clickhouse: &ClickHouse, catalog: &Catalog, table: &Table, existing: &Existing) -> Result<Self> {
        let Table { source, options, .. } = table;
        let previous = existing.recorded.as_ref().map(|recorded| &recorded.state.recipe);
        let (types, (computed, doubtful)) =
            tokio::try_join!(clickhouse.describe(source), unstable_columns(clickhouse, catalog, table))?;
        let blind_spot = table
            .signature
            .as_ref()
            .err()
            .cloned()
            .or_else(|| filter::blind_spot(source, options, &computed, &catalog.volatile_functions));
        let findings = Findings {
            types,
            unstable: &computed | &doubtful,
            previous_position: previous.and_then(|recipe| recipe.position.clone()),
            filter: filter::condition(options, Timestamp::now())?,
        };
        let layout = Layout::new(source, options, &findings)?;
        let keeps_versions =
            options.history == Some(true) || (layout.key.is_none() && recipe::retired_flag(options).is_some());
        let restless = layout
            .user_columns()
            .filter_map(|(_, column)| column.source.as_ref())
            .find(|name| computed.contains(*name));
        if let Some(name) = restless.filter(|_| keeps_versions) {
            return Err(Error::failed(format!(
                "column `{name}` is computed anew on each read, so every sync would keep another version of its rows"
            ))
            .hint("Store it with ALTER TABLE … MATERIALIZE COLUMN, or add it to `exclude`."));
        }
        if existing.target.is_empty() {
            TableKeys::choose(&layout, options)?;
        }
        let mut recipe = recipe::recipe(source, &layout, options, &clickhouse.probes);
        let once_exported = previous.iter().flat_map(|before| before.columns.keys().chain(&before.former));
        recipe.former = once_exported.filter(|name| !recipe.columns.contains_key(*name)).cloned().collect();
        let mut prepared = Self { layout, recipe, reload: None, rehash: None, fills: vec![], blind_spot };
        prepared.reload = match recipe::continuity(&prepared.layout, &prepared.recipe, existing) {
            Continuity::Broken(why) => Some(why),
            Continuity::Kept { new_columns } => {
                prepared.find_fills(clickhouse, catalog, table, previous, &new_columns).await?
            }
        };
        if prepared.reload.is_some() {
            prepared.fills.clear();
            prepared.rehash = Some(Rehash::new(&prepared.layout, &prepared.recipe, existing));
        } else {
            let filled =
                prepared.fills.iter().map(|(index, text)| (prepared.layout.columns[*index].name.clone(), text.clone()));
            prepared.recipe.added =
                previous.into_iter().flat_map(|recipe| recipe.added.clone()).chain(filled).collect();
            prepared.layout.hash_without(&prepared.recipe.added);
        }
        Ok(prepared)
    }

    /// A default must fit its column as much as any staged value.
    pub fn make_room_for_fills(&self, staged: &mut Staged) {
        staged.columns.resize(self.layout.columns.len(), Default::default());
        for (index, text) in &self.fills {
            let width = &mut staged.columns[*index].width;
            *width = (*width).max(text.as_ref().map_or(0, |text| text.len() as u32));
        }
    }

    /// New columns, by their names in Redshift and ClickHouse, that the target has from someone else.
    pub fn usurped_columns<'a>(&'a self, existing: &Existing) -> Vec<(&'a str, &'a str)> {
        let Some(before) = existing.recorded.as_ref().map(|recorded| &recorded.state.recipe) else { return vec![] };
        let is_foreign = |name: &String| {
            !before.columns.contains_key(name) && !before.former.contains(name) && existing.has_column(name)
        };
        let usurped = self.layout.columns.iter().filter(|column| is_foreign(&column.name));
        usurped.filter_map(|column| Some((column.name.as_str(), column.source.as_deref()?))).collect()
    }

    /// Gives a reason to reload if some new column does not hold one constant in the old rows.
    async fn find_fills(
        &mut self,
        clickhouse: &ClickHouse,
        catalog: &Catalog,
        table: &Table,
        previous: Option<&Recipe>,
        names: &[String],
    ) -> Result<Option<&'static str>> {
        for (index, column) in self.layout.user_columns().filter(|(_, column)| names.contains(&column.name)) {
            let source = column.source.as_deref().and_then(|name| table.source.column(name));
            // Any constant is safe, since the proof finds the rows that hold another value. But a column
            // that was only excluded has had its values all along, and they must not pass for changes.
            let is_constant = |source: &&SourceColumn| {
                table.source.has_parts()
                    && !previous.is_some_and(|recipe| recipe.left_out.contains(&source.name))
                    && !filter::is_volatile(&source.default, &table.source, &catalog.volatile_functions)
            };
            let default = match source.filter(is_constant) {
                Some(source) => clickhouse.default_text(source, column).await?,
                None => None,
            };
            match default {
                Some(text) => self.fills.push((index, text)),
                None => return Ok(Some("a column was added")),
            }
        }
        Ok(None)
    }
}

/// The columns that are computed anew on each read, and those that may be, for all that this user can see.
async fn unstable_columns(
    clickhouse: &ClickHouse,
    catalog: &Catalog,
    table: &Table,
) -> Result<(BTreeSet<String>, BTreeSet<String>)> {
    let (source, functions) = (&table.source, &catalog.volatile_functions);
    let aliases = filter::volatile_aliases(source, functions);
    let defaulted = source.columns.iter().filter(|column| {
        !column.is_alias()
            && filter::is_volatile(&column.default, source, functions)
            && !source.is_in_keys(&column.name)
    });
    let defaulted = defaulted.map(|column| &column.name).collect_vec();
    let unstored = if defaulted.is_empty() || !source.has_parts() {
        None
    } else {
        clickhouse.unstored_columns(&source.table, &defaulted).await?
    };
    Ok(match unstored {
        Some(unstored) => (&aliases | &unstored, BTreeSet::new()),
        // Only a ledger depends on positions that hold still. The user vouches for a cursor.
        None if table.signature.is_ok() && source.merging.is_none() => (
            aliases,
            defaulted.into_iter().filter(|name| table.options.cursor.as_ref() != Some(name)).cloned().collect(),
        ),
        None => (aliases, BTreeSet::new()),
    })
}

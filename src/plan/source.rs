//! Looks through views and other wrappers to the engine that decides what a table's rows are.

use itertools::Itertools;

use super::engine::{CONSUMED, Engine, Merging};
use super::syntax;
use crate::error::{Error, Result};
use crate::model::catalog::{Catalog, SourceColumn, SourceTable};
use crate::model::digest;
use crate::model::name::TableName;

const MAX_WRAPPERS: usize = 32;
/// Table functions that read tables without naming them as `database.table`.
const INDIRECT_READS: [&str; 5] = ["merge", "remote", "remotesecure", "cluster", "clusterallreplicas"];

#[derive(Clone, Debug)]
pub struct Source {
    pub name: TableName,
    pub uuid: String,
    pub engine: String,
    /// The table that queries name: for a materialized view or an alias, the one beneath.
    pub table: TableName,
    pub storage: Storage,
    pub merging: Option<Merging>,
    pub columns: Vec<SourceColumn>,
    /// Columns of the table beneath that a materialized view does not show. Its key may need them.
    pub unexposed: Vec<String>,
    pub sorting_key: Vec<String>,
    pub primary_key: Vec<String>,
    pub partition_key: String,
    pub has_ttl: bool,
    /// A digest of the DDL of this table and of all beneath it.
    pub definition: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Storage {
    Parts {
        is_replicated: bool,
    },
    /// Shards, merged tables, or a buffer and its table. FINAL sees each piece alone.
    Pieces {
        sample: TableName,
        /// For a Buffer: those of its columns that it and `sample` both store.
        flushed_columns: Option<Vec<SourceColumn>>,
        /// For a Distributed table.
        cluster: Option<String>,
    },
    /// `hides_merging`: it would show unmerged rows unless the query sets `final`.
    View {
        hides_merging: bool,
    },
    Whole,
}

impl Source {
    pub fn resolve(name: &TableName, catalog: &Catalog) -> Result<Self> {
        resolve(name, catalog, 0)
    }

    pub fn column(&self, name: &str) -> Option<&SourceColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn has_parts(&self) -> bool {
        matches!(self.storage, Storage::Parts { .. })
    }

    /// Whether the sorting or partition key uses the column, which then is stored and never updated.
    pub fn is_in_keys(&self, column: &str) -> bool {
        self.sorting_key.iter().chain([&self.partition_key]).any(|key| syntax::mentions(key, column))
    }

    fn needs_final(&self) -> bool {
        self.merging.is_some() || self.storage == Storage::View { hides_merging: true }
    }
}

/// Why a pattern passes over a table, if it does.
pub fn reason_to_skip(name: &TableName, catalog: &Catalog) -> Option<String> {
    let table = catalog.tables.get(name)?;
    if name.table.starts_with(".inner") || name.table.starts_with(".tmp") {
        return Some("it is the inner table of a materialized view".into());
    }
    if Engine::parse(&table.engine, &table.engine_full) == Engine::External {
        return Some(format!("a {} table reads another system; name it to replicate it", table.engine));
    }
    unreadable(name, catalog, 0)
}

/// Why reading the table would fail or do harm.
fn unreadable(name: &TableName, catalog: &Catalog, depth: usize) -> Option<String> {
    let table = catalog.tables.get(name).filter(|_| depth < MAX_WRAPPERS)?;
    let engine = Engine::parse(&table.engine, &table.engine_full);
    let subject = if depth == 0 { "it".into() } else { format!("{name}, beneath it,") };
    match engine {
        Engine::Unreadable(why) => Some(format!("{subject} is a {} table, and {why}", table.engine)),
        Engine::View if table.columns.is_empty() => Some(format!("{subject} is a view that takes parameters")),
        _ => {
            // A view may well put a limit on `system.numbers`, or use a Set table after IN.
            let mut beneath =
                table.reads.iter().filter(|read| *read != name).filter_map(|read| unreadable(read, catalog, depth + 1));
            beneath.find(|why| engine != Engine::View || why.ends_with(CONSUMED))
        }
    }
}

fn resolve(name: &TableName, catalog: &Catalog, depth: usize) -> Result<Source> {
    if depth > MAX_WRAPPERS {
        return Err(Error::failed(format!("it reads through more than {MAX_WRAPPERS} views or wrappers")));
    }
    let table = catalog.tables.get(name).ok_or_else(|| Error::failed(format!("{name} does not exist")))?;
    if let Some(why) = unreadable(name, catalog, 0) {
        return Err(Error::failed(why).hint("Replicate a table that stores these rows, or set `enabled = false`."));
    }
    let engine = Engine::parse(&table.engine, &table.engine_full);
    let readable = table.reads.iter().filter(|read| *read != name && unreadable(read, catalog, 0).is_none());
    let beneath: Vec<_> = readable.map(|read| resolve(read, catalog, depth + 1)).try_collect()?;
    let own = Source {
        name: name.clone(),
        uuid: table.uuid.clone(),
        engine: table.engine.clone(),
        table: name.clone(),
        storage: Storage::Whole,
        merging: None,
        columns: table.columns.clone(),
        unexposed: vec![],
        sorting_key: keys(&table.sorting_key),
        primary_key: keys(&table.primary_key),
        partition_key: table.partition_key.clone(),
        has_ttl: syntax::tokens(&table.definition).iter().any(|(token, _)| token.is_keyword("TTL")),
        definition: digest(
            [&table.uuid, &table.definition].into_iter().chain(beneath.iter().map(|source| &source.definition)),
        ),
    };
    match (engine, beneath.as_slice()) {
        (Engine::MergeTree { merging, is_replicated }, _) => Ok(Source { storage: Storage::Parts { is_replicated }, merging, ..own }),
        (Engine::Whole | Engine::External | Engine::Unreadable(_), _) => Ok(own),
        (Engine::View, _) => Ok(Source { storage: Storage::View { hides_merging: hides_merging(table, &beneath) }, ..own }),
        (Engine::Alias, [target]) => {
            let unexposed = target.columns.iter().map(|column| column.name.clone()).filter(|name| own.column(name).is_none()).collect();
            Ok(Source { name: own.name, uuid: own.uuid, definition: own.definition, unexposed, ..target.clone() })
        }
        (Engine::Merge { .. }, []) => Ok(own),
        (_, []) => Err(Error::failed(format!("the table beneath this {} table is not visible", table.engine))
            .hint("Its engine decides which rows count, so grant SELECT on it (and READ ON REMOTE, if it is on other servers).")),
        (engine, [first, ..]) => over_pieces(own, first, &beneath, engine),
    }
}

fn keys(list: &str) -> Vec<String> {
    syntax::list(list).into_iter().map(|key| key.trim_end_matches(" DESC").to_owned()).collect()
}

fn hides_merging(view: &SourceTable, beneath: &[Source]) -> bool {
    let may_be_unmerged = |named: &syntax::Named| match beneath.iter().find(|source| source.name == named.name) {
        Some(source) => source.needs_final() && !(named.is_final && source.merging.is_some()),
        // A view that runs with its definer's rights can read a table that this user cannot see.
        None => named.is_read && !named.is_final && !view.reads.contains(&named.name),
    };
    syntax::qualified_names(&view.view_query).iter().any(may_be_unmerged)
        || syntax::functions(&view.view_query).iter().any(|function| INDIRECT_READS.contains(&function.as_str()))
}

fn over_pieces(own: Source, first: &Source, pieces: &[Source], engine: Engine) -> Result<Source> {
    let alike = |piece: &Source| {
        piece.merging == first.merging && (first.merging.is_none() || piece.sorting_key == first.sorting_key)
    };
    if let Some(odd) = pieces.iter().find(|piece| !alike(piece)) {
        return Err(Error::failed(format!(
            "it joins {} and {}, which collapse rows differently",
            first.name, odd.name
        ))
        .hint("Replicate those tables one by one, or through a view that says which row wins."));
    }
    let decides = |name: &str| {
        first.merging.as_ref().is_some_and(|merging| {
            merging.reads(name) || first.sorting_key.iter().any(|key| syntax::mentions(key, name))
        })
    };
    if let Some(column) =
        first.columns.iter().find(|column| decides(&column.name) && own.column(&column.name).is_none())
    {
        return Err(Error::failed(format!(
            "it lacks the column `{}`, by which {} collapses rows",
            column.name, first.name
        ))
        .hint("Add that column to it."));
    }
    if pieces.iter().any(|piece| matches!(piece.storage, Storage::View { .. })) {
        return Ok(Source { storage: Storage::View { hides_merging: pieces.iter().any(Source::needs_final) }, ..own });
    }
    let is_flushed =
        |column: &&SourceColumn| !column.is_alias() && first.column(&column.name).is_some_and(|kept| !kept.is_alias());
    let flushed_columns =
        matches!(engine, Engine::Buffer(_)).then(|| own.columns.iter().filter(is_flushed).cloned().collect());
    let cluster = if let Engine::Distributed { cluster, .. } = engine { Some(cluster) } else { None };
    Ok(Source {
        engine: format!("{} over {}", own.engine, first.engine),
        storage: Storage::Pieces { sample: first.table.clone(), flushed_columns, cluster },
        merging: first.merging.clone(),
        sorting_key: first.sorting_key.clone(),
        primary_key: first.primary_key.clone(),
        partition_key: first.partition_key.clone(),
        has_ttl: pieces.iter().any(|piece| piece.has_ttl),
        ..own
    })
}

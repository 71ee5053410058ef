//! The query that gives each key of a collapsing table once.

use itertools::Itertools;
use minijinja::context;

use super::engine::Merging;
use super::source::{Source, Storage};
use super::source_type::SourceType as T;
use super::syntax;
use crate::error::{Error, Result};
use crate::model::catalog::SourceColumn;
use crate::model::quote::clickhouse as quote;
use crate::sql::template;

/// It depends on the source alone, never on the configuration, so that a view can hold it.
pub fn final_query(source: &Source, merging: &Merging) -> Result<String> {
    let table = source.table.in_clickhouse();
    let columns = source.columns.iter().map(|column| quote::name(&column.name)).collect_vec();
    let Storage::Pieces { sample, is_buffer, .. } = &source.storage else {
        return template!("clickhouse/final.sql").statement(context! { table, columns });
    };
    let key = if source.sorting_key.is_empty() { "'all'".into() } else { source.sorting_key.join(", ") };
    let newest = |version: Option<&String>, is_deleted: Option<&String>, sign: Option<&String>| {
        let [version, is_deleted, sign] = [version, is_deleted, sign].map(|name| name.map(|name| quote::name(name)));
        let flushed = is_buffer.then(|| sample.in_clickhouse());
        let context =
            context! { table => &table, columns => columns.clone(), key => &key, version, is_deleted, sign, flushed };
        template!("clickhouse/final_newest.sql").statement(context)
    };
    match merging {
        Merging::Replacing { version, is_deleted } => newest(version.as_ref(), is_deleted.as_ref(), None),
        Merging::Collapsing { sign } => newest(None, None, Some(sign)),
        // A key is not unique under these even in one table.
        Merging::VersionedCollapsing | Merging::Graphite => {
            template!("clickhouse/final.sql").statement(context! { table, columns })
        }
        Merging::Summing { .. } | Merging::Aggregating | Merging::Coalescing => combined(source, merging, &table, &key),
    }
}

fn combined(source: &Source, merging: &Merging, table: &str, key: &str) -> Result<String> {
    let (aliases, stored): (Vec<_>, Vec<_>) = source.columns.iter().partition(|column| column.default_kind == "ALIAS");
    let name = |column: &&SourceColumn| quote::name(&column.name);
    let is_aggregate = |column: &&SourceColumn| syntax::call(&column.type_name).0.ends_with("AggregateFunction");
    let row_hash = format!(
        "cityHash64(tuple({}))",
        stored.iter().filter(|column| !is_aggregate(column)).map(name).chain(["0".into()]).join(", ")
    );
    let combined: Vec<_> = stored.iter().map(|column| combine(source, merging, column, &row_hash)).try_collect()?;
    // A merge keeps a row that has an aggregate, whatever its sums.
    let sums = combined.iter().positions(|(_, is_sum)| *is_sum && !stored.iter().any(is_aggregate)).collect_vec();
    let derived = aliases
        .iter()
        .map(|column| format!("CAST({}, {}) AS {}", column.default, quote::text(&column.type_name), name(column)));
    template!("clickhouse/final_combined.sql").statement(context! {
        table,
        key,
        sums,
        columns => stored.iter().map(name).collect_vec(),
        combined => combined.into_iter().map(|(sql, _)| sql).collect_vec(),
        derived => derived.collect_vec(),
    })
}

/// The aggregate that does to a column across pieces what a merge does within one, and whether it sums.
fn combine(source: &Source, merging: &Merging, column: &SourceColumn, row_hash: &str) -> Result<(String, bool)> {
    let name = quote::name(&column.name);
    let typed = |sql: String| format!("CAST({sql}, {})", quote::text(&column.type_name));
    let is_listed =
        |columns: &[String]| (columns.is_empty() || columns.contains(&column.name)) && !source.is_in_keys(&column.name);
    let is_number = || {
        matches!(
            T::parse(&column.type_name).as_ref().map(|kind| kind.unwrapped().0),
            Ok(T::Integer { .. } | T::Float { .. } | T::Decimal { .. })
        )
    };
    Ok(match (syntax::call(&column.type_name), merging) {
        (("AggregateFunction", arguments), _) => {
            // A version number may lead the function.
            let function =
                arguments.iter().find(|argument| argument.parse::<u32>().is_err()).copied().unwrap_or_default();
            let (stem, parameters) = function.split_at(function.find('(').unwrap_or(function.len()));
            (format!("{stem}MergeState{parameters}({name})"), false)
        }
        (("SimpleAggregateFunction", arguments), _) => {
            (typed(format!("{}({name})", arguments.first().unwrap_or(&"any"))), false)
        }
        (_, Merging::Summing { .. }) if column.name.contains("Map.") => {
            return Err(Error::failed(format!(
                "backhaul cannot sum the nested map `{}` across shards or tables",
                column.name
            ))
            .hint("Replicate a view that applies sumMap."));
        }
        (_, Merging::Summing { columns }) if is_listed(columns) && is_number() => {
            (typed(format!("sumWithOverflow({name})")), true)
        }
        (_, Merging::Coalescing) if column.type_name.contains("Nullable(") => (format!("min({name})"), false),
        // A merge keeps the values of an arbitrary row. This one is the same on every read.
        _ => (format!("argMin(tuple({name}), {row_hash}).1"), false),
    })
}

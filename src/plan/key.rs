//! Row identity: which rows replace one another, and how Redshift joins on that.

use itertools::Itertools;

use super::column::Column;
use super::engine::Merging;
use super::source_type::SourceType as T;
use super::term::Term;
use crate::model::digest;
use crate::model::name::own;
use crate::model::quote::clickhouse as quote;
use crate::model::redshift_type::RedshiftType;

#[derive(Clone, Debug)]
pub struct Key {
    pub terms: Vec<Term>,
    /// The Redshift columns to join on, with plain equality.
    pub columns: Vec<String>,
    /// Named by the user, so nothing in ClickHouse keeps it unique.
    pub is_declared: bool,
}

impl Key {
    /// Joins on the key's own columns where equality means the same in both engines. Redshift ignores
    /// trailing blanks and is slow to match NULLs, so any other key gets a digest, added to `columns`.
    pub fn new(terms: Vec<Term>, is_declared: bool, columns: &mut Vec<Column>) -> Self {
        let exported = |term: &Term| {
            let is_exact = matches!(
                term.kind,
                T::Integer { bits: ..=64, .. }
                    | T::Date
                    | T::Date32
                    | T::DateTime
                    | T::DateTime64 { scale: ..=6 }
                    | T::Uuid
            );
            let column = columns.iter().find(|column| column.value == term.sql && column.source == term.column);
            column.filter(|_| is_exact).map(|column| column.name.clone())
        };
        if let Some(natural) = terms.iter().map(exported).collect::<Option<Vec<_>>>().filter(|names| !names.is_empty())
        {
            return Self { terms, columns: natural, is_declared };
        }
        let texts = terms.iter().map(exact_text).chain(["''".to_owned()]).join(", ");
        for (name, start) in own::KEY.into_iter().zip([1, 9]) {
            let half = format!("bitShiftRight(reinterpretAsUInt64(substring(sipHash128({texts}), {start}, 8)), 1)");
            columns.push(Column::own(name, RedshiftType::BigInt, half));
        }
        Self { terms, columns: own::KEY.map(str::to_owned).into(), is_declared }
    }

    pub fn is_digest(&self) -> bool {
        self.columns == own::KEY
    }

    /// Changes when stored keys could no longer be matched with new ones.
    pub fn recipe(&self) -> String {
        digest(self.columns.iter().chain(self.terms.iter().filter(|_| self.is_digest()).map(|term| &term.sql)))
    }

    /// The key as a list for `IN`, which would drop NULL and NaN if they were left as they are.
    pub fn comparable(&self) -> String {
        let comparable = |term: &Term| match term.kind {
            T::Nullable(_) | T::Float { .. } | T::Array(_) | T::Tuple(_) | T::Map(..) => exact_text(term),
            _ => term.sql.clone(),
        };
        if self.terms.is_empty() { "0".into() } else { self.terms.iter().map(comparable).join(", ") }
    }

    /// A number that differs between keys and stays the same across their versions.
    pub fn slot(&self) -> Column {
        Column::own(own::SLOT, RedshiftType::Integer, format!("cityHash64({}) % 1000000000", self.comparable()))
    }
}

/// Text that is equal exactly when FINAL takes two values for equal, whatever the column's width.
fn exact_text(term: &Term) -> String {
    let (kind, is_nullable) = term.kind.unwrapped();
    let text = match kind {
        T::Float { .. } => format!("toString({} + 0.0)", term.sql),
        T::DateTime | T::DateTime64 { .. } => format!("toString({}, 'UTC')", term.sql),
        T::Bool => format!("toString(toUInt8({}))", term.sql),
        T::Array(_) | T::Tuple(_) | T::Map(..) => super::json::json(&term.sql, kind),
        _ => format!("toString({})", term.sql),
    };
    // Prefixed even where NULL cannot occur, so that making a column Nullable keeps its keys.
    if is_nullable { format!("ifNull(concat('=', {text}), '')") } else { format!("concat('=', {text})") }
}

/// True for a newly written row that may have left its key with no row under FINAL.
pub fn may_remove_key(merging: Option<&Merging>, filter: Option<&str>) -> Option<String> {
    let engine = match merging {
        None => return None,
        Some(Merging::Replacing { is_deleted, .. }) => {
            is_deleted.as_ref().map(|flag| format!("{} != 0", quote::name(flag)))
        }
        Some(Merging::Collapsing { sign }) => Some(format!("{} < 0", quote::name(sign))),
        // These combine rows, so the new row alone does not tell what the filter will see.
        Some(Merging::Aggregating | Merging::Coalescing { .. }) => return filter.map(|_| "1".into()),
        Some(Merging::VersionedCollapsing | Merging::Summing { .. } | Merging::Graphite) => return Some("1".into()),
    };
    engine
        .into_iter()
        .chain(filter.map(|filter| format!("NOT ifNull({filter}, 0)")))
        .reduce(|a, b| format!("{a} OR {b}"))
}

//! Settings that would spoil a result without an error. Each is pinned; where the user may not
//! change it, the tables that it would harm are refused.

use clickhouse::Client;
use itertools::Itertools;
use serde::Deserialize;

use super::lz4;
use crate::config;
use crate::error::{Error, Result};

/// Which reads a wrong value spoils.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    All,
    /// All, once one of these limits is set.
    Limited(&'static [&'static str]),
    Final,
    Distributed,
    Json,
    Direct,
    /// None: the value is only faster, or lighter on the server.
    Nothing,
}

use Harm::*;

const PINS: &[(&str, &str, Harm)] = &[
    // Fewer rows.
    ("limit", "0", All),
    ("offset", "0", All),
    ("additional_table_filters", "{}", All),
    ("additional_result_filter", "", All),
    ("empty_result_for_aggregation_by_empty_set", "0", All),
    ("max_result_rows", "0", Nothing),
    ("max_result_bytes", "0", Nothing),
    ("result_overflow_mode", "throw", Limited(&["max_result_rows", "max_result_bytes"])),
    ("read_overflow_mode", "throw", Limited(&["max_rows_to_read", "max_bytes_to_read"])),
    ("read_overflow_mode_leaf", "throw", Limited(&["max_rows_to_read_leaf", "max_bytes_to_read_leaf"])),
    ("timeout_overflow_mode", "throw", Limited(&["max_execution_time"])),
    ("timeout_overflow_mode_leaf", "throw", Limited(&["max_execution_time_leaf"])),
    ("group_by_overflow_mode", "throw", Limited(&["max_rows_to_group_by"])),
    ("sort_overflow_mode", "throw", Limited(&["max_rows_to_sort", "max_bytes_to_sort"])),
    ("set_overflow_mode", "throw", Limited(&["max_rows_in_set", "max_bytes_in_set"])),
    ("join_overflow_mode", "throw", Limited(&["max_rows_in_join", "max_bytes_in_join"])),
    ("transfer_overflow_mode", "throw", Limited(&["max_rows_to_transfer", "max_bytes_to_transfer"])),
    ("distinct_overflow_mode", "throw", Limited(&["max_rows_in_distinct", "max_bytes_in_distinct"])),
    ("skip_unavailable_shards", "0", Distributed),
    ("distributed_group_by_no_merge", "0", Distributed),
    // Extra or stale rows.
    ("apply_deleted_mask", "1", All),
    ("apply_patch_parts", "1", All),
    ("apply_mutations_on_fly", "0", All),
    ("use_query_cache", "0", All),
    ("aggregate_functions_null_for_empty", "0", All),
    ("stream_like_engine_allow_direct_select", "0", Nothing),
    ("extremes", "0", Direct),
    ("final", "0", Final),
    ("do_not_merge_across_partitions_select_final", "0", Final),
    ("session_timezone", "", Final),
    ("enable_automatic_decision_for_merging_across_partitions_for_final", "0", Nothing),
    ("enable_shared_storage_snapshot_in_query", "1", Nothing),
    ("fallback_to_stale_replicas_for_distributed_queries", "0", Nothing),
    // Other values.
    ("cast_keep_nullable", "0", Nothing),
    ("output_format_native_encode_types_in_binary_format", "0", All),
    ("output_format_json_named_tuples_as_objects", "1", Json),
    ("output_format_json_skip_null_value_in_named_tuples", "0", Json),
    ("output_format_json_map_as_array_of_tuples", "0", Json),
    ("output_format_json_quote_64bit_integers", "0", Nothing),
    ("output_format_json_quote_64bit_floats", "0", Nothing),
    ("output_format_json_quote_decimals", "0", Nothing),
    ("output_format_json_quote_denormals", "1", Nothing),
    ("date_time_output_format", "iso", Nothing),
    ("output_format_float_precision", "0", Json),
    ("output_format_always_write_decimal_point_in_float_and_decimal", "0", Json),
    ("output_format_decimal_trailing_zeros", "0", Nothing),
    ("format_csv_delimiter", ",", Direct),
    ("output_format_csv_crlf_end_of_line", "0", Direct),
    // Room for wide tables and long lists; and a dropped connection ends its query.
    ("max_query_size", "16777216", Nothing),
    ("max_ast_elements", "1000000", Nothing),
    ("max_expanded_ast_elements", "10000000", Nothing),
    ("http_zlib_compression_level", "1", Nothing),
    ("cancel_http_readonly_queries_on_client_close", "1", Nothing),
    // With this cache, a block is a whole granule, whatever `max_block_size` says.
    ("use_query_condition_cache", "0", Nothing),
];

/// A row of `system.settings`.
#[derive(Debug, Deserialize)]
pub struct Current {
    pub name: String,
    pub value: String,
    pub is_changed: bool,
    pub is_locked: bool,
}

pub fn names() -> impl Iterator<Item = &'static str> {
    let limits = PINS.iter().flat_map(|(.., harm)| if let Limited(limits) = harm { *limits } else { &[] });
    PINS.iter().map(|(name, ..)| *name).chain(limits.copied()).chain([
        "readonly",
        "max_block_size",
        lz4::METHOD_SETTING,
        "max_threads",
        "select_sequential_consistency",
    ])
}

#[derive(Debug, Default)]
pub struct Pins {
    pinned: Vec<(&'static str, String)>,
    stuck: Vec<(&'static str, Harm)>,
    changeable: Vec<String>,
    pub is_read_only: bool,
}

impl Pins {
    pub fn new(current: &[Current], config: &config::ClickHouse) -> Self {
        let find = |name: &str| current.iter().find(|setting| setting.name == name);
        let is_set = |name: &str| find(name).is_some_and(|setting| setting.value != "0");
        let threads = config.max_threads.map(|count| ("max_threads", count.to_string(), Nothing));
        let mut pins = Self {
            changeable: current
                .iter()
                .filter(|setting| !setting.is_locked)
                .map(|setting| setting.name.clone())
                .collect(),
            is_read_only: is_set("readonly"),
            ..Self::default()
        };
        for (name, wanted, harm) in
            PINS.iter().map(|&(name, value, harm)| (name, value.to_owned(), harm)).chain(threads)
        {
            let Some(setting) = find(name) else { continue };
            // These are applied and then reset before the query runs, so only `changed` betrays them.
            let is_hidden = setting.is_changed && ["limit", "offset", "additional_result_filter"].contains(&name);
            match harm {
                _ if setting.value == wanted && !is_hidden => {}
                _ if !setting.is_locked => pins.pinned.push((name, wanted)),
                Limited(limits) => pins.stuck.extend(limits.iter().any(|limit| is_set(limit)).then_some((name, All))),
                _ => pins.stuck.push((name, harm)),
            }
        }
        pins
    }

    pub fn apply(&self, client: Client) -> Client {
        self.pinned.iter().fold(client, |client, (name, value)| client.with_setting(*name, value))
    }

    pub fn can_set(&self, name: &str) -> bool {
        self.changeable.iter().any(|changeable| changeable == name)
    }

    /// Even the catalog cannot be trusted under some settings.
    pub fn check_session(&self) -> Result<()> {
        self.check(&[All])
    }

    pub fn check(&self, harms: &[Harm]) -> Result<()> {
        let names =
            self.stuck.iter().filter(|(_, harm)| harms.contains(harm)).map(|(name, _)| format!("`{name}`")).join(", ");
        if names.is_empty() {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the ClickHouse user's profile sets {names}, which would spoil the result, and forbids changing that"
        ))
        .hint("Remove the setting from the profile, or give the user `readonly = 2`."))
    }
}

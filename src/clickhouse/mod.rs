//! The source: ClickHouse over HTTP.

mod catalog;
mod direct;
mod errors;
mod lz4;
mod native;
mod parts;
mod queries;
mod reader;
mod settings;
mod transport;
mod tunnel;
mod views;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clickhouse::{Client, Compression, Row, RowOwned, RowRead};
use minijinja::context;
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::direct::DirectTarget;
pub use self::reader::Reader;
use self::settings::Pins;
pub use self::transport::Secrets;
use crate::config::{self, HttpUrl, Period};
use crate::error::{Error, Kind, Result};
use crate::model::quote::clickhouse as quote;
use crate::plan::recipe::Probes;
use crate::retry::{Retry, within};
use crate::sql::template;

/// An idle ClickHouse Cloud service holds the first request while it wakes. Retries cover the rest.
const METADATA_TIMEOUT: Duration = Duration::from_secs(60);
/// How often to ask a load balancer again for the replica that the run started on.
const TRIES_FOR_NODE: usize = 60;

pub struct ClickHouse {
    client: Client,
    /// The same connection pool, compressed where that pays.
    bulk: Client,
    exports_in_lz4: bool,
    pins: Pins,
    retry: Retry,
    read_timeout: Duration,
    reads: Arc<Semaphore>,
    address: String,
    node: String,
    views_database: String,
    /// Set once the user has turned out to lack the right to create views.
    is_inline: AtomicBool,
    user: String,
    pub version: String,
    pub probes: Probes,
}

#[derive(Row, Deserialize)]
struct Session {
    version: String,
    node: String,
    settings: Vec<settings::Current>,
    hash_probe: String,
}

/// A result of one column.
#[derive(Row, Deserialize)]
struct Text(String);

impl ClickHouse {
    pub async fn connect(config: &config::ClickHouse, url: &HttpUrl, secrets: Secrets, retry: Retry) -> Result<Self> {
        let client = transport::client(config, url, secrets)?;
        let mut this = Self {
            bulk: client.clone(),
            exports_in_lz4: false,
            client,
            pins: Pins::default(),
            retry,
            read_timeout: Period::or(config.timeout, Duration::from_secs(15 * 60)),
            reads: Arc::new(Semaphore::new(config.parallel_reads())),
            address: url.host_and_port(),
            node: String::new(),
            views_database: config.views_database().into(),
            is_inline: AtomicBool::new(false),
            user: config.user().into(),
            version: String::new(),
            probes: Probes::default(),
        };
        let session = this
            .session()
            .await
            .map_err(|error| errors::while_connecting(error, url).during(format!("ClickHouse at {}", this.address)))?;
        this.pins = Pins::new(&session.settings, config);
        this.pins.check_session()?;
        this.client = this.pins.apply(this.client);
        let compression = transport::compression(config, url);
        let encoding = if compression == config::Compression::None { Compression::None } else { Compression::zstd() };
        this.bulk = this.client.clone().with_compression(encoding);
        this.exports_in_lz4 = compression == config::Compression::Lz4
            && this.pins.can_set(lz4::METHOD_SETTING)
            && tokio::time::timeout(METADATA_TIMEOUT, lz4::is_offered(&this.client)).await.unwrap_or(false);
        let json = this.texts(&template!("clickhouse/json_probe.sql").statement(context! {})?).await?.concat();
        Ok(Self {
            version: session.version,
            node: session.node,
            probes: Probes { hash: session.hash_probe, json },
            ..this
        })
    }

    pub fn is_read_only(&self) -> bool {
        self.pins.is_read_only
    }

    async fn session(&self) -> Result<Session> {
        let sql =
            template!("clickhouse/session.sql").statement(context! { names => quote::texts(settings::names()) })?;
        if let Some(session) = self.rows(&sql).await?.pop() {
            return Ok(session);
        }
        let hidden = || {
            Error::failed("this user's profile hides rows from every result")
                .hint("Remove `offset` and result filters from it.")
        };
        let unfiltered = self.client.clone().with_setting("offset", "0").with_setting("additional_result_filter", "");
        let mut session: Session = self
            .fetch(&unfiltered, &sql, METADATA_TIMEOUT)
            .await
            .ok()
            .and_then(|mut rows| rows.pop())
            .ok_or_else(hidden)?;
        session
            .settings
            .iter_mut()
            .filter(|setting| ["offset", "additional_result_filter"].contains(&&*setting.name))
            .for_each(|setting| setting.is_changed = true);
        Ok(session)
    }

    /// For a query on metadata.
    async fn rows<T: RowOwned + RowRead>(&self, sql: &str) -> Result<Vec<T>> {
        self.fetch(&self.client, sql, METADATA_TIMEOUT.min(self.read_timeout)).await
    }

    async fn texts(&self, sql: &str) -> Result<Vec<String>> {
        Ok(self.rows(sql).await?.into_iter().map(|Text(text)| text).collect())
    }

    async fn fetch<T: RowOwned + RowRead>(&self, client: &Client, sql: &str, limit: Duration) -> Result<Vec<T>> {
        self.retry.run(|| on_node(|| within(limit, "ClickHouse", fetch_whole(client, sql)))).await
    }

    /// Waits for one of the `parallel_reads`. Turns are taken in order, so no table can starve another.
    async fn turn_to_read(&self) -> Result<OwnedSemaphorePermit> {
        self.reads.clone().acquire_owned().await.map_err(|error| Error::failed(error.to_string()))
    }

    /// A condition that fails a query on any other replica, whose parts may differ.
    fn node_check(&self) -> String {
        format!("throwIf(hostName() != {}, '{}') = 0", quote::text(&self.node), errors::OTHER_NODE)
    }
}

/// A proxy may end a reply properly although ClickHouse never did, and no rows would then pass for
/// an empty table. So the rows are held against the count in a header, which waits for the query's end.
async fn fetch_whole<T: RowOwned + RowRead>(client: &Client, sql: &str) -> Result<Vec<T>> {
    let mut cursor = client.query_raw(sql).with_setting("wait_end_of_query", "1").fetch::<T>()?;
    let mut rows = Vec::new();
    while let Some(row) = cursor.next().await? {
        rows.push(row);
    }
    match cursor.summary().and_then(|summary| summary.result_rows()) {
        Some(sent) if sent > rows.len() as u64 => Err(errors::cut_short()),
        // A proxy may drop the header too.
        None if rows.is_empty() => confirm_empty(client, sql).await.map(|()| rows),
        _ => Ok(rows),
    }
}

async fn confirm_empty(client: &Client, sql: &str) -> Result<()> {
    let count = client
        .query_raw(&template!("clickhouse/count.sql").statement(context! { query => sql })?)
        .fetch_optional::<u64>()
        .await?;
    if count == Some(0) { Ok(()) } else { Err(errors::cut_short()) }
}

/// Repeats a query at once for as long as another replica answers it.
async fn on_node<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> Result<T> {
    for _ in 0..TRIES_FOR_NODE {
        match attempt().await {
            Err(error) if error.kind == Kind::Stale => {}
            outcome => return outcome,
        }
    }
    Err(Error::failed("the replica that this run started on no longer answers")
        .hint("Run again. If it recurs, point `url` at one replica, or make the load balancer sticky."))
}

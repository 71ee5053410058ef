//! The HTTP client: TLS, always verified, and directly or through a tunnel.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clickhouse::{Client, Compression};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::tunnel::Tunnel;
use crate::config::{self, HttpUrl, Secret};
use crate::error::{Error, Result};

/// Older servers close an idle connection after three seconds.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// Small enough to stay in cache, and for the allocator to reuse rather than map anew.
const READ_BYTES: usize = 120 << 10;

/// From the configuration or from Secrets Manager.
pub struct Secrets {
    pub password: Option<Secret>,
    pub ssh_key: Option<Secret>,
}

pub fn client(config: &config::ClickHouse, url: &HttpUrl, secrets: Secrets) -> Result<Client> {
    let https = HttpsConnectorBuilder::new().with_tls_config(tls(config, url)?).https_or_http().enable_http1();
    let mut pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    pool.pool_idle_timeout(POOL_IDLE_TIMEOUT).http1_max_buf_size(READ_BYTES);
    let client = match &config.ssh {
        Some(ssh) => Client::with_http_client(pool.build(https.wrap_connector(Tunnel::new(ssh, secrets.ssh_key)?))),
        None => {
            let mut tcp = HttpConnector::new();
            tcp.enforce_http(false);
            tcp.set_nodelay(true);
            tcp.set_keepalive(Some(Duration::from_secs(30)));
            tcp.set_connect_timeout(Some(Duration::from_secs(15)));
            Client::with_http_client(pool.build(https.wrap_connector(tcp)))
        }
    };
    // Encoded, because a plain header can carry neither accents nor blanks at its ends.
    let login =
        BASE64_STANDARD.encode(format!("{}:{}", config.user(), secrets.password.as_ref().map_or("", Secret::reveal)));
    Ok(client
        .with_url(url.0.as_str())
        .with_header("Authorization", format!("Basic {login}"))
        .with_product_info("backhaul", env!("CARGO_PKG_VERSION"))
        .with_compression(Compression::None)
        .with_validation(false))
}

/// Compressing costs the server time, which pays only across a network.
pub fn compression(config: &config::ClickHouse, url: &HttpUrl) -> config::Compression {
    match config.compression {
        config::Compression::Auto if url.is_loopback() && config.ssh.is_none() => config::Compression::None,
        config::Compression::Auto => config::Compression::Lz4,
        chosen => chosen,
    }
}

fn tls(config: &config::ClickHouse, url: &HttpUrl) -> Result<rustls::ClientConfig> {
    let mut roots = rustls::RootCertStore::empty();
    if url.0.scheme() == "https" {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if let Some(path) = config.ca_file.as_deref() {
        let unusable =
            |why: String| Error::usage(format!("`ca_file` {path}: {why}")).hint("Give a file of PEM certificates.");
        let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        if roots.add_parsable_certificates(certificates.map_err(|error| unusable(error.to_string()))?).0 == 0 {
            return Err(unusable("it holds no certificate".into()));
        }
    }
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| Error::failed(error.to_string()))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

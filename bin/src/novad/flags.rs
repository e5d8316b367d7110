//! The command line, and the settings that it stands for.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser};
use nova_model::Secret;
use nova_runtime_real::TlsOptions;
use nova_runtime_real::server::Origin;
use nova_runtime_real::store::StoreSpec;
use nova_star::{Budgets, Settings, ZoneBucket};
use rustls::pki_types::ServerName;

use crate::flag_values::{
    count, duration, host_and_port, is_wildcard, server_name, socket_address, zone_bucket,
};
use crate::logging::Logging;

const EXAMPLES: &str = "\
Examples:
  novad --dev                       everything in memory, with a bucket `demo`
  novad --store ./nova-data         a directory, synced to disk
  novad --store s3://bucket/prefix  S3, as the AWS_* variables describe it";

/// Runs one star of a nova fleet. Stars that share a store find each other through it.
#[derive(Debug, Parser)]
#[command(name = "novad", version, after_help = EXAMPLES)]
pub struct Flags {
    /// A directory, or s3://bucket/prefix, gs://… or az://…
    #[arg(long, env = "NOVA_STORE", default_value = "./nova-data")]
    store: StoreSpec,

    /// Keep everything in memory, and start with a bucket `demo`
    #[arg(long, env = "NOVA_DEV", value_parser = BoolishValueParser::new())]
    pub dev: bool,

    /// The address for HTTP, gRPC and peers. Beyond loopback it needs --auth-token
    #[arg(long, env = "NOVA_LISTEN", value_name = "HOST:PORT", value_parser = socket_address)]
    #[arg(default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,

    /// The address for S2's API. Beyond loopback it needs --auth-token [default: off]
    #[arg(long, env = "NOVA_S2_LISTEN", value_name = "HOST:PORT", value_parser = socket_address)]
    pub s2_listen: Option<SocketAddr>,

    /// Where other stars reach this one [default: the listen address]
    #[arg(long, env = "NOVA_ADVERTISE", value_name = "HOST:PORT", value_parser = host_and_port)]
    advertise: Option<String>,

    /// This star's zone, whose Express bucket it reads first
    #[arg(long, env = "NOVA_ZONE")]
    zone: Option<String>,

    /// How long SIGTERM fails /readyz before the star hands off
    #[arg(long, env = "NOVA_DRAIN_DELAY", value_name = "TIME", value_parser = duration)]
    #[arg(default_value = "0s")]
    pub drain_delay: Duration,

    #[command(flatten)]
    pub logging: Logging,

    /// The root token, which every caller then needs, or a token issued with it
    #[arg(long, env = "NOVA_AUTH_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    #[arg(allow_hyphen_values = true, help_heading = "Security")]
    auth_token: Option<Secret>,

    /// The PEM certificate chain that turns TLS on. It is read again when it changes
    #[arg(long, env = "NOVA_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    #[arg(help_heading = "Security")]
    tls_cert: Option<PathBuf>,

    /// The PEM private key of --tls-cert
    #[arg(long, env = "NOVA_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    #[arg(help_heading = "Security")]
    tls_key: Option<PathBuf>,

    /// The PEM certificates that sign other stars' [default: the system's roots]
    #[arg(long, env = "NOVA_TLS_CA", value_name = "FILE", requires = "tls_cert")]
    #[arg(help_heading = "Security")]
    tls_ca: Option<PathBuf>,

    /// The name on other stars' certificates [default: the host that each advertises]
    #[arg(long, env = "NOVA_TLS_SERVER_NAME", value_name = "NAME", requires = "tls_cert")]
    #[arg(value_parser = server_name, help_heading = "Security")]
    tls_server_name: Option<ServerName<'static>>,

    /// Web pages that may call the API, such as https://app.example.com, or * for all
    #[arg(long, env = "NOVA_CORS_ORIGINS", value_name = "ORIGIN,…", value_delimiter = ',')]
    #[arg(help_heading = "Security")]
    pub cors_origins: Vec<Origin>,

    /// Two or more buckets on the store's back end, each in its own zone
    #[arg(long, env = "NOVA_S3_EXPRESS_BUCKETS", value_name = "ZONE=BUCKET,…")]
    #[arg(value_delimiter = ',', value_parser = zone_bucket, help_heading = "Storage")]
    s3_express_buckets: Vec<ZoneBucket>,

    /// How many Express buckets must hold an append before it is acknowledged [default: 2]
    #[arg(long, env = "NOVA_EXPRESS_QUORUM", value_name = "COUNT", help_heading = "Storage")]
    express_quorum: Option<usize>,

    /// The longest a Standard append waits to share a PUT [default: 200ms, or 0s on a local store]
    #[arg(long, env = "NOVA_S3_FLUSH_INTERVAL", value_name = "TIME", value_parser = duration)]
    #[arg(help_heading = "Storage")]
    s3_flush_interval: Option<Duration>,

    /// The longest an Express append waits to share a PUT [default: 5ms, or 0s on a local store]
    #[arg(long, env = "NOVA_EXPRESS_FLUSH_INTERVAL", value_name = "TIME", value_parser = duration)]
    #[arg(help_heading = "Storage")]
    express_flush_interval: Option<Duration>,

    /// How long a flight may take to commit [default: 2s for Express, 20s for Standard]
    #[arg(long, env = "NOVA_PUBLISH_DEADLINE", value_name = "TIME", value_parser = duration)]
    #[arg(help_heading = "Storage")]
    publish_deadline: Option<Duration>,

    /// The longest a Standard flight stays unsettled [default: 24h]
    #[arg(long, env = "NOVA_DENORM_AGE_CAP", value_name = "TIME", value_parser = duration)]
    #[arg(help_heading = "Storage")]
    denorm_age_cap: Option<Duration>,

    /// The longest an Express flight stays unsettled [default: 1h]
    #[arg(long, env = "NOVA_EXPRESS_DENORM_AGE_CAP", value_name = "TIME", value_parser = duration)]
    #[arg(help_heading = "Storage")]
    express_denorm_age_cap: Option<Duration>,

    /// How often the auditor frees what is trimmed, expired or deleted [default: 60s]
    #[arg(long, env = "NOVA_AUDIT_INTERVAL", value_name = "TIME", value_parser = duration)]
    #[arg(help_heading = "Storage")]
    audit_interval: Option<Duration>,

    /// Memory for appends that are not yet committed, which the caches follow [default: 256]
    #[arg(long, env = "NOVA_S3_MEMORY_BUFFER_MIB", value_name = "MIB", value_parser = count())]
    #[arg(help_heading = "Limits")]
    s3_memory_buffer_mib: Option<usize>,

    /// Unsettled flights of a chain at which its producers wait [default: 1024]
    #[arg(long, env = "NOVA_S3_CHAIN_BACKLOG_FLIGHTS", value_name = "COUNT", value_parser = count())]
    #[arg(help_heading = "Limits")]
    s3_chain_backlog_flights: Option<usize>,

    /// Open append sessions, beyond which more are shed [default: 4096]
    #[arg(long, env = "NOVA_MAX_PRODUCER_SESSIONS", value_name = "COUNT", value_parser = count())]
    #[arg(help_heading = "Limits")]
    max_producer_sessions: Option<usize>,

    /// Open subscriptions, SSE included, beyond which more are shed [default: 16384]
    #[arg(long, env = "NOVA_MAX_SUBSCRIPTIONS", value_name = "COUNT", value_parser = count())]
    #[arg(help_heading = "Limits")]
    max_subscriptions: Option<usize>,

    /// Open SSE reads, beyond which more are shed
    #[arg(long, env = "NOVA_MAX_SSE_CONNECTIONS", value_name = "COUNT", value_parser = count())]
    #[arg(default_value_t = 4096, help_heading = "Limits")]
    pub max_sse_connections: usize,

    /// Open TCP connections, beyond which more are shed. The open-file limit can lower it
    #[arg(long, env = "NOVA_MAX_CONNECTIONS", value_name = "COUNT", value_parser = count())]
    #[arg(default_value_t = 32_768, help_heading = "Limits")]
    pub max_connections: usize,

    /// What an HTTP/2 call may send in a round trip, and so what each waiting one holds in memory
    #[arg(long, env = "NOVA_HTTP2_WINDOW_KIB", value_name = "KIB", default_value_t = 128)]
    #[arg(value_parser = clap::value_parser!(u32).range(64..=16_384), help_heading = "Limits")]
    pub http2_window_kib: u32,
}

impl Flags {
    pub fn from_command_line() -> Self {
        let mut command = Self::command();
        let matches = command.get_matches_mut();
        let flags = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let names_a_store = matches.value_source("store") != Some(ValueSource::DefaultValue);
        if let Err(conflict) = flags.check(names_a_store) {
            command.error(clap::error::ErrorKind::ArgumentConflict, conflict).exit();
        }
        flags
    }

    fn check(&self, names_a_store: bool) -> Result<()> {
        // Whoever names a store expects the data to last.
        ensure!(
            !(self.dev && names_a_store),
            "--dev keeps nothing, so it cannot be used with --store or NOVA_STORE"
        );
        let has_token = self.auth_token.is_some();
        ensure!(
            has_token || !self.is_exposed(),
            "without --auth-token, novad listens only on loopback, such as 127.0.0.1:8080: anyone \
             who reached it could read and delete every stream"
        );
        ensure!(
            has_token || !self.cors_origins.contains(&Origin::Any),
            "--cors-origins '*' needs --auth-token: any web page could read and delete every stream"
        );
        ensure!(
            self.advertise.is_some() || !is_wildcard(self.listen),
            "other stars cannot dial {}: give --advertise the host:port that reaches this one",
            self.listen
        );
        Ok(())
    }

    /// Whether other machines can reach the star.
    pub fn is_exposed(&self) -> bool {
        !self.s2_listen.into_iter().chain([self.listen]).all(is_loopback)
    }

    pub fn tls(&self) -> Option<TlsOptions> {
        Some(TlsOptions {
            certificate: self.tls_cert.clone()?,
            key: self.tls_key.clone()?,
            ca: self.tls_ca.clone(),
            server_name: self.tls_server_name.clone(),
        })
    }

    pub fn store(&self) -> &StoreSpec {
        if self.dev { &StoreSpec::Memory } else { &self.store }
    }

    /// `bound` is the listen address, with the port that it got.
    pub fn settings(&self, bound: SocketAddr) -> Settings {
        let address = self.advertise.clone().unwrap_or_else(|| bound.to_string());
        let mut settings = match self.store().is_local() {
            true => Settings::for_local_store(address),
            false => Settings::for_cloud_store(address),
        };
        settings.root_token.clone_from(&self.auth_token);
        settings.zone.clone_from(&self.zone);
        settings.express_buckets.clone_from(&self.s3_express_buckets);
        set(&mut settings.express_quorum, self.express_quorum);
        set(&mut settings.audit_interval, self.audit_interval);

        let Settings { standard, express, budgets, .. } = &mut settings;
        set(&mut standard.flush_interval, self.s3_flush_interval);
        set(&mut standard.publish_deadline, self.publish_deadline);
        set(&mut standard.age_cap, self.denorm_age_cap);
        set(&mut express.flush_interval, self.express_flush_interval);
        set(&mut express.publish_deadline, self.publish_deadline);
        set(&mut express.age_cap, self.express_denorm_age_cap);

        set(budgets, self.s3_memory_buffer_mib.map(|mib| Budgets::for_pool(mib << 20)));
        set(&mut budgets.backlog_flights, self.s3_chain_backlog_flights);
        set(&mut budgets.producer_sessions, self.max_producer_sessions);
        set(&mut budgets.subscriptions, self.max_subscriptions);
        settings
    }
}

fn set<T>(setting: &mut T, flag: Option<T>) {
    if let Some(value) = flag {
        *setting = value;
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

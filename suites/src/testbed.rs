//! A fleet of stars on MinIO behind the proxy.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nova_client::{BucketOptions, ChainStatus, Class, Client, Connection};

use crate::{Lag, Minio, Novad, NovadOptions, PATIENCE, Proxy, S3, eventually};

/// The nova bucket that scenarios keep their streams in.
pub const BUCKET: &str = "suite";
pub const STANDARD_BUCKET: &str = "standard";
/// Each zone's Express bucket has the zone's name.
pub const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];

/// For `--s3-express-buckets`.
pub fn express_buckets() -> String {
    ZONES.map(|zone| format!("{zone}={zone}")).join(",")
}

#[derive(Clone, Debug)]
pub struct Shape {
    stars: usize,
    express: bool,
    lag: Lag,
    flags: Vec<(&'static str, String)>,
}

impl Shape {
    /// Stars that serve only Standard, behind modelled latency.
    pub fn stars(stars: usize) -> Self {
        Self { stars, express: false, lag: Lag::modelled(&ZONES), flags: Vec::new() }
    }

    /// Express adds the three zones, and deals the stars out over them.
    pub fn serving(self, class: Class) -> Self {
        Self { express: self.express || class == Class::Express, ..self }
    }

    pub fn without_lag(self) -> Self {
        Self { lag: Lag::None, ..self }
    }

    pub fn flag(mut self, name: &'static str, value: impl ToString) -> Self {
        self.flags.push((name, value.to_string()));
        self
    }

    pub async fn start(self) -> Result<Testbed> {
        let minio = Minio::start(&[&[STANDARD_BUCKET], &ZONES[..]].concat()).await?;
        let proxy = Proxy::start(&minio, self.lag.clone()).await?;
        let mut testbed = Testbed { stars: Vec::new(), proxy, minio, shape: self };
        for _ in 0..testbed.shape.stars {
            testbed.add_star().await?;
        }
        testbed.client()?.create_bucket(BUCKET, BucketOptions::default()).await?;
        Ok(testbed)
    }
}

pub struct Testbed {
    pub stars: Vec<Novad>,
    pub proxy: Proxy,
    pub minio: Minio,
    shape: Shape,
}

impl Testbed {
    pub async fn add_star(&mut self) -> Result<()> {
        let mut options = NovadOptions::on_s3(&self.proxy.s3, &format!("{STANDARD_BUCKET}/nova"));
        if self.shape.express {
            let zone = ZONES[self.stars.len() % ZONES.len()];
            options = options.flag("--s3-express-buckets", express_buckets()).flag("--zone", zone);
        }
        for (name, value) in &self.shape.flags {
            options = options.flag(name, value);
        }
        self.stars.push(options.start().await?);
        Ok(())
    }

    /// Restarts a star so that it reaches MinIO at another endpoint.
    pub async fn reroute(&mut self, star: usize, s3: &S3) -> Result<()> {
        let star = &mut self.stars[star];
        star.options = star.options.clone().through(s3);
        star.restart().await
    }

    pub fn client(&self) -> Result<Client> {
        self.client_preferring(0)
    }

    /// A client with connections of its own to every star, which tries this one first.
    pub fn client_preferring(&self, star: usize) -> Result<Client> {
        let mut urls: Vec<_> = self.stars.iter().map(Novad::url).collect();
        urls.rotate_left(star % self.stars.len());
        Ok(Client::connect(urls)?)
    }

    /// A client that knows only this star.
    pub fn client_of(&self, star: usize) -> Result<Client> {
        Ok(Client::connect([self.stars[star].url()])?)
    }

    /// One attempt at each request, which waits even for a frozen star.
    pub fn connection(&self, star: usize) -> Result<Arc<Connection>> {
        const SILENCE_TIMEOUT: Duration = PATIENCE.saturating_mul(5);
        Ok(Arc::new(Connection::new(&self.stars[star].url(), SILENCE_TIMEOUT)?))
    }

    pub async fn chains(&self, class: Class) -> Result<Vec<ChainStatus>> {
        let fleet = self.client()?.fleet().await?;
        Ok(fleet.chains.into_iter().filter(|chain| chain.class == class).collect())
    }

    pub fn holder_of(&self, chain: &ChainStatus) -> Result<usize> {
        let holder = chain.holder.as_ref().filter(|_| chain.serving);
        let holds = |star: &Novad| Some(&star.address().to_string()) == holder;
        self.stars.iter().position(holds).with_context(|| format!("nobody serves {chain:?}"))
    }

    /// Waits until every chain of the class is served, and every star serves one.
    pub async fn balanced(&self, class: Class) -> Result<Vec<ChainStatus>> {
        eventually("every star to hold a chain", || async {
            let chains = self.chains(class).await?;
            let holders = chains.iter().map(|c| self.holder_of(c)).collect::<Result<Vec<_>>>()?;
            ensure!((0..self.stars.len()).all(|star| holders.contains(&star)), "{chains:?}");
            Ok(chains)
        })
        .await
    }

    /// Waits until no flight of the class is unsettled.
    pub async fn settled(&self, class: Class) -> Result<()> {
        eventually("the backlog to settle", || async {
            let chains = self.chains(class).await?;
            ensure!(chains.iter().all(|c| c.serving && c.backlog_flights == 0), "{chains:?}");
            Ok(())
        })
        .await
    }

    /// Waits until the stars have made no request for a second.
    pub async fn quiet(&self) -> Result<()> {
        eventually("the stars to make no requests", || async {
            let before = self.proxy.counters().await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
            let after = self.proxy.counters().await?;
            ensure!(before == after, "{before:?}, then {after:?}");
            Ok(())
        })
        .await
    }

    /// In the standard bucket and in every zone's.
    pub async fn stored_bytes(&self) -> Result<u64> {
        let mut bytes = 0;
        for bucket in [STANDARD_BUCKET].iter().chain(&ZONES) {
            bytes += self.minio.s3.bytes_in(bucket).await?;
        }
        Ok(bytes)
    }
}

//! Three stars with TLS and tokens, behind HAProxy as `deploy/haproxy.cfg` sets it up, are restarted
//! in turn. SDK producers and subscribers that know only the balancer see no error, loss or duplicate.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use nova_client::{
    Api, Class, Client, ClientOptions, Connection, Names, Permission, Scope, Secret, TlsOptions,
};
use nova_suites::process::command;
use nova_suites::tls::{Authority, TlsFiles};
use nova_suites::{
    Entrances, LOAD_BUCKET, Load, Novad, NovadOptions, Port, Process, alone, eventually,
    scratch_dir,
};
use tempfile::TempDir;

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/haproxy.cfg");
const ROOT_TOKEN: &str = "the-root-token-of-this-suite";
const STAR_NAME: &str = "stars.test";
const STREAMS: [Class; 6] = [
    Class::Standard,
    Class::Standard,
    Class::Standard,
    Class::Express,
    Class::Express,
    Class::Express,
];
const BATCH_INTERVAL: Duration = Duration::from_millis(20);

struct Deployment {
    balancer: Process,
    stars: Vec<Novad>,
    port: Port,
    tls: TlsFiles,
    _scratch: TempDir,
}

async fn ready(star: &Novad) -> Result<()> {
    star.wait_for_log(": ready\n").await
}

impl Deployment {
    async fn start() -> Result<Self> {
        let (scratch, port, authority) = (scratch_dir()?, Port::reserve()?, Authority::new()?);
        let tls = TlsFiles::new(&authority, &[STAR_NAME])?;
        let options = NovadOptions::on_directory(&scratch.path().join("store"))
            .flag("--s3-express-buckets", "a=zone-a,b=zone-b,c=zone-c")
            .flag("--tls-server-name", STAR_NAME)
            .flag("--drain-delay", "2s")
            .variable("NOVA_AUTH_TOKEN", ROOT_TOKEN);
        let options = tls.flags().into_iter().fold(options, |it, (flag, path)| it.flag(flag, path));
        let mut stars = Vec::new();
        for zone in ["a", "b", "c"] {
            ready(stars.push_mut(options.clone().flag("--zone", zone).spawn()?)).await?;
        }

        let (identity, pem) = (authority.issue(&["127.0.0.1"])?, scratch.path().join("lb.pem"));
        std::fs::write(&pem, identity.certificate + &identity.key)?;
        let mut haproxy = command("haproxy");
        haproxy.args(["-db", "-f", CONFIG]).env("LB_LISTEN", port.address().to_string());
        haproxy.env("LB_PEM", pem).env("STAR_CA", &tls.ca).env("STAR_NAME", STAR_NAME);
        for (number, star) in (1..).zip(&stars) {
            haproxy.env(format!("STAR_{number}"), star.address().to_string());
        }
        let mut balancer = Process::spawn("haproxy", haproxy)?;
        let connect = || async { Ok(tokio::net::TcpStream::connect(port.address()).await?) };
        balancer.wait_until("listen", connect).await?;
        Ok(Self { balancer, stars, port, tls, _scratch: scratch })
    }

    /// The SDK's defaults, with the balancer as the only endpoint.
    fn options(&self, token: &Secret) -> ClientOptions {
        let tls = TlsOptions { ca_file: Some(self.tls.ca.clone()), ..TlsOptions::default() };
        ClientOptions { token: Some(token.clone()), tls, ..ClientOptions::default() }
    }

    fn connect(&self, token: &Secret) -> Result<Arc<dyn Api>> {
        let url = format!("https://{}", self.port.address());
        Ok(Arc::new(Connection::with_options(&url, &self.options(token))?))
    }

    /// How often the balancer has put the star back in use.
    fn returns_of(&self, star: usize) -> usize {
        self.balancer.log().matches(&format!("stars/star-{} is UP", star + 1)).count()
    }

    async fn start_again(&mut self, star: usize) -> Result<()> {
        let is_down = format!("stars/star-{} is DOWN", star + 1);
        self.balancer.wait_for_log(&is_down).await?;
        let returns = self.returns_of(star);
        self.stars[star].respawn().await?;
        ready(&self.stars[star]).await?;
        eventually("the balancer to use the star again", || async {
            ensure!(self.returns_of(star) > returns, "it has not");
            Ok(())
        })
        .await
    }
}

async fn restart_each_star(stop: impl AsyncFn(&mut Novad) -> Result<()>) -> Result<()> {
    let _alone = alone().await;
    let (mut deployment, root) = (Deployment::start().await?, Secret::from(ROOT_TOKEN));
    let admin = Client::with_connections(vec![deployment.connect(&root)?], Default::default())?;
    let scope = |it| Scope::new(Names::Exact(LOAD_BUCKET.into()), Names::ALL, [it]);
    let writer = admin.issue_token("writer", scope(Permission::Append)).await?;
    let reader = admin.issue_token("reader", scope(Permission::Read)).await?;

    let entrances = Entrances {
        probes: vec![deployment.connect(&root)?, deployment.connect(&root)?],
        producer: &|_| Ok(vec![deployment.connect(&writer)?]),
        subscriber: &|_| Ok(vec![deployment.connect(&reader)?]),
        options: ClientOptions::default(),
    };
    let mut load = Load::through(entrances, &STREAMS, BATCH_INTERVAL).await?;
    let mut logs = String::new();
    for star in 0..deployment.stars.len() {
        stop(&mut deployment.stars[star]).await?;
        logs += &deployment.stars[star].log();
        load.advances().await?;
        deployment.start_again(star).await?;
        load.advances().await?;
    }
    // Every star has gone once, so every producer and subscriber must have lost one.
    let (sessions, subscriptions) = load.openings();
    let summary = load.finish_through(deployment.connect(&root)?).await?;
    ensure!(sessions.min(subscriptions) >= 2 * STREAMS.len(), "{sessions} and {subscriptions}");
    println!("{summary:?} in {sessions} sessions and {subscriptions} subscriptions");

    logs.extend(deployment.stars.iter().map(|star| star.log()).chain([deployment.balancer.log()]));
    for unwanted in [root.expose(), writer.expose(), reader.expose(), "ERROR"] {
        ensure!(!logs.contains(unwanted), "{unwanted} is in the logs:\n{logs}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_do_not_notice_a_rolling_restart() -> Result<()> {
    restart_each_star(async |star| {
        let status = star.terminate().await?;
        ensure!(status.success(), "the star ended with {status}");
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_do_not_notice_stars_that_are_killed_in_turn() -> Result<()> {
    restart_each_star(async |star| star.kill().await).await
}

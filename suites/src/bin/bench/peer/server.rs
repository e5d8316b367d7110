//! The two servers, started alike.

use std::time::Duration;

use anyhow::{Result, ensure};
use nova_client::Class;
use nova_suites::http::Http;
use nova_suites::testbed::{STANDARD_BUCKET, ZONES, express_buckets};
use nova_suites::{Novad, NovadOptions, Port, Process, S3, scratch_dir};
use tempfile::TempDir;

use crate::drive::bench_command::s2;
use crate::drive::{Api, Door};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Contender {
    S2Lite,
    /// nova, through S2's API and with the same client as s2-lite
    NovaS2,
    /// nova, through its own API
    Nova,
}

/// What differs from a server's defaults.
#[derive(Clone, Copy, Default)]
pub struct Tuning {
    pub flush_interval: Option<Duration>,
    /// nova also serves this class. s2-lite has only one.
    pub class: Class,
}

pub struct Server {
    pub door: Door,
    program: Program,
    _port: Port,
}

enum Program {
    S2Lite { process: Process, _home: TempDir },
    Nova(Novad),
}

impl Server {
    pub async fn start(contender: Contender, s3: &S3, tuning: Tuning) -> Result<Self> {
        let port = Port::reserve()?;
        let mut door = Door { api: Api::S2, address: port.address() };
        let flush_interval = tuning.flush_interval.map(|time| format!("{}ms", time.as_millis()));
        let program = if contender == Contender::S2Lite {
            let home = scratch_dir()?;
            let mut lite = s2(home.path());
            // With keys and a region it has no reason to look for a metadata service, and the AWS
            // SDK inside it is told not to.
            lite.envs(s3.environment()).env("AWS_EC2_METADATA_DISABLED", "true");
            lite.envs(flush_interval.map(|time| ("SL8_FLUSH_INTERVAL", time)));
            lite.args(["lite", "--bucket", STANDARD_BUCKET, "--path", "s2-lite", "--port"]);
            lite.arg(door.address.port().to_string());
            let mut process = Process::spawn("s2-lite", lite)?;
            let (http, health) = (Http::default(), format!("http://{}/health", door.address));
            process.wait_until("be healthy", || http.get(&health)).await?;
            Program::S2Lite { process, _home: home }
        } else {
            let mut options = NovadOptions::on_s3(s3, STANDARD_BUCKET);
            options = options.flag("--s2-listen", door.address);
            if let Some(time) = flush_interval {
                options = options.flag("--s3-flush-interval", time);
            }
            if tuning.class == Class::Express {
                options = options.flag("--s3-express-buckets", express_buckets());
                options = options.flag("--zone", ZONES[0]);
            }
            let star = options.start().await?;
            if contender == Contender::Nova {
                door = Door { api: Api::Nova, address: star.address() };
            }
            Program::Nova(star)
        };
        Ok(Self { door, program, _port: port })
    }

    pub fn process(&mut self) -> &mut Process {
        match &mut self.program {
            Program::S2Lite { process, .. } => process,
            Program::Nova(star) => star,
        }
    }

    /// Gives what the work gave, and the server's CPU seconds meanwhile.
    pub async fn spending<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<(T, f64)> {
        let before = self.process().cpu_time()?;
        Ok((work.await?, (self.process().cpu_time()? - before).as_secs_f64()))
    }

    pub async fn stop(mut self) -> Result<()> {
        let status = self.process().terminate().await?;
        ensure!(status.success(), "a server ended with {status} on SIGTERM");
        Ok(())
    }
}

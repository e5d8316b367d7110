//! Three stars under load lose one holder after another.

use std::time::Duration;

use anyhow::{Result, ensure};
use nova_client::Class;
use sim::Summary;
use tokio::time::{Instant, sleep};

use crate::{Load, Shape, Signal};

/// Each Express append is three PUTs. More streams would measure MinIO on a small machine.
const STREAMS: usize = 9;
/// Long enough for a woken star to act on what it believed when it froze.
const CALM: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    Terminate,
    /// SIGSTOP, and SIGCONT once the others have taken over.
    Freeze,
}

#[derive(Debug)]
pub struct Failovers {
    /// The longest gap in any stream's acks before the first fault.
    pub usual_gap: Duration,
    /// The same for each fault.
    pub gaps: Vec<(Fault, Duration)>,
    pub history: Summary,
}

pub async fn run(class: Class, faults: &[Fault]) -> Result<Failovers> {
    let mut testbed = Shape::stars(3).serving(class).start().await?;
    testbed.balanced(class).await?;
    let mut load = Load::start(&testbed, &[class; STREAMS]).await?;
    let start = Instant::now();
    sleep(CALM * 2).await;
    let (usual_gap, mut gaps) = (load.longest_gap(start), Vec::new());

    for (turn, &fault) in faults.iter().enumerate() {
        let chains = testbed.balanced(class).await?;
        let used: Vec<_> = chains.iter().filter(|c| c.backlog_flights + c.packs > 0).collect();
        ensure!(!used.is_empty(), "no chain shows the load: {chains:?}");
        let victim = testbed.holder_of(used[turn % used.len()])?;
        let (star, struck) = (&mut testbed.stars[victim], Instant::now());
        match fault {
            Fault::Kill => star.kill().await?,
            Fault::Terminate => {
                let status = star.terminate().await?;
                ensure!(status.success(), "SIGTERM ended the star with {status}");
            }
            Fault::Freeze => star.signal(Signal::STOP)?,
        }
        load.advances().await?;
        gaps.push((fault, load.longest_gap(struck)));

        if fault == Fault::Freeze {
            star.signal(Signal::CONT)?;
            sleep(CALM).await;
            load.advances().await?;
            star.ensure_running()?;
        }
        star.restart().await?;
        testbed.balanced(class).await?;
        load.advances().await?;
        sleep(CALM).await;
    }
    Ok(Failovers { usual_gap, gaps, history: load.finish(&testbed, 0).await? })
}

//! `nova fleet`

use indicatif::HumanBytes;
use nova_client::{Client, Fleet};

use crate::output::{Output, Text};

/// Show the stars, their chains, epochs and backlogs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nova fleet
  nova fleet --budgets")]
pub struct Args {
    /// Also show how full each star's budgets are. JSON always has them
    #[arg(long)]
    budgets: bool,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let fleet = client.fleet().await?;
        let mut text = Text::default();
        stars(&fleet, &mut text);
        chains(&fleet, &mut text);
        if self.budgets {
            budgets(&fleet, &mut text);
        }
        self.output.show_as(&fleet, text)
    }
}

fn stars(fleet: &Fleet, text: &mut Text) {
    text.table("STAR ZONE ID GETS PUTS LISTS DELETES");
    for star in &fleet.stars {
        let (zone, made) = (star.zone.as_deref().unwrap_or("-"), star.store_requests);
        text.row(&[
            &star.address,
            &zone,
            &star.id,
            &made.gets,
            &made.puts,
            &made.lists,
            &made.deletes,
        ]);
    }
}

fn chains(fleet: &Fleet, text: &mut Text) {
    text.table("CHAIN CLASS EPOCH HOLDER STATE FLIGHTS BACKLOG PACKS PACKED");
    for chain in &fleet.chains {
        let (holder, state) = match chain.holder.as_deref() {
            Some(holder) => (holder, if chain.serving { "serving" } else { "not serving" }),
            None => ("-", "released"),
        };
        text.row(&[
            &chain.id,
            &chain.class,
            &chain.epoch,
            &holder,
            &state,
            &chain.backlog_flights,
            &HumanBytes(chain.backlog_bytes),
            &chain.packs,
            &HumanBytes(chain.pack_bytes),
        ]);
    }
}

fn budgets(fleet: &Fleet, text: &mut Text) {
    text.table("STAR BUDGET USED LIMIT");
    for star in &fleet.stars {
        for budget in &star.budgets {
            text.row(&[&star.address, &budget.name, &budget.used, &budget.limit]);
        }
    }
}

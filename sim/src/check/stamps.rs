//! Works out which timestamping configs can have given a batch its stamps.

use nova_model::{TimestampMode, Timestamping};

use super::ledger::{Ledger, Stored};

/// The configs under which the batch is valid and gets the stamps that readers saw.
pub fn fitting(ledger: &Ledger, stored: &Stored, clock_error_ms: u64) -> Vec<Timestamping> {
    use TimestampMode::{Arrival, ClientPrefer, ClientRequire};
    let earliest = stored.operation.called.wall_ms.saturating_sub(clock_error_ms);
    let latest = stored.committed_by.wall_ms + clock_error_ms;
    let fits = |config: &Timestamping| {
        stored.range.clone().zip(stored.batch.records.iter()).all(|(seq_num, sent)| {
            if config.mode == ClientRequire && sent.timestamp.is_none() {
                return false;
            }
            let Some(&stamp) = ledger.stamps.get(&seq_num) else { return true };
            let own = sent.timestamp.filter(|_| config.mode != Arrival);
            let before_raising = |arrival: u64| match own {
                Some(own) if config.uncapped => own,
                Some(own) => own.min(arrival),
                None => arrival,
            };
            // A predecessor that nobody saw may have raised it to anything.
            let previous = seq_num.checked_sub(1).map(|previous| ledger.stamps.get(&previous));
            let raised = previous.is_some_and(|previous| previous.is_none_or(|it| *it == stamp));
            stamp >= before_raising(earliest) && (raised || stamp <= before_raising(latest))
        })
    };
    [ClientPrefer, ClientRequire, Arrival]
        .into_iter()
        .flat_map(|mode| [false, true].map(|uncapped| Timestamping { mode, uncapped }))
        .filter(fits)
        .collect()
}

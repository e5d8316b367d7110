use nova_engine::stream::{Answer, Command, Sequencer, Verdict};
use nova_model::{
    Append, ErrorKind, Fence, PRODUCER_WINDOW_BATCHES, Producer, ProducerPolicy, StreamConfig,
    TimestampMode, Timestamping, Trim,
};

use crate::{append, commit, sequencer, stamped};

fn judged(sequencer: &mut Sequencer, command: Command) -> (Result<Answer, ErrorKind>, u64) {
    match sequencer.handle_command(0, command) {
        Verdict::Judged { result, revision } => (result.map_err(|error| error.kind), revision),
        verdict => panic!("the command made an entry: {verdict:?}"),
    }
}

fn matching(match_seq_num: u64) -> Command {
    Command::Append(Append { match_seq_num: Some(match_seq_num), ..stamped(&[None]).into() })
}

fn from_producer(id: &str, seq: u64, since: Option<u64>) -> Append {
    Append {
        producer: Some(Producer { id: id.parse().unwrap(), seq, since }),
        ..stamped(&[None]).into()
    }
}

#[test]
fn rule_06_conditions_pipeline_and_a_rejection_names_the_state_it_needs() {
    let mut sequencer = sequencer(StreamConfig::default());
    for tail in 0..2 {
        assert!(matches!(sequencer.handle_command(0, matching(tail)), Verdict::Sequenced { .. }));
    }
    assert_eq!(sequencer.committed().end.seq_num, 0);
    assert_eq!(
        judged(&mut sequencer, matching(1)),
        (Err(ErrorKind::SeqNumMismatch { tail: 2 }), 2)
    );
}

#[test]
fn a_resend_succeeds_whatever_its_other_conditions() {
    let mut sequencer = sequencer(StreamConfig::default());
    let batches = PRODUCER_WINDOW_BATCHES as u64 + 1;
    (0..batches).for_each(|seq| {
        _ = commit(&mut sequencer, 0, Command::Append(from_producer("p", seq, None)))
    });
    let mut resend = |seq| {
        let resend = Append { match_seq_num: Some(999), ..from_producer("p", seq, None) };
        judged(&mut sequencer, Command::Append(resend))
            .0
            .map(|answer| (answer.stored, answer.duplicate))
    };
    assert_eq!(resend(1), Ok((1..2, true)));
    assert_eq!(resend(0), Ok((batches..batches, true)), "its range is no longer remembered");
    assert_eq!(resend(batches + 1), Err(ErrorKind::ProducerGap));
}

#[test]
fn a_forgotten_producer_cannot_store_its_first_batch_again() {
    let mut sequencer = sequencer(StreamConfig::default());
    for id in ["a", "b", "c"] {
        commit(&mut sequencer, 0, Command::Append(from_producer(id, 0, Some(0))));
    }
    for seq in [0, 1] {
        let resend = Command::Append(from_producer("a", seq, Some(0)));
        assert_eq!(judged(&mut sequencer, resend).0, Err(ErrorKind::ProducerExpired));
    }
    commit(&mut sequencer, 0, Command::Append(from_producer("d", 0, Some(1))));
}

#[test]
fn a_trim_obeys_the_policy_stops_at_the_tail_and_never_goes_back() {
    let mut sequencer = sequencer(StreamConfig {
        producer_policy: ProducerPolicy::Fenced,
        ..StreamConfig::default()
    });
    let token = || Some("leader".parse().unwrap());
    let fence =
        Fence { fencing_token: token().unwrap(), expected_token: None, match_seq_num: Some(0) };
    commit(&mut sequencer, 0, Command::Fence(fence));
    commit(
        &mut sequencer,
        0,
        Command::Append(Append { fencing_token: token(), ..stamped(&[None; 3]).into() }),
    );

    let trim = |seq_num, fencing_token| Command::Trim(Trim { seq_num, fencing_token });
    assert_eq!(
        judged(&mut sequencer, trim(1, None)).0,
        Err(ErrorKind::FencingTokenMismatch { tail: 3 })
    );
    commit(&mut sequencer, 0, trim(u64::MAX, token()));
    assert_eq!(judged(&mut sequencer, trim(1, token())).0.unwrap().view.trim_point, 3);
}

#[test]
fn each_timestamping_mode_raises_and_lowers_as_it_says() {
    let given = [Some(50), Some(20), None, Some(900), Some(10)];
    let cases = [
        (TimestampMode::ClientPrefer, false, [50, 50, 100, 100, 100]),
        (TimestampMode::ClientPrefer, true, [50, 50, 100, 900, 900]),
        (TimestampMode::Arrival, true, [100; 5]),
    ];
    for (mode, uncapped, expected) in cases {
        let config = StreamConfig {
            timestamping: Timestamping { mode, uncapped },
            ..StreamConfig::default()
        };
        let entry = commit(&mut sequencer(config), 100, append(stamped(&given)));
        let stamps: Vec<_> =
            entry.chunk().unwrap().records().map(|record| record.timestamp).collect();
        assert_eq!(stamps, expected, "{mode}, uncapped: {uncapped}");
    }
    let timestamping = Timestamping { mode: TimestampMode::ClientRequire, uncapped: false };
    let mut requiring = sequencer(StreamConfig { timestamping, ..StreamConfig::default() });
    assert_eq!(judged(&mut requiring, append(stamped(&given))).0, Err(ErrorKind::Invalid));
}

#[test]
fn an_append_that_is_not_yet_committed_still_stops_an_idle_delete() {
    let mut sequencer =
        sequencer(StreamConfig { delete_after_idle_seconds: Some(1), ..StreamConfig::default() });
    sequencer.handle_command(500, append(stamped(&[None])));
    assert!(matches!(
        sequencer.handle_command(1499, Command::DeleteIfIdle),
        Verdict::Judged { .. }
    ));
    sequencer.handle_command(1500, Command::DeleteIfIdle);
    assert_eq!(sequencer.closing_revision(), Some(2));
}

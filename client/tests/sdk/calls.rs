//! Which calls are sent again, where, and what is said when they fail.

use std::time::Duration;

use nova_client::ErrorKind::*;
use nova_client::*;
use tokio::time::Instant;

use crate::fake::{Fault, STREAM_ID, UNAVAILABLE, UNKNOWN, fleet};

fn plain() -> Append {
    Batch::of_bodies(["x"]).unwrap().into()
}

fn matching(seq_num: u64) -> Append {
    Append { match_seq_num: Some(seq_num), ..plain() }
}

fn stamped(since: Option<u64>) -> Append {
    Append { producer: Some(ProducerStamp { id: "p".parse().unwrap(), seq: 0, since }), ..plain() }
}

#[tokio::test(start_paused = true)]
async fn failover_is_immediate_and_later_calls_start_where_it_ended() {
    let (fake, stream) = fleet(3);
    fake.world().dead_stars = vec![0, 1];
    let began = Instant::now();
    stream.append(plain()).await.unwrap();
    stream.tail().await.unwrap();
    assert_eq!(began.elapsed(), Duration::ZERO);
    assert_eq!(fake.stars_asked("append"), [0, 1, 2]);
    assert_eq!(fake.stars_asked("tail"), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_is_overslept_by_a_fraction_of_its_length() {
    let (fake, stream) = fleet(1);
    fake.world().dead_stars = vec![0];
    let append = tokio::spawn(async move { stream.append(plain()).await });
    tokio::time::sleep(Duration::from_millis(800)).await;
    fake.world().dead_stars.clear();
    let healed = Instant::now();
    append.await.unwrap().unwrap();
    assert!(healed.elapsed() <= Duration::from_millis(151), "{:?}", healed.elapsed());
}

#[tokio::test(start_paused = true)]
async fn retries_slow_down_and_end() {
    let (fake, stream) = fleet(2);
    fake.world().dead_stars = vec![0, 1];
    let began = Instant::now();
    assert_eq!(stream.append(plain()).await.unwrap_err().kind, Unavailable);
    assert!((10..12).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    assert!(fake.stars_asked("append").len() < 100);
}

#[tokio::test(start_paused = true)]
async fn overload_is_waited_out_even_with_another_star() {
    let (fake, stream) = fleet(2);
    fake.script("append", [Fault::Fail(Overloaded)]);
    let began = Instant::now();
    stream.append(plain()).await.unwrap();
    assert!(began.elapsed() >= RETRY_AFTER);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_final_and_keeps_its_kind_after_clear_failures() {
    let (fake, stream) = fleet(2);
    fake.script("append", [UNAVAILABLE]);
    let error = stream.pinned_to(STREAM_ID).append(matching(5)).await.unwrap_err();
    assert_eq!(error.kind, SeqNumMismatch { tail: 0 });
    assert_eq!(fake.stars_asked("append"), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_star_in_a_brownout_is_not_taken_for_dead() {
    let (fake, stream) = fleet(2);
    fake.world().latency = Duration::from_secs(25);
    stream.append(plain()).await.unwrap();
    fake.world().latency = Duration::from_secs(85);
    stream.read(Read { wait: READ_WAIT_MAX, ..Read::default() }).await.unwrap();
    assert_eq!(fake.world().steps, [("append", 0), ("read", 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_changes_nothing_outlasts_silence_and_is_never_unknown() {
    let (fake, stream) = fleet(3);
    fake.script("tail", [Fault::Hang, Fault::Hang]);
    stream.tail().await.unwrap();
    fake.script("tail", [UNKNOWN; 200]);
    assert_eq!(stream.tail().await.unwrap_err().kind, Unavailable);
}

#[tokio::test(start_paused = true)]
async fn an_append_that_could_be_stored_twice_is_sent_once() {
    for (case, is_pinned, append) in [
        ("plain", true, plain()),
        ("a stamp without since", true, stamped(None)),
        ("a match on any stream of that name", false, matching(0)),
        ("a stamp on any stream of that name", false, stamped(Some(0))),
    ] {
        for fault in [Fault::Lose, Fault::Hang] {
            let (fake, stream) = fleet(2);
            let stream = if is_pinned { stream.pinned().await.unwrap() } else { stream };
            fake.script("append", [fault]);
            assert_eq!(
                stream.append(append.clone()).await.unwrap_err().kind,
                OutcomeUnknown,
                "{case}"
            );
            assert_eq!(fake.stars_asked("append"), [0], "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_guarded_append_is_sent_again_and_stored_once() {
    for (append, fault) in [(matching(0), UNKNOWN), (stamped(Some(0)), Fault::Lose)] {
        let (fake, stream) = fleet(2);
        fake.script("append", [fault]);
        assert_eq!(stream.pinned_to(STREAM_ID).append(append).await.unwrap().start_seq_num, 0);
        assert_eq!(fake.bodies(), [b"x"]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_failure_after_an_unclear_attempt_says_not_stored() {
    for later in [Fault::None, UNAVAILABLE, Fault::Fail(NotFound)] {
        let (fake, stream) = fleet(2);
        fake.script("append", [Fault::Lose, UNAVAILABLE]);
        fake.script("append", [later; 200]);
        let error = stream.pinned_to(STREAM_ID).append(matching(0)).await.unwrap_err();
        assert_eq!(error.kind, OutcomeUnknown, "after {later:?}: {error}");
        assert_eq!(fake.bodies(), [b"x"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_is_sent_again_only_for_one_identity() {
    let (fake, stream) = fleet(2);
    fake.script("delete_stream", [UNKNOWN, UNKNOWN, Fault::Lose]);
    assert_eq!(stream.delete().await.unwrap_err().kind, OutcomeUnknown);
    assert_eq!(fake.stars_asked("delete_stream").len(), 1);

    let error = stream.pinned_to(STREAM_ID).delete().await.unwrap_err();
    assert_eq!(error.kind, OutcomeUnknown, "its own delete caused the not_found");
    assert!(error.message.contains("not_found"), "{error}");
    assert_eq!(fake.stars_asked("delete_stream").len(), 4);
}

#[tokio::test(start_paused = true)]
async fn other_changes_are_sent_again_only_after_a_clear_failure() {
    let (fake, stream) = fleet(2);
    let (client, stream) = (fake.client(2), stream.pinned_to(STREAM_ID));
    let verbs = ["create_bucket", "update_bucket", "delete_bucket"];
    let verbs = verbs.into_iter().chain(["create_stream", "update_stream", "trim", "fence"]);
    verbs.clone().for_each(|verb| fake.script(verb, [UNAVAILABLE, Fault::Lose]));
    let fence =
        Fence { fencing_token: "t".parse().unwrap(), expected_token: None, match_seq_num: Some(0) };
    let errors = [
        client.create_bucket("b", BucketOptions::default()).await.unwrap_err(),
        client.update_bucket("b", BucketPatch::default()).await.unwrap_err(),
        client.delete_bucket("b", true).await.unwrap_err(),
        stream.create(StreamOptions::default()).await.unwrap_err(),
        stream.update(ConfigPatch::default()).await.unwrap_err(),
        stream.trim(Trim { seq_num: 1, fencing_token: None }).await.unwrap_err(),
        stream.fence(fence).await.unwrap_err(),
    ];
    for (verb, error) in verbs.zip(errors) {
        assert_eq!((error.kind, fake.stars_asked(verb).len()), (OutcomeUnknown, 2), "{verb}");
    }
}

#[test]
fn a_client_needs_an_endpoint() {
    let error = Client::with_connections(Vec::new(), ClientOptions::default()).unwrap_err();
    assert_eq!(error.kind, Invalid);
}

//! What the SDK's gRPC connection says when its transport fails, and that no call holds up another.

use std::time::Duration;

use futures::future::{join, try_join_all};
use futures::{StreamExt, stream};
use nova_client::*;
use nova_suites::{PATIENCE, Signal};

use crate::harness::{Novad, soon};

fn name() -> StreamRef {
    StreamName::new("demo", "s").unwrap().into()
}

fn one(body: &[u8]) -> Append {
    Batch::of_bodies([body]).unwrap().into()
}

#[tokio::test]
async fn a_frozen_star_leaves_in_doubt_only_what_was_sent() {
    let mut star = Novad::dev(&[]).await;
    let connect = || Connection::new(&star.address, Duration::from_secs(3)).unwrap();
    let (watchful, unaware, fresh) = (connect(), connect(), connect());
    for connection in [&watchful, &unaware] {
        connection.append(name(), one(b"opens a lane")).await.unwrap();
    }
    let at_tail = Read { start: Start::TailOffset(0), ..Read::default() };
    let pages = watchful.subscribe(name(), at_tail).await.unwrap();
    let mut idle = watchful.append_session(name(), stream::pending().boxed()).await.unwrap();

    star.process.signal(Signal::STOP).unwrap();
    assert_eq!(soon(pages.skip(1).next()).await.unwrap().unwrap_err().kind, ErrorKind::Unavailable);
    assert_eq!(soon(idle.next()).await.unwrap().unwrap_err().kind, ErrorKind::Unavailable);
    let (sent, unsent) =
        soon(join(unaware.append(name(), one(b"sent")), fresh.append(name(), one(b"unsent"))))
            .await;
    assert_eq!(sent.unwrap_err().kind, ErrorKind::OutcomeUnknown);
    assert_eq!(unsent.unwrap_err().kind, ErrorKind::Unavailable);
    let known = soon(watchful.append(name(), one(b"unsent"))).await.unwrap_err();
    assert_eq!(known.kind, ErrorKind::Unavailable);
    assert!(known.message.contains("stopped answering"), "a known silence was sat out: {known}");

    star.process.signal(Signal::CONT).unwrap();
    let read = || async { Ok(watchful.read(name(), Read::default()).await?) };
    let page = nova_suites::eventually("the star to be reached again", read).await.unwrap();
    assert!(page.records().all(|record| record.body != b"unsent"));
}

#[tokio::test]
async fn an_append_that_never_reached_the_only_star_is_not_in_doubt() {
    // As for a frozen star, only the kernel accepts.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (attempt_timeout, retry_for) = (Duration::from_secs(2), Duration::ZERO);
    let options = ClientOptions { attempt_timeout, retry_for, ..ClientOptions::default() };
    let client = Client::connect_with([address], options).unwrap();
    let refused = soon(client.stream("demo", "s").unwrap().append(one(b"unsent"))).await;
    assert_eq!(refused.unwrap_err().kind, ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_session_that_breaks_with_a_batch_waiting_is_unknown() {
    let mut star = Novad::dev(&[]).await;
    let connection = Connection::new(&star.address, PATIENCE).unwrap();
    let slow = ConfigPatch { max_bytes_per_second: Some(1), ..ConfigPatch::default() };
    connection.update_stream(name(), slow).await.unwrap();
    let (taken, all_taken) = futures::channel::oneshot::channel();
    let last =
        stream::once(async move { taken.send(()).unwrap() }).flat_map(|()| stream::pending());
    let appends = stream::iter([one(&[0; 1000]), one(&[0; 1000])].map(Ok)).chain(last);
    let acks = connection.append_session(name(), appends.boxed()).await.unwrap();
    soon(all_taken).await.unwrap();
    star.process.kill().await.unwrap();
    let answers: Vec<_> = soon(acks.collect()).await;
    assert_eq!(answers.last().unwrap().as_ref().unwrap_err().kind, ErrorKind::OutcomeUnknown);
}

#[tokio::test]
async fn an_error_among_the_appends_ends_the_session_after_the_acks_before_it() {
    let star = Novad::dev(&[]).await;
    let connection = Connection::new(&star.address, PATIENCE).unwrap();
    let appends = stream::iter([Ok(one(b"a")), Err(Error::invalid("bad")), Ok(one(b"b"))]);
    let acks = connection.append_session(name(), appends.boxed()).await.unwrap();
    let answers: Vec<_> = soon(acks.map(|ack| ack.map(|ack| ack.tail)).collect()).await;
    assert_eq!(answers, [Ok(1), Err(Error::invalid("bad"))]);
}

#[tokio::test]
async fn stalled_subscriptions_and_sessions_hold_up_nothing_else() {
    let star = Novad::dev(&[]).await;
    let client = Client::connect([&star.address]).unwrap();
    let (stream, throttled) = (client.stream_at(name()), client.stream("demo", "slow").unwrap());
    throttled
        .create(StreamOptions { max_bytes_per_second: Some(1), ..Default::default() })
        .await
        .unwrap();
    let large = vec![7; BATCH_BYTES_MAX];
    let waiting = throttled.producer(ProducerOptions::default()).await.unwrap();
    let mut stalled =
        try_join_all((0..4).map(|_| stream.subscribe(Read::default()))).await.unwrap();
    // More than one lane's worth, which wait at a timestamp that never comes.
    let never = Read { start: Start::Timestamp(u64::MAX), ..Read::default() };
    let _idle = soon(try_join_all((0..130).map(|_| stream.subscribe(never)))).await.unwrap();

    for _ in 0..12 {
        waiting.submit(&large).await.unwrap();
        soon(stream.append(one(&large))).await.unwrap();
    }
    assert_eq!(soon(stream.read(Read::default())).await.unwrap().tail, 12);
    assert!(waiting.acknowledged().records < 12);
    for seq_num in 0..12 {
        assert_eq!(soon(stalled[0].next_page()).await.unwrap().unwrap().next_seq_num, seq_num + 1);
    }
}

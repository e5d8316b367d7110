//! S2's API, in what S2's own test suite does not cover.

mod catalog;
mod limits;
mod records;
mod tokens;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use s2_api::v1::stream::proto::{AppendInput, AppendRecord};
use s2_api::v1::stream::s2s::{CompressionAlgorithm, FrameDecoder, SessionMessage};
use serde_json::{Value, json};
use tokio_util::codec::Decoder;

use crate::harness::{Answer, Novad, Port, ROOT, soon};

const BASIN: &str = "the-basin";
const RECORDS: &str = "/v1/streams/s/records";
const SESSION: (&str, &str) = ("content-type", "s2s/proto");

/// A star and its two ports, which are called with the root token.
struct Star {
    novad: Novad,
    s2: Port,
    nova: Port,
}

impl Star {
    /// With a basin that has the empty stream `s`, both made through S2's API.
    async fn start(arguments: &[&str]) -> Self {
        let star = Self::on_store(&[&["--dev"], arguments].concat()).await;
        star.s2.call("POST", "/v1/basins", json!({"basin": BASIN})).await.expect(201);
        star.s2.call("POST", "/v1/streams", json!({"stream": "s"})).await.expect(201);
        star
    }

    /// `arguments` name the store, and nothing is made in it.
    async fn on_store(arguments: &[&str]) -> Self {
        let novad = Novad::start(&[&["--s2-listen", "127.0.0.1:0"], arguments].concat()).await;
        let mut s2 = Port::announced(&novad.process.log(), "serving S2's API on ");
        s2.usual_headers = &[("s2-basin", BASIN)];
        Self { s2: s2.with_token(Some(ROOT)), nova: novad.with_token(Some(ROOT)), novad }
    }
}

/// For S2's port.
impl Port {
    async fn append(&self, records: Value) -> Answer {
        self.call("POST", RECORDS, json!({"records": records})).await
    }

    async fn session(&self, method: &str, query: &str, body: impl Into<Bytes>) -> Frames {
        let response = self.send(method, &format!("{RECORDS}{query}"), &[SESSION], body).await;
        assert_eq!(response.status(), 200);
        Frames { body: response.into_body(), unread: BytesMut::new() }
    }
}

struct Frames {
    body: Incoming,
    unread: BytesMut,
}

impl Frames {
    async fn next(&mut self) -> Option<SessionMessage> {
        loop {
            if let Some(message) = FrameDecoder.decode(&mut self.unread).unwrap() {
                return Some(message);
            }
            self.unread.extend(soon(self.body.frame()).await?.unwrap().into_data().unwrap());
        }
    }

    async fn message<M: prost::Message + Default>(&mut self) -> M {
        match self.next().await {
            Some(SessionMessage::Regular(message)) => message.try_into_proto().unwrap(),
            other => panic!("a message was due, and {other:?} came"),
        }
    }

    /// The terminal message, which must come next and last.
    async fn failure(mut self) -> Answer {
        let Some(SessionMessage::Terminal(last)) = self.next().await else { panic!("no failure") };
        assert_eq!(self.next().await, None);
        let json = serde_json::from_str(&last.body).unwrap();
        Answer { status: last.status, headers: Default::default(), json }
    }
}

/// A session's message with one record.
fn frame(body: impl Into<Bytes>, match_seq_num: Option<u64>) -> Bytes {
    let records = vec![AppendRecord { body: body.into(), ..Default::default() }];
    let input = AppendInput { records, match_seq_num, fencing_token: None };
    SessionMessage::regular(CompressionAlgorithm::None, &input).unwrap().encode()
}

fn bodies(bodies: &[&str]) -> Value {
    bodies.iter().map(|body| json!({"body": body})).collect()
}

fn fence(token: &str) -> Value {
    json!({"headers": [["", "fence"]], "body": token})
}

fn trim(seq_num: u8) -> Value {
    json!({"headers": [["", "trim"]], "body": format!("{}{}", "\0".repeat(7), char::from(seq_num))})
}

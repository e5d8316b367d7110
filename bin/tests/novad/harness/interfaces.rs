//! Every way to append and to read, behind one signature each.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{TryStreamExt, stream};
use nova_model::{Read, Start, StreamName, StreamRef};
use nova_proto::v1;
use serde_json::{Value, json};
use tonic::Status;

use super::{Answer, Novad, soon};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writer {
    Json,
    Base64,
    Grpc,
    Session,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reader {
    Http,
    Sse,
    Grpc,
    Subscribe,
}

pub const WRITERS: [Writer; 4] = [Writer::Json, Writer::Base64, Writer::Grpc, Writer::Session];
pub const READERS: [Reader; 4] = [Reader::Http, Reader::Sse, Reader::Grpc, Reader::Subscribe];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub body: Bytes,
    pub headers: Vec<(Bytes, Bytes)>,
    pub timestamp: u64,
}

pub fn stream(key: &str) -> StreamRef {
    StreamName::new("demo", key).unwrap().into()
}

impl Record {
    pub fn of(body: impl AsRef<[u8]>) -> Self {
        Self { body: Bytes::copy_from_slice(body.as_ref()), ..Self::default() }
    }

    fn to_json(&self, writer: Writer) -> Value {
        let (body, headers, text): (_, _, fn(&Bytes) -> String) = match writer {
            Writer::Base64 => ("body_base64", "headers_base64", |b| BASE64_STANDARD.encode(b)),
            _ => ("body", "headers", |bytes| String::from_utf8(bytes.to_vec()).unwrap()),
        };
        let pairs: Vec<_> = self.headers.iter().map(|(n, v)| [text(n), text(v)]).collect();
        json!({body: text(&self.body), headers: pairs, "timestamp": self.timestamp})
    }

    fn to_grpc(&self) -> v1::AppendRecord {
        let Self { body, headers, timestamp } = self.clone();
        let headers = headers.into_iter().map(|(name, value)| v1::Header { name, value }).collect();
        v1::AppendRecord { body, headers, timestamp: Some(timestamp) }
    }

    fn from_json(json: &Value) -> (u64, Self) {
        let field = |name: &str| match (json.get(name), json.get(format!("{name}_base64"))) {
            (Some(text), None) => (text, false),
            (None, Some(base64)) => (base64, true),
            _ => panic!("{json} needs one form of {name}"),
        };
        let bytes = |text: &Value, is_base64| match text.as_str().unwrap() {
            text if is_base64 => Bytes::from(BASE64_STANDARD.decode(text).unwrap()),
            text => Bytes::from(text.to_owned()),
        };
        let ((body, body_base64), (headers, base64)) = (field("body"), field("headers"));
        let headers = headers.as_array().unwrap().iter();
        let record = Self {
            body: bytes(body, body_base64),
            headers: headers
                .map(|pair| (bytes(&pair[0], base64), bytes(&pair[1], base64)))
                .collect(),
            timestamp: json["timestamp"].as_u64().unwrap(),
        };
        (json["seq_num"].as_u64().unwrap(), record)
    }

    fn from_grpc(v1::Record { body, headers, timestamp, seq_num }: v1::Record) -> (u64, Self) {
        let headers = headers.into_iter().map(|header| (header.name, header.value)).collect();
        (seq_num, Self { body, headers, timestamp })
    }
}

/// An error as its code, and then its tail or trim point if it has one: `past_tail 3`.
fn summary(code: &str, number: Option<impl ToString>) -> String {
    number.map_or(code.to_owned(), |number| format!("{code} {}", number.to_string()))
}

fn json_error(error: &Value) -> String {
    summary(error["code"].as_str().unwrap(), error.get("tail").or(error.get("trim_point")))
}

fn grpc_error(status: Status) -> String {
    let text = |name| status.metadata().get(name).map(|value| value.to_str().unwrap());
    let code = text("nova-code").unwrap_or_else(|| panic!("{status:?} is not nova's"));
    summary(code, text("nova-tail").or(text("nova-trim-point")))
}

fn success(answer: Answer) -> Result<Value, String> {
    if answer.status == 200 { Ok(answer.json) } else { Err(json_error(&answer.json)) }
}

impl Novad {
    /// Appends a batch, and gives its first sequence number.
    pub async fn write(&self, writer: Writer, key: &str, batch: &[Record]) -> Result<u64, String> {
        if let Writer::Json | Writer::Base64 = writer {
            let records: Value = batch.iter().map(|record| record.to_json(writer)).collect();
            let ack =
                self.post(&format!("/v1/records/demo/{key}"), json!({"records": records})).await;
            return Ok(success(ack)?["start_seq_num"].as_u64().unwrap());
        }
        let records = batch.iter().map(Record::to_grpc).collect();
        let request = v1::AppendRequest { records, ..stream(key).into() };
        let ack = if writer == Writer::Grpc {
            self.grpc().append(request).await.map_err(grpc_error)?.into_inner()
        } else {
            let acks =
                self.grpc().append_session(stream::iter([stream(key).into(), request])).await;
            let mut acks = acks.map_err(grpc_error)?.into_inner();
            soon(acks.message()).await.map_err(grpc_error)?.unwrap()
        };
        Ok(ack.start_seq_num)
    }

    /// The records of a read, with their sequence numbers. It must reach one of its limits.
    pub async fn read(
        &self,
        reader: Reader,
        key: &str,
        read: Read,
    ) -> Result<Vec<(u64, Record)>, String> {
        let path = format!("{key}?{}", query(read));
        let request = v1::ReadRequest::from((stream(key), read));
        let pages = match reader {
            Reader::Http => {
                let page = success(self.get(&format!("/v1/records/demo/{path}")).await)?;
                return Ok(page["records"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(Record::from_json)
                    .collect());
            }
            Reader::Sse => {
                let mut events = self.events(&path, None).await.map_err(|e| json_error(&e.json))?;
                let (records, end) = events.until_end().await;
                assert_eq!(end, json!({}));
                return Ok(records.iter().map(Record::from_json).collect());
            }
            Reader::Grpc => vec![self.grpc().read(request).await.map_err(grpc_error)?.into_inner()],
            Reader::Subscribe => {
                let pages = self.grpc().subscribe(request).await.map_err(grpc_error)?.into_inner();
                soon(pages.try_collect()).await.map_err(grpc_error)?
            }
        };
        Ok(pages.into_iter().flat_map(|page| page.records).map(Record::from_grpc).collect())
    }
}

fn query(read: Read) -> String {
    let start = match read.start {
        Start::First => ("", None),
        Start::SeqNum(number) => ("seq_num", Some(number)),
        Start::Timestamp(number) => ("timestamp", Some(number)),
        Start::TailOffset(number) => ("tail_offset", Some(number)),
    };
    let Read { limit, bytes, until, end_seq_num, .. } = read;
    [start, ("limit", limit), ("bytes", bytes), ("until", until), ("end_seq_num", end_seq_num)]
        .into_iter()
        .filter_map(|(name, number)| Some(format!("&{name}={}", number?)))
        .fold(format!("clamp={}&wait={}", read.clamp, read.wait.as_secs()), |all, one| all + &one)
}

//! Every route and RPC, as the star itself lists them, against every kind of token. One that is
//! not in these tables fails the test.

use nova_model::Permission::{self, Append, Manage, Monitor, Read};
use nova_model::{Batch, StreamName, StreamRef};
use nova_proto::v1;
use prost::Message;
use prost_types::FileDescriptorSet;
use serde_json::json;

use self::Need::*;
use crate::harness::{Novad, ROOT, guarded};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Need {
    Nothing,
    AnyToken,
    /// Whatever names the token covers.
    Op(Permission),
    /// On the bucket `demo`.
    OpOnName(Permission),
    Root,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Passed,
    Unauthenticated,
    Forbidden,
}

fn route(method: &str, path: &str) -> (Need, &'static str) {
    match (method, path) {
        ("GET", "/healthz" | "/readyz") => (Nothing, ""),
        ("GET", "/openapi.json") => (AnyToken, ""),
        ("GET", "/v1/fleet" | "/metrics") => (Op(Monitor), ""),
        ("GET", "/v1/buckets") => (Op(Read), ""),
        ("GET", "/v1/tokens") | ("DELETE", "/v1/tokens/t") => (Root, ""),
        ("POST", "/v1/tokens/t") => (Root, r#"{"ops": ["read"]}"#),
        ("GET", "/v1/buckets/demo" | "/v1/streams/demo" | "/v1/streams/demo/s")
        | ("GET", "/v1/records/demo/s" | "/v1/tail/demo/s" | "/v1/plan/demo/s") => {
            (OpOnName(Read), "")
        }
        ("POST" | "PATCH" | "DELETE", "/v1/buckets/demo" | "/v1/streams/demo/s") => {
            (OpOnName(Manage), "")
        }
        ("POST", "/v1/trim/demo/s") => (OpOnName(Manage), r#"{"seq_num": 0}"#),
        ("POST", "/v1/records/demo/s") => (OpOnName(Append), r#"{"records": [{}]}"#),
        ("POST", "/v1/fence/demo/s") => (OpOnName(Append), r#"{"fencing_token": ""}"#),
        _ => panic!("say here what {method} {path} needs"),
    }
}

/// Most requests start with the fields `bucket` and `key`, and need no others.
fn rpc(service: &str, method: &str) -> (Need, Vec<u8>) {
    let stream = StreamRef::from(StreamName::new("demo", "s").unwrap());
    let bucket = v1::GetBucketRequest::from(stream.name.bucket.clone()).encode_to_vec();
    let named = v1::StreamRequest::from(stream.clone()).encode_to_vec();
    let append = v1::AppendRequest::from((stream, Batch::of_bodies(["a"]).unwrap().into()));
    let token = v1::Token { id: "t".into(), ops: vec![v1::Op::Read.into()], ..Default::default() };
    match (service, method) {
        ("Health" | "ServerReflection", _) => (AnyToken, Vec::new()),
        // A link starts with a proof of the fleet's secret instead.
        ("Peer", "Link") => (Nothing, Vec::new()),
        (_, "Fleet") => (Op(Monitor), Vec::new()),
        (_, "ListBuckets") => (Op(Read), Vec::new()),
        (_, "IssueToken") => (Root, token.encode_to_vec()),
        (_, "RevokeToken" | "ListTokens") => (Root, bucket),
        (_, "GetBucket" | "ListStreams") => (OpOnName(Read), bucket),
        (_, "CreateBucket" | "UpdateBucket" | "DeleteBucket") => (OpOnName(Manage), bucket),
        (_, "GetStream" | "Read" | "Subscribe" | "Tail" | "Plan") => (OpOnName(Read), named),
        (_, "CreateStream" | "UpdateStream" | "DeleteStream" | "Trim") => (OpOnName(Manage), named),
        (_, "Append" | "AppendSession") => (OpOnName(Append), append.encode_to_vec()),
        (_, "ProducerTail" | "Fence") => (OpOnName(Append), named),
        _ => panic!("say here what {service}.{method} needs"),
    }
}

struct Callers {
    /// For `demo`, with one op each.
    single: Vec<(Permission, String)>,
    /// Every op, for another bucket.
    elsewhere: String,
    revoked: String,
}

impl Callers {
    async fn new(star: &Novad) -> Self {
        let mut single = Vec::new();
        for op in Permission::ALL {
            single
                .push((op, star.issue(op.as_str(), json!({"bucket": "demo", "ops": [op]})).await));
        }
        let elsewhere = star.issue("e", json!({"bucket": "other", "ops": Permission::ALL})).await;
        let revoked = star.issue("r", json!({"ops": Permission::ALL})).await;
        star.call_as(ROOT, "DELETE", "/v1/tokens/r", "").await.expect(204);
        Self { single, elsewhere, revoked }
    }

    /// Each value of `Authorization`, and what it must get.
    fn against(&self, need: Need) -> Vec<(Option<String>, Verdict)> {
        let bearer = |token: &str| Some(format!("Bearer {token}"));
        let strangers =
            [None, bearer("wrong"), bearer(&self.revoked), Some(format!("Basic {ROOT}"))];
        let stranger = || if need == Nothing { Verdict::Passed } else { Verdict::Unauthenticated };
        let scoped = |has: &[Permission], covers_demo| match need {
            Nothing | AnyToken => Verdict::Passed,
            Op(op) if has.contains(&op) => Verdict::Passed,
            OpOnName(op) if has.contains(&op) && covers_demo => Verdict::Passed,
            _ => Verdict::Forbidden,
        };
        let mut cases: Vec<_> = strangers.map(|header| (header, stranger())).into();
        cases.extend(self.single.iter().map(|(op, token)| (bearer(token), scoped(&[*op], true))));
        cases.push((bearer(&self.elsewhere), scoped(&Permission::ALL, false)));
        cases.push((bearer(ROOT), Verdict::Passed));
        cases
    }
}

fn headers(authorization: &Option<String>) -> Vec<(&str, &str)> {
    authorization.iter().map(|value| ("authorization", value.as_str())).collect()
}

#[tokio::test]
async fn every_route_needs_its_token() {
    let star = guarded(&[]).await;
    let callers = Callers::new(&star).await;
    // The router is built from the same table as this document.
    let document = star.call_as(ROOT, "GET", "/openapi.json", "").await.expect(200);
    let mut walked = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = path.replace("{bucket}", "demo").replace("{key}", "s").replace("{id}", "t");
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let (need, body) = route(&method, &path);
            for (authorization, due) in callers.against(need) {
                let headers = headers(&authorization);
                let answer = star.call_with(&method, &path, &headers, body).await;
                let verdict = match answer.status {
                    401 => Verdict::Unauthenticated,
                    403 => Verdict::Forbidden,
                    _ => Verdict::Passed,
                };
                assert_eq!(verdict, due, "{method} {path} with {authorization:?}: {answer:?}");
            }
            walked += 1;
        }
    }
    assert!(walked >= 23, "only {walked} routes are listed");
    for path in ["/", "/v1/nothing", "/healthz/", "/healthz/../v1/fleet", "//healthz"] {
        star.get(path).await.expect(401);
    }
}

#[tokio::test]
async fn every_rpc_needs_its_token() {
    let star = guarded(&[]).await;
    let callers = Callers::new(&star).await;
    let sets = [
        nova_proto::DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut calls = Vec::new();
    for file in sets.into_iter().flat_map(|set| FileDescriptorSet::decode(set).unwrap().file) {
        for service in &file.service {
            calls.extend(service.method.iter().map(|method| {
                let (service, method) = (service.name(), method.name());
                (format!("/{}.{service}/{method}", file.package()), rpc(service, method))
            }));
        }
    }
    assert!(calls.len() >= 28, "only {} RPCs are listed", calls.len());
    for (path, (need, message)) in calls {
        let framed = [&[0, 0, 0, 0, message.len() as u8], &message[..]].concat();
        let body = String::from_utf8(framed).expect("these messages are short and ASCII");
        for (authorization, due) in callers.against(need) {
            let response = star.send("POST", &path, &headers(&authorization), body.clone()).await;
            // A refusal has no messages, so its status is among the headers.
            let verdict = match response.headers().get("grpc-status").map(|it| it.as_bytes()) {
                Some(b"16") => Verdict::Unauthenticated,
                Some(b"7") => Verdict::Forbidden,
                _ => Verdict::Passed,
            };
            assert_eq!(verdict, due, "{path} with {authorization:?}: {:?}", response.headers());
        }
    }
}

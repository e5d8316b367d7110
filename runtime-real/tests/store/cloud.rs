//! What the cloud back ends send, and what they make of each answer. The server is a script on
//! loopback, written from the providers' documentation, and the credentials are dummies.

use std::sync::Arc;

use nova_runtime_real::store::{self, StoreSpec};
use nova_star::ports::{ListRequest, Put, Store, StoreError, Stores, Version};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

const S3: &str = "s3://standard/nova";
const GOOGLE: &str = "gs://standard/nova";
const AZURE: &str = "az://standard/nova";

struct Server {
    listener: TcpListener,
    stores: Arc<dyn Stores>,
}

fn open(spec: &str, url: &str, extra: &[(&str, &str)]) -> Result<Arc<dyn Stores>, StoreError> {
    let account = format!(
        r#"{{"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true,
            "gcs_base_url": "{url}"}}"#
    );
    let variables = [
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_ENDPOINT_URL", url),
        ("GOOGLE_SERVICE_ACCOUNT_KEY", &account),
        ("GOOGLE_ALLOW_HTTP", "true"),
        ("AZURE_STORAGE_ACCOUNT_NAME", "dummy"),
        ("AZURE_STORAGE_ACCOUNT_KEY", "ZHVtbXk="),
        ("AZURE_STORAGE_ENDPOINT", url),
        ("AZURE_ALLOW_HTTP", "true"),
    ];
    let variables = variables.iter().chain(extra).map(|&(name, value)| (name.into(), value.into()));
    store::open_with_variables(&spec.parse::<StoreSpec>().unwrap(), variables)
}

impl Server {
    async fn start(spec: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stores =
            open(spec, &format!("http://{}", listener.local_addr().unwrap()), &[]).unwrap();
        Self { listener, stores }
    }

    /// Gives the call's outcome and the head of its request, in lower case. A second request, such
    /// as a retry, fails the test.
    async fn exchange<T>(
        &self,
        answer: &str,
        call: impl AsyncFnOnce(&dyn Store) -> T,
    ) -> (T, String) {
        let (bucket, mut head) = (self.stores.standard(), String::new());
        let serve = async {
            let mut socket = BufReader::new(self.listener.accept().await.unwrap().0);
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(socket.read_line(&mut head).await.unwrap(), 0, "{head}");
            }
            head.make_ascii_lowercase();
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            socket.read_exact(&mut body).await.unwrap();
            socket.write_all(answer.as_bytes()).await.unwrap();
            drop(socket);
            self.listener.accept().await
        };
        let outcome = tokio::select! {
            outcome = call(&*bucket) => outcome,
            _ = serve => panic!("a second request followed the answer {answer:?}"),
        };
        (outcome, head)
    }

    async fn get(&self, answer: &str) -> String {
        let (outcome, _) = self.exchange(answer, async |bucket| bucket.get("a", None).await).await;
        summary(outcome.map(|object| if object.is_some() { "found" } else { "absent" }))
    }

    async fn put(
        &self,
        answer: &str,
        replaces: Option<&Version>,
    ) -> (Result<Put, StoreError>, String) {
        self.exchange(answer, async |bucket| bucket.put("a", vec!["x".into()], replaces).await)
            .await
    }
}

fn summary(outcome: Result<&str, StoreError>) -> String {
    match outcome {
        Ok(text) => text.to_owned(),
        Err(StoreError::Misconfigured(message)) => format!("misconfigured: {message}"),
        Err(StoreError::Failed(message)) => format!("failed: {message}"),
    }
}

fn answer(status: u16, headers: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}content-length: {length}\r\n\r\n{body}"
    )
}

fn error(status: u16, code: &str) -> String {
    answer(status, "", &format!("<Error><Code>{code}</Code><Message>why</Message></Error>"))
}

fn version() -> Version {
    Version { e_tag: Some("\"tag\"".to_owned()), generation: Some("17".to_owned()) }
}

#[tokio::test]
async fn only_the_word_of_the_server_makes_a_key_absent() {
    let cut_short = answer(200, "", "0123456789").replace("56789", "");
    let cases = [
        (S3, error(404, "NoSuchKey"), "absent"),
        (GOOGLE, error(404, "NoSuchKey"), "absent"),
        (AZURE, error(404, "BlobNotFound"), "absent"),
        (
            S3,
            error(404, "NoSuchBucket"),
            "misconfigured: s3://standard/nova: reading a: the bucket",
        ),
        (GOOGLE, error(404, "NoSuchBucket"), "misconfigured"),
        (AZURE, error(404, "ContainerNotFound"), "misconfigured"),
        (S3, answer(404, "", "no such route"), "misconfigured"),
        (S3, error(403, "InvalidAccessKeyId"), "misconfigured"),
        (S3, error(301, "PermanentRedirect"), "misconfigured"),
        (S3, error(400, "RequestTimeout"), "failed"),
        (S3, error(503, "SlowDown"), "failed: s3://standard/nova: reading a: 503 SlowDown"),
        (GOOGLE, error(429, "SlowDown"), "failed"),
        (AZURE, error(500, "InternalError"), "failed"),
        (S3, cut_short, "failed"),
        (S3, String::new(), "failed"),
    ];
    for (spec, answer, expected) in cases {
        let outcome = Server::start(spec).await.get(&answer).await;
        assert!(outcome.starts_with(expected), "{spec}, {answer:?}: {outcome}");
    }
}

#[tokio::test]
async fn a_write_is_sent_once_and_a_missing_bucket_is_no_refusal() {
    let cases = [
        (error(412, "PreconditionFailed"), "refused"),
        (error(409, "ConditionalRequestConflict"), "refused"),
        (error(404, "NoSuchKey"), "refused"),
        (error(404, "NoSuchBucket"), "misconfigured"),
        (error(501, "NotImplemented"), "misconfigured"),
        (error(500, "InternalError"), "failed"),
        (String::new(), "failed"),
    ];
    for spec in [S3, GOOGLE, AZURE] {
        let server = Server::start(spec).await;
        for (answer, expected) in &cases {
            for replaces in [None, Some(&version())] {
                let (put, _) = server.put(answer, replaces).await;
                let outcome =
                    summary(put.map(|put| if put == Put::Refused { "refused" } else { "stored" }));
                assert!(
                    outcome.starts_with(expected),
                    "{spec}, {replaces:?}, {answer:?}: {outcome}"
                );
            }
        }
    }
}

#[tokio::test]
async fn each_cloud_gets_its_own_kind_of_condition() {
    let cases = [
        (S3, "x-amz-version-id", "if-none-match: *", "if-match: \"tag\""),
        (AZURE, "x-ms-version-id", "if-none-match: *", "if-match: \"tag\""),
        (GOOGLE, "x-goog-generation", "if-generation-match: 0", "if-generation-match: 17"),
    ];
    for (spec, generation, to_create, to_replace) in cases {
        let server = Server::start(spec).await;
        let modified = "last-modified: Thu, 01 Jan 2026 00:00:00 GMT";
        let stored =
            answer(200, &format!("etag: \"tag\"\r\n{generation}: 17\r\n{modified}\r\n"), "");
        for (replaces, condition) in [(None, to_create), (Some(&version()), to_replace)] {
            let (put, request) = server.put(&stored, replaces).await;
            assert_eq!(put.unwrap(), Put::Stored(version()), "{spec}");
            assert!(request.contains(condition), "{request}");
        }
        let (read, _) = server.exchange(&stored, async |bucket| bucket.get("a", None).await).await;
        assert_eq!(read.unwrap().unwrap().version, version(), "{spec}");
    }
}

#[tokio::test]
async fn an_s3_payload_has_a_signed_crc_and_no_sha() {
    let (_, request) = Server::start(S3).await.put(&error(412, "PreconditionFailed"), None).await;
    assert!(request.starts_with("put /standard/nova/a "), "{request}");
    assert!(request.contains("x-amz-content-sha256: unsigned-payload"), "{request}");
    assert!(request.contains(";x-amz-checksum-crc64nvme;"), "{request}");
}

#[tokio::test]
async fn a_page_is_one_request_that_starts_where_it_is_told() {
    let object = |key| {
        format!(
            "<Contents><Key>{key}</Key><Size>3</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        )
    };
    let objects = ["nova/s/c", "nova/s/Not ours"].map(object).concat();
    let xml =
        format!("<Result>{objects}<NextContinuationToken>more</NextContinuationToken></Result>");
    let request =
        ListRequest { prefix: "s/".into(), after: Some("s/b".into()), token: None, limit: 2 };
    let server = Server::start(S3).await;
    let (page, sent) =
        server.exchange(&answer(200, "", &xml), async |bucket| bucket.list(&request).await).await;
    assert!(sent.contains("prefix=nova%2fs%2f&start-after=nova%2fs%2fb&max-keys=2"), "{sent}");
    let page = page.unwrap();
    assert_eq!(page.objects.iter().map(|object| &object.name).collect::<Vec<_>>(), ["s/c"]);
    assert_eq!(page.next.unwrap(), "more");
}

#[tokio::test]
async fn a_bulk_delete_fails_if_any_name_does() {
    let server = Server::start(S3).await;
    let xml = "<DeleteResult><Deleted><Key>nova/a</Key></Deleted><Error><Key>nova/b</Key>\
               <Code>InternalError</Code><Message>why</Message></Error></DeleteResult>";
    for answer in [answer(200, "", xml), error(404, "NoSuchBucket")] {
        let delete = async |bucket: &dyn Store| bucket.delete(&["a".into(), "b".into()]).await;
        let (outcome, request) = server.exchange(&answer, delete).await;
        assert!(request.starts_with("post /standard?delete"), "{request}");
        assert!(outcome.is_err(), "{answer}");
    }
}

#[test]
fn buckets_that_would_not_be_separate_copies_are_refused() {
    const NOWHERE: &str = "http://127.0.0.1:1";
    let problem = |spec, extra, bucket| {
        let express = open(spec, NOWHERE, extra).and_then(|stores| stores.express(bucket));
        summary(express.map(|_| "opened"))
    };
    assert_eq!(problem(S3, &[], "zone-a"), "opened");
    assert!(problem(S3, &[], "standard").contains("own bucket"));
    assert!(problem(S3, &[], "standard/nova").contains("not a bucket name"));
    let one_host = [("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true")];
    assert!(problem(S3, &one_host, "zone-a").contains("names one bucket"));
    assert!(problem("s3://nova--use1-az4--x-s3", &[], "zone-a").contains("one zone"));
}

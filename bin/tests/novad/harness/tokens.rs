//! A star that asks for tokens.

use serde_json::Value;

use super::port::Payload;
use super::{Answer, Novad};

pub const ROOT: &str = "the-root-token";

/// With a root token, and the empty stream `demo/s`.
pub async fn guarded(arguments: &[&str]) -> Novad {
    let star = Novad::start(&[&["--dev", "--auth-token", ROOT], arguments].concat()).await;
    star.call_as(ROOT, "POST", "/v1/streams/demo/s", "").await.expect(201);
    star
}

impl Novad {
    pub async fn call_as(
        &self,
        token: &str,
        method: &str,
        path: &str,
        body: impl Payload,
    ) -> Answer {
        self.with_token(Some(token)).call(method, path, body).await
    }

    pub async fn issue(&self, id: &str, grant: Value) -> String {
        let issued = self.call_as(ROOT, "POST", &format!("/v1/tokens/{id}"), grant).await;
        issued.expect(201)["token"].as_str().unwrap().to_owned()
    }
}

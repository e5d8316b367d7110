//! Builds a bucket's client: nova's defaults, then the user's variables, then what must hold.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key, S3ConditionalPut};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ClientConfigKey, ClientOptions, RetryConfig};

use super::Client;
use crate::store::spec::Provider;
use crate::store::{CloudSpec, name};

/// 128 flights, their hedges, and the reads and settles beside them all keep their connections.
const IDLE_CONNECTIONS_MAX: usize = 384;
/// A request that is sent as the server closes an idle connection fails, so nova closes first.
const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(15);
const DIRECTORY_BUCKET_SUFFIX: &str = "--x-s3";

/// One provider's variables that are set and not empty, named in lower case.
pub(super) struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn new(provider: Provider, all: impl IntoIterator<Item = (String, String)>) -> Self {
        let is_for_provider = |name: &str| match provider {
            Provider::S3 => name.starts_with("AWS_"),
            Provider::Google => name.starts_with("GOOGLE_"),
            Provider::Azure => name.starts_with("AZURE_") || name == "IDENTITY_ENDPOINT",
        };
        let own =
            all.into_iter().filter(|(name, value)| is_for_provider(name) && !value.is_empty());
        Self(own.map(|(name, value)| (name.to_ascii_lowercase(), value)).collect())
    }

    fn apply<B, K: FromStr>(&self, builder: B, set: impl Fn(B, K, String) -> B) -> B {
        let known = self.0.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value)));
        known.fold(builder, |builder, (key, value)| set(builder, key, value.clone()))
    }

    fn is(&self, name: &str, expected: &str) -> bool {
        self.0.get(name).is_some_and(|value| value.eq_ignore_ascii_case(expected))
    }
}

pub(super) fn standard(spec: &CloudSpec, variables: &Variables) -> Result<Box<dyn Client>, String> {
    if spec.provider == Provider::S3 && spec.bucket.ends_with(DIRECTORY_BUCKET_SUFFIX) {
        return Err(
            "a directory bucket is in one zone and does not list in order: give a general \
                    purpose bucket to --store, and this one to --s3-express-buckets"
                .to_owned(),
        );
    }
    build(spec.provider, &spec.bucket, variables)
}

pub(super) fn express(
    standard: &CloudSpec,
    bucket: &str,
    variables: &Variables,
) -> Result<Box<dyn Client>, String> {
    name::check_bucket(bucket)?;
    if bucket == standard.bucket {
        return Err("the store's own bucket cannot also be an Express bucket".to_owned());
    }
    if standard.provider == Provider::S3 && endpoint_names_the_bucket(&s3(bucket, variables)?) {
        return Err("with AWS_VIRTUAL_HOSTED_STYLE_REQUEST the endpoint names one bucket, which \
                    would get every Express copy: unset it"
            .to_owned());
    }
    build(standard.provider, bucket, variables)
}

fn build(
    provider: Provider,
    bucket: &str,
    variables: &Variables,
) -> Result<Box<dyn Client>, String> {
    let client = match provider {
        Provider::S3 => s3(bucket, variables)?.with_retry(no_retries()).build().map(boxed),
        Provider::Google => {
            let defaults = GoogleCloudStorageBuilder::new().with_client_options(pool());
            let builder = variables.apply(defaults, GoogleCloudStorageBuilder::with_config);
            builder.with_bucket_name(bucket).with_retry(no_retries()).build().map(boxed)
        }
        Provider::Azure => {
            let defaults = MicrosoftAzureBuilder::new().with_client_options(pool());
            let builder = variables.apply(defaults, MicrosoftAzureBuilder::with_config);
            builder.with_container_name(bucket).with_retry(no_retries()).build().map(boxed)
        }
    };
    client.map_err(|error| error.to_string())
}

fn boxed(client: impl Client) -> Box<dyn Client> {
    Box::new(client)
}

fn pool() -> ClientOptions {
    ClientOptions::new()
        .with_pool_max_idle_per_host(IDLE_CONNECTIONS_MAX)
        .with_pool_idle_timeout(IDLE_CONNECTION_TIMEOUT)
}

/// A hidden retry can turn a write that landed into a refusal. The star retries, knowingly.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

fn s3(bucket: &str, variables: &Variables) -> Result<AmazonS3Builder, String> {
    // Signing a payload takes its SHA-256. A CRC in a signed header costs far less.
    let defaults = AmazonS3Builder::new().with_client_options(pool()).with_unsigned_payload(true);
    let mut builder = variables.apply(defaults, |builder, key, value| match key {
        S3Key::Checksum if value.eq_ignore_ascii_case("none") => builder,
        key => builder.with_config(key, value),
    });
    if !variables.0.contains_key("aws_checksum_algorithm") {
        builder = builder.with_checksum_algorithm(object_store::aws::Checksum::CRC64NVME);
    }

    let is_set = |builder: &AmazonS3Builder, key| builder.get_config_value(&key).is_some();
    let has_keys = is_set(&builder, S3Key::AccessKeyId);
    let roles = [
        S3Key::WebIdentityTokenFile,
        S3Key::ContainerCredentialsRelativeUri,
        S3Key::ContainerCredentialsFullUri,
    ];
    let has_role = roles.into_iter().any(|key| is_set(&builder, key));
    // `object_store` does not know this variable, and would ask the metadata service regardless.
    if !has_keys && !has_role && variables.is("aws_ec2_metadata_disabled", "true") {
        return Err("there are no credentials, and AWS_EC2_METADATA_DISABLED is set: set \
                    AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            .to_owned());
    }

    let endpoint = endpoint(&builder);
    match endpoint.as_deref().map(|url| (url, url.split_once("://"))) {
        None | Some((_, Some(("https", _)))) => {}
        Some((_, Some(("http", _)))) => {
            // Nothing then uses TLS, so a machine without root certificates will do.
            let no_roots = S3Key::Client(ClientConfigKey::NoSystemCertificates);
            builder = builder.with_allow_http(true);
            builder = if has_keys { builder.with_config(no_roots, "true") } else { builder };
        }
        Some((url, _)) => {
            return Err(format!("the S3 endpoint {url:?} must start with https:// or http://"));
        }
    }
    // A session is always asked of amazonaws.com, whatever the endpoint.
    let uses_sessions = endpoint.is_none() && bucket.ends_with(DIRECTORY_BUCKET_SUFFIX);
    Ok(builder
        .with_bucket_name(bucket)
        .with_s3_express(uses_sessions)
        .with_conditional_put(S3ConditionalPut::ETagMatch))
}

fn endpoint(builder: &AmazonS3Builder) -> Option<String> {
    [S3Key::S3Endpoint, S3Key::Endpoint].iter().find_map(|key| builder.get_config_value(key))
}

fn endpoint_names_the_bucket(builder: &AmazonS3Builder) -> bool {
    let is_off = |value: String| {
        ["false", "0", "off", "no", "n"].iter().any(|off| value.eq_ignore_ascii_case(off))
    };
    endpoint(builder).is_some()
        && !builder.get_config_value(&S3Key::VirtualHostedStyleRequest).is_none_or(is_off)
}

/// These only look at builders. None makes a client, so none can make a request.
#[cfg(test)]
mod tests {
    use super::*;

    const DIRECTORY_BUCKET: &str = "nova--use1-az4--x-s3";
    const LOOPBACK: &str = "http://127.0.0.1:1";

    fn variables(extra: &[(&str, &str)]) -> Variables {
        let keys = [("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")];
        let all: BTreeMap<_, _> = keys.iter().chain(extra).copied().collect();
        Variables::new(
            Provider::S3,
            all.into_iter().map(|(name, value)| (name.into(), value.into())),
        )
    }

    fn setting(bucket: &str, extra: &[(&str, &str)], key: S3Key) -> Option<String> {
        s3(bucket, &variables(extra)).unwrap().get_config_value(&key)
    }

    #[test]
    fn sessions_are_only_for_directory_buckets_on_aws_itself() {
        let sessions = |bucket, extra| setting(bucket, extra, S3Key::S3Express).unwrap();
        assert_eq!(sessions(DIRECTORY_BUCKET, &[]), "true");
        assert_eq!(sessions("plain", &[("AWS_S3_EXPRESS", "true")]), "false");
        for name in ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"] {
            let extra = [(name, LOOPBACK), ("AWS_S3_EXPRESS", "true")];
            assert_eq!(setting(DIRECTORY_BUCKET, &extra, S3Key::S3Express).unwrap(), "false");
        }
    }

    #[test]
    fn plain_http_is_allowed_only_for_an_endpoint_that_asks_for_it() {
        let allowed =
            |extra| setting("b", extra, S3Key::Client(ClientConfigKey::AllowHttp)).unwrap();
        assert_eq!(allowed(&[("AWS_ENDPOINT_URL", LOOPBACK)]), "true");
        assert_eq!(allowed(&[("AWS_ENDPOINT_URL", "https://127.0.0.1:1")]), "false");
        assert_eq!(allowed(&[("AWS_ENDPOINT_URL", "")]), "false");
        let problem = s3("b", &variables(&[("AWS_ENDPOINT", "127.0.0.1:1")])).unwrap_err();
        assert!(problem.contains("must start with"), "{problem}");
    }

    #[test]
    fn the_checksum_can_be_changed_or_left_out() {
        let checksum = |extra| setting("b", extra, S3Key::Checksum);
        assert_eq!(checksum(&[]).unwrap(), "crc64nvme");
        assert_eq!(checksum(&[("AWS_CHECKSUM_ALGORITHM", "sha256")]).unwrap(), "sha256");
        assert_eq!(checksum(&[("AWS_CHECKSUM_ALGORITHM", "none")]), None);
    }

    #[test]
    fn the_metadata_service_can_be_ruled_out() {
        let extra = [("AWS_ACCESS_KEY_ID", ""), ("AWS_EC2_METADATA_DISABLED", "true")];
        let problem = s3("b", &variables(&extra)).unwrap_err();
        assert!(problem.contains("no credentials"), "{problem}");
    }
}

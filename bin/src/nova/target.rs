//! The options that say which fleet and which stream a command is for.

use std::time::Duration;

use nova_client::{
    BucketName, Client, ClientOptions, Result, StreamHandle, StreamId, StreamKey, StreamName,
    StreamRef,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct FleetArgs {
    /// The stars to use, separated by commas. If one fails, the next takes over
    #[arg(long, global = true, env = "NOVA_ENDPOINT", value_name = "URL,...")]
    #[arg(default_value = "http://127.0.0.1:8080")]
    endpoint: String,
    /// How long a request goes on trying once it has failed
    #[arg(long, global = true, env = "NOVA_RETRY_FOR", value_name = "TIME")]
    #[arg(default_value = "5s", value_parser = humantime::parse_duration)]
    retry_for: Duration,
    /// The same for an append or a read that is under way
    #[arg(long, global = true, env = "NOVA_RESUME_FOR", value_name = "TIME")]
    #[arg(default_value = "2m", value_parser = humantime::parse_duration)]
    resume_for: Duration,
}

impl FleetArgs {
    pub fn client(&self) -> Result<Client> {
        let Self { retry_for, resume_for, .. } = *self;
        let endpoints = self.endpoint.split(',').map(str::trim).filter(|url| !url.is_empty());
        Client::connect_with(
            endpoints,
            ClientOptions { retry_for, resume_for, ..Default::default() },
        )
    }
}

#[derive(clap::Args)]
pub struct NameArgs {
    /// The bucket that the stream is in
    #[arg(long, short)]
    bucket: BucketName,
    /// The stream's key
    #[arg(long, short, allow_hyphen_values = true)]
    key: StreamKey,
}

impl NameArgs {
    pub fn name(self) -> StreamName {
        StreamName { bucket: self.bucket, key: self.key }
    }
}

#[derive(clap::Args)]
pub struct StreamArgs {
    #[command(flatten)]
    name: NameArgs,
    /// Fail unless the stream has this identity, which is new at each create
    #[arg(long, value_name = "ID")]
    stream_id: Option<StreamId>,
}

impl StreamArgs {
    pub fn handle(self, client: &Client) -> StreamHandle {
        client.stream_at(StreamRef { name: self.name.name(), id: self.stream_id })
    }
}

//! The verbs of one stream.

use nova_model::{
    Ack, Api, Append, ConfigPatch, Fence, Page, Plan, PlanRequest, READ_WAIT_MAX, Read, Result,
    StreamId, StreamInfo, StreamName, StreamRef, Tail, Trim,
};
use tokio::time::Instant;

use crate::cursor::Cursor;
use crate::endpoints::{Effect, Endpoints};
use crate::{
    Client, ParallelOptions, ParallelReader, Producer, ProducerOptions, StreamOptions, Subscription,
};

/// One stream, by name. A *pinned* handle also names the `stream_id`, so it gets `not_found` from a
/// stream that was deleted and created again.
#[derive(Clone, Debug)]
pub struct StreamHandle {
    pub(crate) client: Client,
    pub(crate) stream: StreamRef,
}

impl StreamHandle {
    pub fn name(&self) -> &StreamName {
        &self.stream.name
    }

    /// The identity that this handle is pinned to.
    pub fn id(&self) -> Option<StreamId> {
        self.stream.id
    }

    pub fn pinned_to(&self, id: StreamId) -> Self {
        self.client.stream_at(StreamRef { name: self.name().clone(), id: Some(id) })
    }

    /// A handle that is pinned to the stream that has this name now.
    pub async fn pinned(&self) -> Result<Self> {
        Ok(self.pinned_to(self.info().await?.stream_id))
    }

    pub async fn create(&self, options: StreamOptions) -> Result<StreamInfo> {
        let attempt = |api| Api::create_stream(api, self.name().clone(), options.clone());
        self.endpoints().call(Effect::Unguarded, attempt).await
    }

    /// The stream's identity and config.
    pub async fn info(&self) -> Result<StreamInfo> {
        self.endpoints().call(Effect::None, |api| api.get_stream(self.stream.clone())).await
    }

    /// Changes only the fields that `patch` names.
    pub async fn update(&self, patch: ConfigPatch) -> Result<StreamInfo> {
        let attempt = |api| Api::update_stream(api, self.stream.clone(), patch.clone());
        self.endpoints().call(Effect::Unguarded, attempt).await
    }

    /// Only a pinned handle sends it again after an unclear outcome.
    pub async fn delete(&self) -> Result<()> {
        let effect = self.effect_if_guarded(true);
        self.endpoints().call(effect, |api| api.delete_stream(self.stream.clone())).await
    }

    /// Appends one batch. For more than a few, a [`Producer`] is faster and survives failovers.
    ///
    /// After an unclear outcome it is sent again only if the handle is pinned and the append has a
    /// `match_seq_num` or a producer stamp that rules out a second copy.
    pub async fn append(&self, append: impl Into<Append>) -> Result<Ack> {
        let append = append.into();
        // Without `since`, a stream that has forgotten the producer would take batch 0 again.
        let numbered = append.producer.as_ref().is_some_and(|p| p.seq > 0 || p.since.is_some());
        let effect = self.effect_if_guarded(numbered || append.match_seq_num.is_some());
        self.endpoints().call(effect, |api| api.append(self.stream.clone(), append.clone())).await
    }

    /// Starts a producer, pinned to the stream. In a bucket with `create_on_append`, this creates
    /// the stream if it is missing.
    pub async fn producer(&self, options: ProducerOptions) -> Result<Producer> {
        Producer::start(self, options).await
    }

    /// Reads one page.
    pub async fn read(&self, read: Read) -> Result<Page> {
        let mut began: Option<Instant> = None;
        let attempt = |api| {
            // A later attempt waits only for what is left.
            let wait = began.map_or(read.wait, |began| read.wait.saturating_sub(began.elapsed()));
            began.get_or_insert_with(Instant::now);
            Api::read(api, self.stream.clone(), Read { wait, ..read })
        };
        let mut attempts = self.endpoints().attempts().allowing(read.wait.min(READ_WAIT_MAX));
        let page = attempts.run(Effect::None, attempt).await?;
        Cursor::check(&page)?;
        Ok(page)
    }

    /// Follows the stream, through any failover, until one of the limits in `read` is reached.
    pub async fn subscribe(&self, read: Read) -> Result<Subscription> {
        Subscription::open(self, read).await
    }

    /// Reads up to the present tail, or to one of the limits in `read`, several parts at a time.
    pub async fn read_parallel(
        &self,
        read: Read,
        options: ParallelOptions,
    ) -> Result<ParallelReader> {
        ParallelReader::open(self, read, options).await
    }

    pub async fn tail(&self) -> Result<Tail> {
        self.endpoints().call(Effect::None, |api| api.tail(self.stream.clone())).await
    }

    /// Never sent again after an unclear outcome: a trim is capped at the tail, so a late copy
    /// could take records that were appended since.
    pub async fn trim(&self, trim: Trim) -> Result<Tail> {
        let attempt = |api| Api::trim(api, self.stream.clone(), trim.clone());
        self.endpoints().call(Effect::Unguarded, attempt).await
    }

    /// Never sent again after an unclear outcome: a second copy could depose a successor.
    pub async fn fence(&self, fence: Fence) -> Result<Tail> {
        let attempt = |api| Api::fence(api, self.stream.clone(), fence.clone());
        self.endpoints().call(Effect::Unguarded, attempt).await
    }

    pub async fn plan(&self, request: PlanRequest) -> Result<Plan> {
        self.endpoints().call(Effect::None, |api| api.plan(self.stream.clone(), request)).await
    }

    pub(crate) fn endpoints(&self) -> &Endpoints {
        &self.client.endpoints
    }

    /// A condition guards only one stream: a new stream of the same name could meet it again.
    fn effect_if_guarded(&self, has_condition: bool) -> Effect {
        if has_condition && self.id().is_some() { Effect::Guarded } else { Effect::Unguarded }
    }
}

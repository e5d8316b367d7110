//! Changes to existing streams, on any star.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt};
use nova_engine::stream::{Answer, Command};
use nova_model::{Ack, Acks, Append, Appends, ErrorKind, NewStream, Result, StreamRef};

use crate::Core;
use crate::budget::WAIT_MAX;
use crate::fault::{Attempt, Fault};
use crate::peer::Accepted;
use crate::stream::{Intent, LoadedStream, PATIENCE, Place};

enum Opening {
    Here(Arc<LoadedStream>),
    There(Accepted),
}

impl Core {
    pub async fn execute(self: &Arc<Self>, stream: &StreamRef, command: Command) -> Result<Answer> {
        let arrived = self.env.timer.now();
        let attempt = |place| async {
            match place {
                Place::Here(loaded, _) => {
                    loaded.check_identity(stream.id).await?;
                    let command = self.with_destination(&loaded, command.clone()).await?;
                    loaded
                        .outcome_by_deadline(loaded.submit(command, WAIT_MAX).await?, arrived)
                        .await
                }
                // Boxed here and below, or the future of every append would carry the rare cases.
                Place::There(peer) => peer.execute(stream, &command).boxed().await,
            }
        };
        self.at_holder(&stream.name, Intent::of(stream, &command), attempt).await
    }

    /// Chooses the chain for a change of class.
    pub async fn with_destination(
        self: &Arc<Self>,
        loaded: &LoadedStream,
        command: Command,
    ) -> Attempt<Command> {
        let Command::Configure { patch, .. } = command else { return Ok(command) };
        let move_to = match patch.class.filter(|class| *class != loaded.epoch.chain.class) {
            Some(class) => Some(
                self.env
                    .timer
                    .within(PATIENCE, self.place_stream(class).boxed())
                    .await
                    .ok_or(Fault::Moved)??,
            ),
            None => None,
        };
        Ok(Command::Configure { patch, move_to })
    }

    pub async fn append(self: &Arc<Self>, stream: &StreamRef, append: Append) -> Result<Ack> {
        self.append_creating(stream, append, &NewStream::default()).await
    }

    pub async fn append_creating(
        self: &Arc<Self>,
        stream: &StreamRef,
        append: Append,
        new: &NewStream,
    ) -> Result<Ack> {
        let execute = || self.execute(stream, Command::Append(append.clone()));
        Ok(self.creating_on_append(stream, new, execute).await?.ack())
    }

    pub async fn append_session(
        self: &Arc<Self>,
        stream: &StreamRef,
        appends: Appends,
    ) -> Result<Acks> {
        self.append_session_creating(stream, appends, &NewStream::default()).await
    }

    pub async fn append_session_creating(
        self: &Arc<Self>,
        stream: &StreamRef,
        appends: Appends,
        new: &NewStream,
    ) -> Result<Acks> {
        let place = self.env.sessions.take_place("--max-producer-sessions")?;
        let attempt = |holder| async {
            match holder {
                Place::Here(loaded, _) => {
                    loaded.check_identity(stream.id).await.map(|()| Opening::Here(loaded))
                }
                Place::There(peer) => peer.open_session(stream).await.map(Opening::There),
            }
        };
        let open = || self.at_holder(&stream.name, Intent::Write, &attempt);
        Ok(match self.creating_on_append(stream, new, open).await? {
            Opening::Here(loaded) => {
                loaded.session(appends.map_ok(|append| (append, None)).boxed(), place)
            }
            Opening::There(accepted) => accepted.run(appends, self.env.closing.clone(), place),
        })
    }

    /// Creates the stream and tries again, if it is missing and its bucket says so.
    async fn creating_on_append<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        stream: &StreamRef,
        new: &NewStream,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let missing = match attempt().await {
            Err(error) if error.kind == ErrorKind::NotFound && stream.id.is_none() => error,
            result => return result,
        };
        Box::pin(async {
            if !self.live_bucket(&stream.name.bucket).await?.settings.config.create_on_append {
                return Err(missing);
            }
            self.create_for_use(&stream.name, new).await?;
            attempt().await
        })
        .await
    }
}

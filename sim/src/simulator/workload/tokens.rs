//! An actor that issues a token, uses it on every star, and revokes it or lets it expire.

use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::{join_all, join3};
use nova_model::{
    Ack, Api, Append, ErrorKind, Grant, List, Names, Permission, Read, Result, Scope, Secret,
    Start, StreamId, StreamName, TokenId,
};
use nova_runtime_sim::{sleep, timeout};
use parking_lot::Mutex;
use sim::Recorder;
use sim::tokens::{Outcome, TokenLife, TokenUse};

use super::{Actor, wall_ms};
use crate::simulator::run::Verdict;

/// On a star's own clock.
const GRACE: Duration = Duration::from_secs(5);
/// Every token covers the stream of its turn, and none covers this key.
const FOREIGN_KEY: &str = "foreign";

struct Trial<'a> {
    actor: &'a Actor<'a>,
    id: TokenId,
    grant: Grant,
    secret: Secret,
    /// A connection to each star, with the token.
    stars: Vec<Recorder>,
    began: Instant,
    life: Mutex<TokenLife>,
    /// When each batch was offered to the session.
    offered: Mutex<Vec<Duration>>,
    /// How far the subscription has got.
    delivered: Mutex<Option<(StreamId, u64)>>,
}

fn outcome_of<T>(answer: &Result<T>) -> Outcome {
    match answer.as_ref().map_err(|error| error.kind) {
        Err(ErrorKind::Forbidden) => Outcome::Forbidden,
        Err(ErrorKind::Unauthenticated) => Outcome::Unauthenticated,
        Err(kind) if kind.may_succeed_later() => Outcome::Failed,
        _ => Outcome::Served,
    }
}

impl Actor<'_> {
    pub(super) async fn bear_token(&self) -> Verdict {
        let Self { dice, stage, .. } = self;
        let (plan, StreamName { bucket, key }) = (&stage.plan, self.target().name);
        let keys = dice.pick(&[Names::Exact(key.to_string()), Names::Prefix(key.to_string())]);
        let permissions = [Permission::Read, Permission::Append];
        let scope = Scope::new(Names::Exact(bucket.to_string()), keys, permissions);

        let (began, clock_error) = (Instant::now(), plan.assumptions().clock_error);
        let lifetime = dice.maybe(0.3, || clock_error + dice.millis(1000, 5000));
        let expires_at_ms = lifetime.map(|time| wall_ms() + time.as_millis() as u64);
        let grant = Grant { expires_at_ms, ..scope.into() };
        let id: TokenId = format!("t{}", stage.serial()).parse().expect("it is short");
        let issued = self.ask(self.star().issue_token(id.clone(), grant.clone())).await;
        let Ok(secret) = issued else { return Ok(()) };

        let slowest = plan.clocks.iter().map(|clock| clock.gain_permille).fold(0, i32::min);
        // Wall clocks count whole milliseconds.
        let margin = clock_error + Duration::from_millis(2);
        let life = TokenLife {
            id: format!("token {id}"),
            may_end: lifetime.map_or(Duration::MAX, |time| time - margin),
            has_ended: lifetime.map_or(Duration::MAX, |time| time + margin),
            grace: GRACE * 1000 / 1000u32.saturating_add_signed(slowest),
            ..TokenLife::default()
        };
        let connect = |star| {
            let api = stage.world.connect_as(star, Some(secret.clone()));
            stage.history.record(&format!("{}:{id}>star-{star}", self.name), api)
        };
        let (stars, life) = ((0..plan.stars()).map(connect).collect(), Mutex::new(life));
        let (offered, delivered) = Default::default();
        Trial { actor: self, id, grant, secret, stars, began, life, offered, delivered }.run().await
    }
}

impl Trial<'_> {
    async fn run(self) -> Verdict {
        let (session, appends) = mpsc::unbounded();
        join3(self.subscribe(), self.produce(appends), self.live_and_end(session)).await;
        self.life.lock().check()
    }

    async fn live_and_end(&self, session: mpsc::UnboundedSender<Result<Append>>) {
        let Actor { dice, .. } = self.actor;
        let offer = || {
            self.offered.lock().push(self.now());
            drop(session.unbounded_send(Ok(self.actor.plain_append())));
        };
        for _ in 0..dice.within(1..=3) {
            offer();
            self.try_every_star().await;
            sleep(dice.millis(0, 1500)).await;
        }
        if self.grant.expires_at_ms.is_none() {
            self.revoke().await;
        }
        let deadline = {
            let life = self.life.lock();
            life.has_ended + life.grace
        };
        sleep(deadline.saturating_sub(self.now()) + Duration::from_millis(1)).await;

        offer();
        let sent = self.now();
        let append = self.actor.star().append(self.actor.target(), self.actor.plain_append());
        let (late, (), ()) = join3(self.actor.ask(append), self.try_every_star(), async {
            // A new token of the same id must not bring the old one back.
            let grant = self.grant.scope.clone().into();
            drop(self.actor.ask(self.actor.star().issue_token(self.id.clone(), grant)).await);
        })
        .await;
        self.try_every_star().await;
        if let (Ok(Ack { stream_id, start_seq_num, .. }), Some((followed, next_seq_num))) =
            (late, *self.delivered.lock())
            && followed == stream_id
            && next_seq_num > start_seq_num
        {
            self.note("its subscription".into(), sent, true, Outcome::Served);
        }
    }

    /// Some attempts are given up half way. Any star that then says that the token is gone has
    /// promised that for the whole fleet.
    async fn revoke(&self) {
        let (Actor { dice, .. }, actor) = (self.actor, self.actor);
        self.life.lock().may_end = self.now();
        loop {
            let patience = dice.maybe(0.5, || dice.millis(1, 400)).unwrap_or(actor.plan.patience);
            let revoked = timeout(patience, actor.star().revoke_token(self.id.clone())).await;
            let only = List { prefix: self.id.to_string(), limit: Some(1), ..List::default() };
            let is_gone = match revoked.map(|answer| answer.map_err(|error| error.kind)) {
                Some(Ok(()) | Err(ErrorKind::NotFound)) => true,
                _ => (actor.ask(actor.star().list_tokens(only)).await)
                    .is_ok_and(|listing| listing.names.iter().all(|token| token.id != self.id)),
            };
            if is_gone {
                self.life.lock().has_ended = self.now();
                return;
            }
            sleep(dice.millis(100, 2000)).await;
        }
    }

    async fn try_every_star(&self) {
        join_all((0..self.stars.len()).map(|star| self.try_once(star))).await;
    }

    async fn try_once(&self, star: usize) {
        let (actor, api, sent) = (self.actor, &self.stars[star], self.now());
        // A history would take a list that the scope has narrowed for a whole one.
        let unrecorded = actor.stage.world.connect_as(star, Some(self.secret.clone()));
        let (stream, keys) = (actor.target(), &self.grant.scope.keys);
        let foreign = StreamName::new(stream.name.bucket.as_str(), FOREIGN_KEY).expect("valid");
        let (what, is_in_scope, outcome) = match actor.dice.within(0..8) {
            0 | 1 => ("tail", true, outcome_of(&actor.ask(api.tail(stream)).await)),
            2 | 3 => (
                "append",
                true,
                outcome_of(&actor.ask(api.append(stream, actor.plain_append())).await),
            ),
            4 => ("foreign tail", false, outcome_of(&actor.ask(api.tail(foreign.into())).await)),
            5 => ("delete", false, outcome_of(&actor.ask(api.delete_stream(stream)).await)),
            6 => ("revoke", false, outcome_of(&actor.ask(api.revoke_token(self.id.clone())).await)),
            _ => {
                let listed = unrecorded.list_streams(stream.name.bucket, List::default());
                let listed = actor.ask(listed).await;
                let mut shown = listed.iter().flat_map(|listing| &listing.names);
                ("list", shown.all(|key| keys.contains(key.as_str())), outcome_of(&listed))
            }
        };
        self.note(format!("{what} at star-{star}"), sent, is_in_scope, outcome);
    }

    async fn subscribe(&self) {
        let read = Read { start: Start::TailOffset(0), ..Read::default() };
        let opened = self.any_star().subscribe(self.actor.target(), read).await;
        let Ok(mut pages) = opened else { return };
        while let Some(Ok(page)) = pages.next().await {
            *self.delivered.lock() = Some((page.stream_id, page.next_seq_num));
        }
        self.note_closing();
    }

    async fn produce(&self, appends: mpsc::UnboundedReceiver<Result<Append>>) {
        let opened = self.any_star().append_session(self.actor.target(), appends.boxed()).await;
        let Ok(acks) = opened else { return };
        let mut acks = acks.enumerate();
        while let Some((index, Ok(_))) = acks.next().await {
            self.note("its session".into(), self.offered.lock()[index], true, Outcome::Served);
        }
        self.note_closing();
    }

    fn any_star(&self) -> &Recorder {
        &self.stars[self.actor.dice.within(0..self.stars.len())]
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn note(&self, what: String, sent: Duration, is_in_scope: bool, outcome: Outcome) {
        let answered = self.now();
        self.life.lock().uses.push(TokenUse { what, sent, answered, is_in_scope, outcome });
    }

    fn note_closing(&self) {
        if self.actor.stage.plan.incidents.is_empty() {
            self.life.lock().closings.push(self.now());
        }
    }
}

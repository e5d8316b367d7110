//! Links between stars.

use std::future::ready;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use nova_star::ports::{FRAME_BYTES_MAX, Frames, Lane, LinkError, Peers};

use super::{Broken, Host, Listener, Network};

pub(crate) struct Dialer {
    pub network: Network,
    pub host: Host,
}

/// A link just ends, whether it was finished or broken.
fn frames(outlet: BoxStream<'static, Result<Bytes, Broken>>) -> Frames {
    let fits = |frame: &Bytes| assert!(frame.len() <= FRAME_BYTES_MAX, "a frame is too large");
    outlet.filter_map(|frame| ready(frame.ok())).inspect(fits).boxed()
}

#[async_trait]
impl Peers for Dialer {
    async fn link(&self, address: &str, _: Lane, requests: Frames) -> Result<Frames, LinkError> {
        let Self { network, host } = self;
        let index = address.strip_prefix("star-").and_then(|index| index.parse().ok());
        let peer = Host::Star(index.expect("stars only learn the addresses of stars"));
        network.travel(*host, peer).await;
        let Some(Listener { star, node }) = network.listener(peer) else {
            network.travel(peer, *host).await;
            return Err(LinkError::Refused);
        };
        let (request_inlet, request_outlet) = network.pipe(*host, peer);
        let (answer_inlet, answer_outlet) = network.pipe(peer, *host);
        let serve = async move { answer_inlet.pump(star.serve_peer(frames(request_outlet))).await };
        network.carry([*host, peer], &node.spawn(serve));
        let hangup = request_inlet.spawn_pump(requests);
        Ok(frames(answer_outlet).inspect(move |_| hangup.hold()).boxed())
    }
}

//! Many connections that each repeat one HTTP/1 request. It works on bare sockets, since the
//! servers share their cores with it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::on_one_thread;

const WARM_UP: Duration = Duration::from_secs(1);

pub struct Answered {
    pub per_second: f64,
    /// With those of the warm-up.
    pub count: u64,
}

/// Each request gets a connection. Any answer but 200 is an error.
pub async fn repeat(
    address: SocketAddr,
    requests: Vec<Vec<u8>>,
    duration: Duration,
) -> Result<Answered> {
    on_one_thread(async move || {
        let mut sockets = Vec::new();
        for _ in &requests {
            sockets.push(TcpStream::connect(address).await?);
        }
        let (start, mut connections) = (Instant::now() + WARM_UP, JoinSet::new());
        for (mut socket, request) in sockets.into_iter().zip(requests) {
            connections.spawn(async move {
                let (mut answer, mut count, mut timed) = (Vec::with_capacity(1024), 0, 0);
                loop {
                    socket.write_all(&request).await?;
                    read_answer(&mut socket, &mut answer).await?;
                    count += 1;
                    match Instant::now().checked_duration_since(start) {
                        Some(elapsed) if elapsed >= duration => return anyhow::Ok((count, timed)),
                        elapsed => timed += u64::from(elapsed.is_some()),
                    }
                }
            });
        }
        let counts = connections.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        let timed: u64 = counts.iter().map(|(_, timed)| timed).sum();
        let count = counts.iter().map(|(count, _)| count).sum();
        Ok(Answered { per_second: timed as f64 / duration.as_secs_f64(), count })
    })
    .await
}

/// Reads an answer's head, and its body if the head gives a length.
pub async fn read_answer(socket: &mut TcpStream, answer: &mut Vec<u8>) -> Result<()> {
    answer.clear();
    loop {
        ensure!(socket.read_buf(answer).await? > 0, "the server closed the connection");
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut head = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(head_bytes) = head.parse(answer)? else { continue };
        let length = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
        let length = length.map_or(Ok("0"), |header| str::from_utf8(header.value))?;
        if answer.len() >= head_bytes + length.parse::<usize>().context("content-length")? {
            ensure!(head.code == Some(200), "{}", String::from_utf8_lossy(answer));
            return Ok(());
        }
    }
}

//! Many SSE subscribers of one stream, on bare sockets. Each record says when it was sent.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use nova_suites::PATIENCE;
use nova_suites::http::Http;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::requests::read_answer;
use super::{Door, on_one_thread, one_record, text};

const RECORD_BYTES: usize = 256;
/// It comes before a record's time, and nowhere else in either API's events.
const MARK: u8 = b'@';
const TIME_DIGITS: usize = 12;
const OPENED_AT_ONCE: usize = 128;

pub struct Subscribers {
    door: Door,
    sockets: Vec<std::net::TcpStream>,
}

impl Subscribers {
    /// Subscribes to stream 0, which must be new.
    pub async fn open(door: Door, count: usize) -> Result<Self> {
        door.call(&Http::default(), "POST", &door.records_path(0), one_record("first")).await?;
        let path = door.records_path(0) + "?seq_num=0";
        let request = &door.raw("GET", &path, "text/event-stream", "");
        let sockets = stream::iter(0..count).map(async |_| {
            let mut socket = TcpStream::connect(door.address).await?;
            socket.write_all(request).await?;
            read_answer(&mut socket, &mut Vec::new()).await?;
            anyhow::Ok(socket.into_std()?)
        });
        Ok(Self { door, sockets: sockets.buffer_unordered(OPENED_AT_ONCE).try_collect().await? })
    }

    /// Appends records at a steady rate, and gives the milliseconds from the sending of each to its
    /// arrival at each subscriber.
    pub async fn deliver(self, per_second: u32, duration: Duration) -> Result<Vec<f64>> {
        let (Self { door, sockets }, start) = (self, Instant::now());
        let records = (duration.as_secs_f64() * f64::from(per_second)) as u32;
        let receive = on_one_thread(async move || {
            let mut subscribers = JoinSet::new();
            for socket in sockets {
                subscribers.spawn(receive(TcpStream::from_std(socket)?, records as usize, start));
            }
            let delays = tokio::time::timeout(duration + PATIENCE, subscribers.join_all()).await?;
            Ok(delays.into_iter().collect::<Result<Vec<_>>>()?.concat())
        });
        let (http, padding) = (Http::default(), text(RECORD_BYTES - 1 - TIME_DIGITS));
        let due = stream::iter(0..records).then(async |number| {
            tokio::time::sleep_until((start + duration * number / records).into()).await;
            Ok(start.elapsed().as_micros())
        });
        let send = due.try_for_each_concurrent(None, async |sent| {
            let record = one_record(&format!("{}{sent:0TIME_DIGITS$}{padding}", char::from(MARK)));
            door.call(&http, "POST", &door.records_path(0), record).await.map(drop)
        });
        Ok(tokio::try_join!(receive, send)?.0)
    }
}

async fn receive(mut socket: TcpStream, records: usize, start: Instant) -> Result<Vec<f64>> {
    let (mut unread, mut delays) = (Vec::with_capacity(8 << 10), Vec::with_capacity(records));
    while delays.len() < records {
        ensure!(socket.read_buf(&mut unread).await? > 0, "a subscription ended");
        let (now, mut scanned) = (start.elapsed().as_micros() as u64, unread.len());
        for mark in memchr::memchr_iter(MARK, &unread) {
            match unread.get(mark + 1..=mark + TIME_DIGITS) {
                Some(sent) => {
                    delays.push((now - str::from_utf8(sent)?.parse::<u64>()?) as f64 / 1e3)
                }
                None => scanned = mark,
            }
        }
        unread.drain(..scanned);
    }
    Ok(delays)
}

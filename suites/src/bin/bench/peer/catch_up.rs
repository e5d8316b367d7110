//! A long stream, and one reader that takes it from the start.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use nova_client::{BATCH_RECORDS_MAX, Client, Read, StreamHandle};
use nova_suites::http::Http;
use nova_suites::streams;
use prost::Message;
use s2_api::v1::stream::proto::{AppendInput, AppendRecord, ReadBatch};

use crate::drive::{Api, Door, NAMESPACE};

const BATCH_BYTES: usize = 512 << 10;
const BATCHES_AT_ONCE: usize = 32;
/// A session's frame has a length of three bytes, and then that many of flags and message.
const LENGTH_BYTES: usize = 3;

fn handle(door: Door) -> Result<StreamHandle> {
    Ok(Client::connect([format!("http://{}", door.address)])?
        .stream(NAMESPACE, &streams::key(0))?)
}

/// Makes stream 0, with about this many random bytes. Gives the number of records.
pub async fn fill(door: Door, bytes: usize, record_bytes: usize) -> Result<usize> {
    let http = Http::default();
    door.create_stream(&http, 0).await?;
    let per_batch = (BATCH_BYTES / record_bytes).clamp(1, BATCH_RECORDS_MAX);
    let batches = bytes.div_ceil(per_batch * record_bytes);
    let records = batches * per_batch;
    if door.api == Api::Nova {
        streams::fill(&handle(door)?, 0..records as u64, record_bytes).await?;
        return Ok(records);
    }
    let record = |_| {
        let mut body = vec![0; record_bytes];
        rand::fill(&mut body[..]);
        AppendRecord { body: body.into(), ..AppendRecord::default() }
    };
    let batch = AppendInput { records: (0..per_batch).map(record).collect(), ..Default::default() };
    let batch = Bytes::from(batch.encode_to_vec());
    let appends = stream::iter(0..batches).map(async |_| {
        let request = door.request("POST", &door.records_path(0), "application/protobuf");
        http.succeed(request.body(batch.clone())?).await.map(drop)
    });
    appends.buffer_unordered(BATCHES_AT_ONCE).try_collect::<()>().await?;
    Ok(records)
}

/// Reads stream 0 in one session or subscription, and checks that each record comes in its turn.
pub async fn time_read(door: Door, records: usize) -> Result<Duration> {
    let (began, mut next) = (Instant::now(), 0);
    let mut take = |seq_num: u64| {
        ensure!(seq_num == next, "record {seq_num} came in place of {next}");
        next += 1;
        Ok(())
    };
    if door.api == Api::Nova {
        let read = Read { limit: Some(records as u64), ..Read::default() };
        let mut pages = handle(door)?.subscribe(read).await?;
        while let Some(page) = pages.next_page().await? {
            page.records().try_for_each(|record| take(record.seq_num))?;
        }
    } else {
        let path = format!("{}?seq_num=0&count={records}", door.records_path(0));
        let request = door.request("GET", &path, "s2s/proto").body(Bytes::new())?;
        let (mut body, mut unread) = (Http::default().stream(request).await?, BytesMut::new());
        while let Some(chunk) = body.try_next().await? {
            unread.extend_from_slice(&chunk);
            while let Some(message) = next_message(&mut unread)? {
                let batch = ReadBatch::decode(message)?;
                batch.records.iter().try_for_each(|record| take(record.seq_num))?;
            }
        }
    }
    ensure!(next == records as u64, "{next} of {records} records were read");
    Ok(began.elapsed())
}

fn next_message(unread: &mut BytesMut) -> Result<Option<Bytes>> {
    let length = (&unread[..]).try_get_uint(LENGTH_BYTES).map(|it| LENGTH_BYTES + it as usize);
    let Some(length) = length.ok().filter(|length| *length <= unread.len()) else {
        return Ok(None);
    };
    let mut frame = unread.split_to(length).freeze().slice(LENGTH_BYTES..);
    ensure!(frame.try_get_u8()? == 0, "the session failed: {}", String::from_utf8_lossy(&frame));
    Ok(Some(frame))
}

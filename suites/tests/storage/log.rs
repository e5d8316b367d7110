//! A stream whose every record can be told from its sequence number.

use std::ops::Range;

use anyhow::{Result, ensure};
use nova_client::{Ack, Api, Batch, BucketOptions, Class, Client, Connection, Read, Start};
use nova_client::{ErrorKind, StreamName, StreamRef};
use nova_suites::testbed::BUCKET;
use nova_suites::{Novad, PATIENCE, streams};

pub fn client(star: &Novad) -> Result<Client> {
    Ok(Client::connect([star.url()])?)
}

/// Makes one attempt at each request, so that no retry hides what the star did.
pub fn connection(star: &Novad) -> Result<Connection> {
    Ok(Connection::new(&star.url(), PATIENCE)?)
}

pub async fn create_bucket(star: &Novad) -> Result<()> {
    Ok(client(star)?.create_bucket(BUCKET, BucketOptions::default()).await.map(drop)?)
}

pub async fn settled(star: &Novad) -> Result<()> {
    streams::settled(&client(star)?).await
}

/// Fails unless a star answered `corrupt`.
pub fn corrupt_message(error: anyhow::Error) -> Result<String> {
    let error = error.downcast::<nova_client::Error>()?;
    ensure!(error.kind == ErrorKind::Corrupt, "{error:?} is not corrupt");
    Ok(error.message)
}

pub struct Log {
    pub stream: StreamRef,
    record_bytes: usize,
    /// How many records have been acknowledged.
    pub tail: u64,
}

impl Log {
    pub async fn create(star: &Novad, key: &str, class: Class) -> Result<Self> {
        let name = StreamName::new(BUCKET, key)?;
        connection(star)?.create_stream(name.clone(), streams::of_class(class)).await?;
        Ok(Self { stream: name.into(), record_bytes: 200, tail: 0 })
    }

    pub fn with_record_bytes(self, record_bytes: usize) -> Self {
        Self { record_bytes, ..self }
    }

    /// The start of a record's body, which is in no other record.
    pub fn label(&self, seq_num: u64) -> String {
        format!("<{} {seq_num}>", self.stream.name.key)
    }

    fn body(&self, seq_num: u64) -> Vec<u8> {
        let mut body = self.label(seq_num).into_bytes();
        body.resize(self.record_bytes, b'a' + (seq_num % 26) as u8);
        body
    }

    pub async fn try_append(&self, star: &Novad, numbers: Range<u64>) -> Result<Ack> {
        let batch = Batch::of_bodies(numbers.map(|seq_num| self.body(seq_num)))?;
        Ok(connection(star)?.append(self.stream.clone(), batch.into()).await?)
    }

    /// Appends batches of three records, one after another. Each must be acknowledged at once.
    pub async fn append(&mut self, star: &Novad, batches: usize) -> Result<()> {
        for _ in 0..batches {
            let numbers = self.tail..self.tail + 3;
            let ack = self.try_append(star, numbers.clone()).await?;
            ensure!((ack.start_seq_num..ack.end_seq_num) == numbers, "{ack:?} for {numbers:?}");
            self.tail = numbers.end;
        }
        Ok(())
    }

    /// Reads exactly the acknowledged records. An error from the star is a [`nova_client::Error`].
    pub async fn check(&self, star: &Novad) -> Result<()> {
        let (stream, mut next) = (client(star)?.stream_at(self.stream.clone()), 0);
        while next < self.tail {
            let page = stream.read(Read { start: Start::SeqNum(next), ..Read::default() }).await?;
            ensure!(page.tail == self.tail, "the tail is {}, not {}", page.tail, self.tail);
            ensure!(page.count() > 0, "no record at {next}");
            for record in page.records() {
                ensure!(
                    record.seq_num == next && record.body == self.body(next),
                    "record {next} is wrong"
                );
                next += 1;
            }
        }
        Ok(())
    }
}

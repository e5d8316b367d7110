//! A long text that takes little memory: one block of random lines, over and over.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use nova_client::{BATCH_BYTES_MAX, BATCH_RECORDS_MAX};

use crate::drive::text;

pub struct Lines {
    /// As many lines as a batch holds, each with its newline.
    pub block: String,
    pub blocks: usize,
}

impl Lines {
    pub fn new(bytes: usize, line_bytes: usize) -> Self {
        let per_block = (BATCH_BYTES_MAX / line_bytes).clamp(1, BATCH_RECORDS_MAX);
        let block: String = (0..per_block).map(|_| text(line_bytes) + "\n").collect();
        Self { blocks: bytes.div_ceil(block.len()), block }
    }

    pub fn bytes(&self) -> usize {
        self.blocks * self.block.len()
    }

    pub fn count(&self) -> usize {
        self.blocks * self.block.lines().count()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let block: Vec<_> = self.block.lines().map(str::as_bytes).collect();
        block.into_iter().cycle().take(self.count())
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let mut file = std::fs::File::create(path)?;
        (0..self.blocks).try_for_each(|_| file.write_all(self.block.as_bytes()))?;
        Ok(file.sync_all()?)
    }

    pub fn check_count(&self, read: usize) -> Result<()> {
        ensure!(read == self.count(), "{read} of {} lines were read", self.count());
        Ok(())
    }
}

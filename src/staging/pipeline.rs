//! From a stream of blocks to gzip files in S3. Reading, compressing and uploading overlap, and
//! memory is bounded by the number of writers, never by the table.

use std::pin::pin;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::Bucket;
use super::encode::Encoder;
pub use super::encode::RowFormat;
use super::gzip::GzipFile;
use crate::error::{Error, Result};
use crate::model::block::Block;
use crate::model::staged::{Staged, StagedFile};

/// glibc returns a buffer this large to the system when it is freed, and would hoard a smaller one for
/// each thread. Pages that are never written cost nothing.
const ALWAYS_MAPPED: usize = 33 << 20;

/// Shared by all the tables of a run.
#[derive(Clone)]
pub struct Pipeline {
    bucket: Bucket,
    buffers: Arc<Buffers>,
    /// Each stream has one writer, and takes more from here while it has work for them.
    spare_writers: Arc<Semaphore>,
    uploads: Arc<Semaphore>,
}

/// For files. One that has been uploaded is used again, since fresh pages cost a fault each.
struct Buffers {
    file_bytes: usize,
    spare: Mutex<Option<Vec<u8>>>,
}

impl Buffers {
    fn take(&self) -> Vec<u8> {
        let spare = self.spare.lock().ok().and_then(|mut spare| spare.take());
        spare.unwrap_or_else(|| Vec::with_capacity(ALWAYS_MAPPED.max(2 * self.file_bytes)))
    }

    fn give_back(&self, file: Bytes) {
        if let (Ok(buffer), Ok(mut spare)) = (file.try_into_mut(), self.spare.lock()) {
            *spare = Some(buffer.into());
        }
    }
}

/// Fills one file at a time. A file is a single gzip member, since COPY is not known to read more.
struct Writer {
    encoder: Encoder,
    file: Option<GzipFile>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Writer {
    /// Returns the file once it is full.
    fn write(&mut self, block: &Block, buffers: &Buffers) -> Result<Option<Vec<u8>>> {
        let file = self.file.get_or_insert_with(|| GzipFile::new(buffers.take()));
        self.encoder.encode(block, file)?;
        Ok(self.file.take_if(|file| file.size() >= buffers.file_bytes).map(GzipFile::finish))
    }
}

impl Pipeline {
    pub fn new(bucket: &Bucket, file_bytes: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (spare_writers, uploads) =
            (Arc::new(Semaphore::new(cores - 1)), Arc::new(Semaphore::new(2 * cores.max(2))));
        let buffers = Arc::new(Buffers { file_bytes, spare: Mutex::default() });
        Self { bucket: bucket.clone(), buffers, spare_writers, uploads }
    }

    /// Stages every block, in files whose keys start with `stem`.
    pub async fn stage(
        &self,
        blocks: impl Stream<Item = Result<Block>> + Send + 'static,
        format: RowFormat,
        stem: String,
        on_rows: impl Fn(u64) + Send + 'static,
    ) -> Result<Staged> {
        let run = Run {
            pipeline: self.clone(),
            stem,
            staged: Staged::default(),
            writing: JoinSet::new(),
            uploading: JoinSet::new(),
        };
        AbortOnDropHandle::new(tokio::spawn(run.drain(blocks, format, on_rows))).await?
    }
}

struct Run {
    pipeline: Pipeline,
    stem: String,
    staged: Staged,
    writing: JoinSet<Result<(Writer, Option<Vec<u8>>)>>,
    uploading: JoinSet<Result<()>>,
}

impl Run {
    async fn drain(
        mut self,
        blocks: impl Stream<Item = Result<Block>>,
        format: RowFormat,
        on_rows: impl Fn(u64),
    ) -> Result<Staged> {
        let mut blocks = pin!(blocks);
        while let Some(block) = blocks.try_next().await? {
            if block.rows == 0 {
                continue;
            }
            on_rows(block.rows as u64);
            let (mut writer, buffers) = (self.free_writer(&format).await?, self.pipeline.buffers.clone());
            self.writing.spawn_blocking(move || writer.write(&block, &buffers).map(|full| (writer, full)));
        }
        while let Some(written) = self.writing.join_next().await {
            let (mut writer, full) = written??;
            let last = full.or_else(|| writer.file.take().map(GzipFile::finish));
            self.staged.absorb(writer.encoder.into_facts());
            self.upload(last).await?;
        }
        while let Some(uploaded) = self.uploading.join_next().await {
            uploaded??;
        }
        Ok(self.staged)
    }

    async fn free_writer(&mut self, format: &RowFormat) -> Result<Writer> {
        let new = |permit| Writer { encoder: Encoder::new(format.clone()), file: None, _permit: permit };
        let written = match self.writing.try_join_next() {
            Some(written) => Some(written),
            None if self.writing.is_empty() => None,
            None => match self.pipeline.spare_writers.clone().try_acquire_owned() {
                Ok(permit) => return Ok(new(Some(permit))),
                Err(_) => self.writing.join_next().await,
            },
        };
        let Some(written) = written else { return Ok(new(None)) };
        let (writer, full) = written??;
        self.upload(full).await?;
        Ok(writer)
    }

    /// Waits while too many uploads are under way, which in turn holds back the reader.
    async fn upload(&mut self, file: Option<Vec<u8>>) -> Result<()> {
        let Some(body) = file.map(Bytes::from) else { return Ok(()) };
        let permit =
            self.pipeline.uploads.clone().acquire_owned().await.map_err(|error| Error::failed(error.to_string()))?;
        while let Some(uploaded) = self.uploading.try_join_next() {
            uploaded??;
        }
        let key = format!("{}-{}.csv.gz", self.stem, self.staged.files.len());
        self.staged.files.push(StagedFile { key: key.clone(), bytes: body.len() as u64 });
        let Pipeline { bucket, buffers, .. } = self.pipeline.clone();
        self.uploading.spawn(async move {
            let _permit = permit;
            bucket.put(&key, body.clone()).await.map(|()| buffers.give_back(body))
        });
        Ok(())
    }
}

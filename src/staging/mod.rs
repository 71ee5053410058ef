//! S3: gzip CSV files, manifests, and the little that runs share there.

mod batch;
mod bucket;
mod encode;
mod field;
mod folder;
mod gzip;
mod lease;
mod pipeline;
mod text;

pub use self::bucket::{Bucket, download};
pub use self::folder::{Folder, Workspace};
pub use self::lease::Lease;
pub use self::pipeline::{Pipeline, RowFormat};

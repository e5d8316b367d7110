//! What object and bucket names may be, so that none can reach outside its bucket.

use nova_star::ports::{ListPage, Listed, StoreError};

pub(super) const NAME_BYTES_MAX: usize = 900;
const SEGMENT_BYTES_MAX: usize = 210;
const BUCKET_BYTES_MAX: usize = 222;

pub(super) fn is_segment(text: &str) -> bool {
    (1..=SEGMENT_BYTES_MAX).contains(&text.len())
        && !matches!(text, "." | "..")
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

pub(super) fn is_name(text: &str) -> bool {
    text.len() <= NAME_BYTES_MAX && text.split('/').all(is_segment)
}

pub(super) fn check(name: &str) -> Result<(), StoreError> {
    if is_name(name) {
        return Ok(());
    }
    Err(StoreError::Failed(format!("{name:?} is not an object name")))
}

/// Loose enough for every cloud's own rules, and safe as a part of a URL or a path.
pub(super) fn check_bucket(bucket: &str) -> Result<(), String> {
    let well_formed = bucket.len() <= BUCKET_BYTES_MAX
        && bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
        && bucket.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_'));
    if well_formed {
        return Ok(());
    }
    Err(format!(
        "{bucket:?} is not a bucket name: use 1 to {BUCKET_BYTES_MAX} letters, digits, `-`, `.` \
         and `_`, starting with a letter or a digit"
    ))
}

/// Makes a page from up to `limit + 1` objects in order. Its token is its last name.
pub(super) fn page_of(mut objects: Vec<Listed>, limit: usize) -> ListPage {
    let has_more = objects.len() > limit;
    objects.truncate(limit);
    let next = objects.last().filter(|_| has_more).map(|last| last.name.clone());
    ListPage { objects, next }
}

//! W of K.

/// A flight goes to `buckets` buckets and is committed by `needed` of them (rule 4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quorum {
    pub buckets: usize,
    pub needed: usize,
}

impl Quorum {
    pub const STANDARD: Self = Self { buckets: 1, needed: 1 };

    /// The fewest buckets that overlap every set of `needed`: K − W + 1.
    pub fn blocking(self) -> usize {
        self.buckets - self.needed + 1
    }
}

//! Mistakes that the simulator can switch on, to show that its checks catch them.
//!
//! Outside `cfg(madsim)` none can be switched on, and the compiler removes the branches.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    AckOutOfSlotOrder,
    RefusalCountsAsCopy,
    SealSkipsPoison,
    FailedReadEndsWalk,
    ReadSkipsCheck,
}

impl Bug {
    /// Each bug, its name on the command line, and what it does.
    pub const ALL: [(Self, &str, &str); 5] = [
        (Self::AckOutOfSlotOrder, "ack-out-of-order", "acks do not wait for earlier slots"),
        (Self::RefusalCountsAsCopy, "refusal-is-copy", "a refused PUT counts as a stored copy"),
        (Self::SealSkipsPoison, "seal-skips-poison", "the seal ends at an empty slot unpoisoned"),
        (
            Self::FailedReadEndsWalk,
            "failed-read-ends-walk",
            "the seal takes a failed GET as the end",
        ),
        (Self::ReadSkipsCheck, "read-skips-check", "a holder answers reads without evidence"),
    ];

    #[cfg(not(madsim))]
    pub const fn is_planted(self) -> bool {
        false
    }

    #[cfg(madsim)]
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }

    /// Switches the bug on for the simulation that runs on this thread.
    #[cfg(madsim)]
    pub fn plant(self) {
        PLANTED.set(Some(self));
    }
}

#[cfg(madsim)]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

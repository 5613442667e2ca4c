//! What a thread did wrong.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Race,
    /// A read of what nothing wrote.
    Uninit,
    /// An illegal, misaligned or out-of-bounds address, or a trap.
    Fault,
    Undefined,
    Deadlock,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: Kind,
    /// Follows the thread's name, as in "reads 4 bytes at …". The caller knows which thread, and where in the source.
    pub what: String,
}

/// Boxed, so that the common result fits a register.
pub type Verdict = Result<(), Box<Finding>>;

impl Finding {
    #[cold]
    pub fn new(kind: Kind, what: impl Into<String>) -> Box<Self> {
        Box::new(Self { kind, what: what.into() })
    }
}

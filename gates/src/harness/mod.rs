//! What all gates share. A [`Gate`] lists [`Case`]s; an [`Examiner`] runs each as an [`Exam`], which gathers comparisons.

mod cache;
mod case;
pub(crate) mod compare;
mod exam;
mod examiner;
pub(crate) mod failure;
mod saved;
mod ties;
pub mod values;

pub use anyhow::Result;
pub use case::{Case, Gate, Setup};
pub use compare::Expected;
pub use exam::Exam;
pub use examiner::{Examiner, Report};
pub use failure::require;

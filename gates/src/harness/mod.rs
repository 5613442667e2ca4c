//! What all gates share. A [`Gate`] lists [`Case`]s; an [`Examiner`] runs each as a [`Trial`], which gathers comparisons.

mod cache;
mod case;
pub(crate) mod compare;
mod examiner;
pub(crate) mod failure;
mod saved;
mod ties;
mod trial;
pub mod values;

pub use anyhow::Result;
pub use case::{Case, Gate, Setup};
pub use compare::Expected;
pub use examiner::{Examiner, Report};
pub use failure::require;
pub use trial::Trial;

//! What all gates share. A [`Gate`] lists [`Case`]s; a [`Session`] runs each as a [`Trial`], which gathers comparisons.

mod cache;
mod case;
pub(crate) mod compare;
pub(crate) mod failure;
mod saved;
mod session;
mod ties;
mod trial;
pub mod values;

pub use anyhow::Result;
pub use case::{Case, Gate, Setup};
pub use compare::Expected;
pub use failure::require;
pub use session::{Report, Session};
pub use trial::Trial;

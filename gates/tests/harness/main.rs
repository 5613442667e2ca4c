//! The harness itself: a comparison that cannot fail would make every gate worthless.

mod compare;
mod examiner;
mod limits;
mod shapes;

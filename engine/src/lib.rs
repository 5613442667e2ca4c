//! DeepSeek-V4 inference on EXL3 weights, on a GPU or on the cpu device.
//!
//! ```no_run
//! use exl3_engine::{Engine, Request, Settings, Target};
//! use std::ops::ControlFlow;
//!
//! let mut engine = Engine::load("fixtures/tiny", Target::Auto, &Settings::default(), |_, _| {})?;
//! let outputs = engine.generate(&[Request::new(&[0, 34, 357, 15], 16)], |_| ControlFlow::Continue(()))?;
//! println!("{:?}", outputs[0].ids);
//! # Ok::<(), exl3_engine::Error>(())
//! ```
//!
//! What this documentation shows is stable. Hidden items serve the lab and may change in any release.

#[doc(hidden)]
pub mod cache;
#[doc(hidden)]
pub mod context;
#[doc(hidden)]
pub mod draft;
#[doc(hidden)]
pub mod drafter;
mod engine;
mod error;
mod feed;
mod generate;
#[doc(hidden)]
pub mod inventory;
#[doc(hidden)]
pub mod limits;
mod matrix;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod observer;
#[doc(hidden)]
pub mod ops;
mod request;
#[doc(hidden)]
pub mod sampling;
mod scheduler;
mod scratch;
#[doc(hidden)]
pub mod step;
#[doc(hidden)]
pub mod stepper;
mod trunk;

#[doc(inline)]
pub use cache::Sequence;
#[doc(inline)]
pub use draft::Draft;
pub use engine::{Engine, Settings};
pub use error::{Error, Result};
pub use exl3_device::Target;
pub use feed::{Feed, Prediction};
pub use generate::Event;
pub use request::{End, Output, Request, Round, Ticket, Update};
#[doc(inline)]
pub use sampling::{Sampling, Score};

/// The kernels that this build embeds.
#[doc(hidden)]
pub fn kernel_source() -> exl3_device::Source {
    static KERNELS: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/kernels");
    exl3_device::Source::new(
        KERNELS
            .files()
            .map(|file| (file.path().display().to_string(), String::from_utf8_lossy(file.contents()).into())),
    )
}

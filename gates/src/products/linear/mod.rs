//! `exl3-linear` and `dense-linear`.

mod dense;
mod exl3;
mod scenario;

pub use dense::DENSE_LINEAR;
pub use exl3::EXL3_LINEAR;

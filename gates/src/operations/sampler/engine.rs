//! Our engine as the subject of sampling.

use exl3_engine::context::View;
use exl3_engine::ops::sample::{Draw, sample};
use exl3_oracle::Rows;

use crate::harness::values::upload_f32;
use crate::harness::{Exam, Result};

/// Each row's token.
pub fn choose(exam: &Exam, logits: &Rows, draws: &[Draw]) -> Result<Vec<u32>> {
    let (buffer, draws) = (upload_f32(&exam.device, logits)?, exam.device.upload(draws)?);
    Ok(sample(&exam.context(1)?, View::new(buffer.ptr(), logits.width()), logits.count(), draws.ptr())?.read()?)
}

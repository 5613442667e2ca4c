//! Our engine as the subject of the router.

use exl3_engine::context::{Context, View};
use exl3_engine::ops::router::{Router, Routing as Routed};
use exl3_engine::step::Row;
use exl3_oracle::Rows;

use super::problem::{Input, Routing};
use crate::harness::values::{upload_f16, upload_f32};
use crate::harness::{Exam, Result};
use crate::operations::gemm::SPLIT_K;
use crate::operations::sequences::Batch;
use crate::problem::{self, Arithmetic, Problem, id_lists};

pub fn examine(exam: &mut Exam, routing: &Routing) -> Result<()> {
    route(exam, &SPLIT_K.context(exam)?, routing).map(drop)
}

/// Equal scores are equal in any arithmetic, and the engine promises that the lowest ids win.
pub fn examine_ties(exam: &mut Exam, routing: &Routing) -> Result<()> {
    let (_, mut chosen) = route(exam, &SPLIT_K.context(exam)?, routing)?;
    let mut expected = routing.choose(Arithmetic::EXACT).chosen;
    chosen.iter_mut().chain(&mut expected).for_each(|ids| ids.sort_unstable());
    exam.same("ids", &chosen, &expected)
}

/// Far below zero, only the differences between logits count. So the engine can be given logits at which even f64
/// underflows, and be held to the oracle's answer for higher ones.
pub fn examine_lowered(exam: &mut Exam, routing: &Routing) -> Result<()> {
    let lowered = routing.logits(Arithmetic::EXACT).map_rows(|_, row| row.iter_mut().for_each(|logit| *logit -= 1e6));
    route_from(exam, &SPLIT_K.context(exam)?, routing, &Input::Logits(lowered)).map(drop)
}

/// The engine's routing and the experts in it. The case ends here unless they are right.
pub fn route(exam: &mut Exam, context: &Context, routing: &Routing) -> Result<(Routed, Vec<Vec<usize>>)> {
    route_from(exam, context, routing, &routing.input)
}

fn route_from(
    exam: &mut Exam,
    context: &Context,
    routing: &Routing,
    input: &Input,
) -> Result<(Routed, Vec<Vec<usize>>)> {
    let batch = Batch::of_rows(&exam.device, Row::run(0, 5, &routing.tokens).collect())?;
    let router = Router::load(&exam.device, &routing.moe)?;
    let read = |routed: Routed| -> Result<_> {
        let top_k = routing.moe.top_k;
        Ok(([Rows::widen(top_k, &routed.ids.read()?), Rows::widen(top_k, &routed.weights.read()?)], routed))
    };
    let (actual, routed) = match input {
        Input::Logits(logits) => {
            exam.keep("logits", logits);
            let logits = upload_f32(&exam.device, logits)?;
            read(router.choose(context, &batch.step(), logits.ptr())?)?
        }
        Input::Hidden(x) => {
            exam.keep("input", x);
            let input = upload_f16(&exam.device, x)?;
            read(router.forward(context, &batch.step(), View::new(input.ptr(), x.width()))?)?
        }
    };
    exam.judge(routing, &actual, &problem::expect(Arithmetic::ENGINE, |it| routing.answer(it, &actual)))?;
    Ok((routed, id_lists(&actual[0])))
}

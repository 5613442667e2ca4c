//! What `lab check` says.

use exl3_checkpoint::{Dspark, Layout, Storage, Summary};
use exl3_gates::check::CheckPlan;
use exl3_record::{GateResult, Measurement, Status};

use crate::generation::options::IDLE_DRAFTER;

pub fn size(bytes: u64) -> String {
    let bytes = bytes as f64;
    if bytes < 1e9 { format!("{:.1} MB", bytes / 1e6) } else { format!("{:.2} GB", bytes / 1e9) }
}

/// As much as the headers showed.
pub fn describe(summary: &Summary) -> String {
    let Summary { files, file_bytes, tensors, unused_tensors, .. } = summary;
    let mut text = String::new();
    if let Some((config, layout)) = summary.config.as_ref().zip(summary.layout) {
        let layout = match layout {
            Layout::Converter => "the converter's layout".into(),
            Layout::Transformers => "experts under transformers' names".into(),
            Layout::RankSliced { ranks } => format!("rank-sliced with tp {ranks}"),
        };
        let (layers, hidden, experts) = (config.num_hidden_layers, config.hidden_size, config.n_routed_experts);
        text += &format!("DeepSeek-V4, {layout}: layers {layers}, hidden size {hidden}, experts {experts}\n");
        if let Some(Dspark { stages, block_size, target_layer_ids: taps, .. }) = &config.dspark {
            text += &format!("DSpark drafter: stages {stages}, block size {block_size}, target layers {taps:?}\n");
        } else if summary.has_drafter_tensors {
            text += &format!("warning: {IDLE_DRAFTER}\n");
        }
    }
    if *files > 0 {
        let (bytes, plural) = (size(*file_bytes), if *files == 1 { "" } else { "s" });
        text += &format!("{bytes} in {files} file{plural}: {tensors} tensors, of which {unused_tensors} are unused\n");
    }
    for Storage { format, bits, codebook, matrices, bytes } in &summary.storage {
        let format = codebook.map_or(format.clone(), |codebook| format!("{format}, {bits} bits, {codebook}"));
        let noun = if *matrices == 1 { "matrix" } else { "matrices" };
        text += &format!("  {format:22} {matrices:7} {noun:8} {:>10}\n", size(*bytes));
    }
    text
}

/// What is compared, and what is not.
pub fn scope(plan: &CheckPlan, all_experts: bool) -> String {
    let (positions, tokens) = (plan.positions.len(), plan.tokens.len());
    let experts = if all_experts { "every expert" } else { "a sample of experts" };
    let mut text = format!("Engine against oracle at {positions} of {tokens} positions, with {experts}.");
    if !plan.not_crossed.is_empty() {
        text += &format!(" Too few tokens to pass {}: see --tokens.", plan.not_crossed.join(", "));
    }
    text
}

/// A part, with the operation that decides for it.
pub fn line(part: &GateResult) -> String {
    let baseline = &part.baseline;
    let deciding = Measurement::deciding(&baseline.cases).map(|case| match case.ratio {
        Some(ratio) => format!("ratio {ratio:.2} at {}", case.name),
        None => case.name.clone(),
    });
    format!("  {:8}{:11}{}", baseline.status, part.name, deciding.unwrap_or_default()).trim_end().into()
}

pub fn divergence(case: &Measurement) -> String {
    let by_figures = case.ratio.zip(case.worst.as_ref()).map(|(ratio, worst)| {
        let (position, actual, expected) = (worst.index[0], worst.actual, worst.expected);
        format!("{ratio:.1} times its tolerance; at position {position}, {actual:.4e} should be {expected:.4e}")
    });
    let what = if case.status == Status::Red { "diverges" } else { "could not be compared" };
    format!(
        "The first operation that {what} is {}: {}.",
        case.name,
        by_figures.or(case.detail.clone()).unwrap_or_default()
    )
}

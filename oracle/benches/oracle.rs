//! The oracle's cost, which every gate pays twice.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use exl3_checkpoint::random::{Format, Random};
use exl3_checkpoint::{Dtype, Marker};
use exl3_oracle::{Rounding, Rows, linear, model};

fn expert_layer(criterion: &mut Criterion) {
    let mut random = Random::new(0);
    let layer = random.linear("w1", 4096, 2048, Format::Exl3 { bits: 3.0, marker: Some(Marker::Mcg) });
    let mut group = criterion.benchmark_group("linear 4096 to 2048");
    group.sample_size(10);
    for rows in [1, 128] {
        let x = Rows::from_tensor(&random.floats("x", Dtype::F16, &[rows, 4096], 0.0, 1.0));
        for rounding in [Rounding::EXACT, Rounding::FP16] {
            group.bench_function(format!("{rows} rows, {rounding:?}"), |b| {
                b.iter(|| linear::apply(&layer, &x, rounding))
            });
        }
    }
}

fn whole_model(criterion: &mut Criterion) {
    let (weights, cases) = (exl3_fixtures::tiny(), exl3_fixtures::cases());
    let mut group = criterion.benchmark_group("tiny");
    group.sample_size(10);
    for tokens in [&cases[2].prompt_ids, &cases[5].prompt_ids] {
        group.throughput(Throughput::Elements(tokens.len() as u64));
        group.bench_function(format!("{} tokens", tokens.len()), |b| {
            b.iter(|| model::forward(&weights, tokens, tokens.len() - 1, Rounding::EXACT, &mut ()).unwrap());
        });
    }
}

criterion_group!(benches, expert_layer, whole_model);
criterion_main!(benches);

//! Hyper-connections. A row of streams is `X₀‖X₁‖…`. Sums, logits and Sinkhorn's steps are rounded to `precision`.

use exl3_checkpoint::{Config, Mixer};

use crate::norm::{normalise, sigmoid, softmax};
use crate::products::matrix_product;
use crate::rows::{add_scaled, vector};
use crate::{Precision, Rows};

/// How a sublayer reads from the streams and writes to them.
#[derive(Clone, Debug)]
pub struct Split {
    /// How much of each stream it reads.
    pub pre: Rows,
    /// How much of its output each stream gets.
    pub post: Rows,
    /// `C[i][j]` at `i · hc_mult + j`: how much of stream i goes to stream j.
    pub comb: Rows,
    /// `Σ pre_i · X_i`, before the norm.
    pub collapsed: Rows,
}

pub fn split(config: &Config, mixer: &Mixer, streams: &Rows, precision: Precision) -> Split {
    let (n, scale, base) = (config.hc_mult, vector(&mixer.scale), vector(&mixer.base));
    let m = mixes(config, mixer, streams, precision);
    let pre = read_weights(config, mixer, &m);
    let post = Rows::build(m.count(), n, |t, post| {
        for (j, post) in post.iter_mut().enumerate() {
            *post = 2.0 * sigmoid(scale[1] * m.row(t)[n + j] + base[n + j]);
        }
    });
    let comb = Rows::build(m.count(), n * n, |t, c| {
        for (ij, c) in c.iter_mut().enumerate() {
            *c = precision.value(scale[2] * m.row(t)[2 * n + ij] + base[2 * n + ij]);
        }
        sinkhorn(config, c, precision);
    });
    Split { collapsed: collapse(&pre, streams), pre, post, comb }
}

/// `X'_j = post_j · y + Σ_i C_ij · X_i`
pub fn merge(post: &Rows, comb: &Rows, streams: &Rows, y: &Rows, precision: Precision) -> Rows {
    let (n, hidden) = (post.width(), y.width());
    Rows::build(streams.count(), streams.width(), |t, merged| {
        for (j, merged) in merged.chunks_mut(hidden).enumerate() {
            add_scaled(merged, post.row(t)[j], y.row(t));
            for (i, stream) in streams.row(t).chunks(hidden).enumerate() {
                add_scaled(merged, comb.row(t)[i * n + j], stream);
                precision.apply(merged);
            }
        }
    })
}

/// `z`, which the final norm takes.
pub fn collapse_for_head(config: &Config, mixer: &Mixer, streams: &Rows, precision: Precision) -> Rows {
    collapse(&read_weights(config, mixer, &mixes(config, mixer, streams, precision)), streams)
}

/// `m = fn · N(X₀‖X₁‖…)`
pub fn mixes(config: &Config, mixer: &Mixer, streams: &Rows, precision: Precision) -> Rows {
    let normalised = streams.clone().map_rows(|_, row| normalise(row, config.rms_norm_eps));
    matrix_product(&normalised, &Rows::from_tensor(&mixer.function), precision)
}

fn read_weights(config: &Config, mixer: &Mixer, m: &Rows) -> Rows {
    let (scale, base) = (vector(&mixer.scale), vector(&mixer.base));
    Rows::build(m.count(), config.hc_mult, |t, pre| {
        for (i, pre) in pre.iter_mut().enumerate() {
            *pre = sigmoid(scale[0] * m.row(t)[i] + base[i]) + config.hc_eps;
        }
    })
}

fn collapse(pre: &Rows, streams: &Rows) -> Rows {
    let hidden = streams.width() / pre.width();
    Rows::build(streams.count(), hidden, |t, sum| {
        for (stream, &weight) in streams.row(t).chunks(hidden).zip(pre.row(t)) {
            add_scaled(sum, weight, stream);
        }
    })
}

/// Makes a square of logits nearly doubly stochastic. The softmax stands for the first round's rows.
fn sinkhorn(config: &Config, c: &mut [f64], precision: Precision) {
    let (n, eps) = (config.hc_mult, config.hc_eps);
    c.chunks_mut(n).for_each(softmax);
    c.iter_mut().for_each(|c| *c += eps);
    for round in 0..config.hc_sinkhorn_iters {
        if round > 0 {
            for row in c.chunks_mut(n) {
                let sum: f64 = row.iter().sum();
                row.iter_mut().for_each(|c| *c = precision.value(*c / (sum + eps)));
            }
        }
        for j in 0..n {
            let sum: f64 = c[j..].iter().step_by(n).sum();
            c[j..].iter_mut().step_by(n).for_each(|c| *c = precision.value(*c / (sum + eps)));
        }
    }
}

//! Experts: under DeepSeek's names or transformers', whole or cut into ranks.

use super::Loader;
use super::linear::BLOCK;
use crate::{Expert, Mlp, Tensor};

const MAX_RANKS: usize = 16;

/// The names of an expert's gate, down and up projections.
struct Projections([String; 3]);

impl Projections {
    fn deepseeks(expert: &str) -> Self {
        Self(["w1", "w2", "w3"].map(|projection| format!("{expert}.{projection}")))
    }

    fn transformers(expert: &str) -> Self {
        Self(["gate_proj", "down_proj", "up_proj"].map(|projection| format!("{expert}.{projection}")))
    }

    /// Every way to name a routed expert of a block such as `layers.3` or `mtp.0`.
    fn spellings(block: &str, expert: usize) -> [Self; 3] {
        [
            Self::deepseeks(&format!("{block}.ffn.experts.{expert}")),
            Self::transformers(&format!("model.{block}.mlp.experts.{expert}")),
            Self::transformers(&format!("{block}.mlp.experts.{expert}")),
        ]
    }

    fn of_rank(&self, rank: usize) -> Self {
        Self(self.0.each_ref().map(|layer| format!("{layer}.rank{rank}")))
    }
}

impl<'a> Loader<'a> {
    pub(super) fn shared_expert(&mut self, name: &str, hidden: usize, width: usize) -> Option<Mlp> {
        self.mlp(&Projections::deepseeks(name), hidden, width)
    }

    pub(super) fn routed_experts(
        &mut self,
        block: &str,
        count: usize,
        hidden: usize,
        width: usize,
    ) -> Option<Vec<Expert>> {
        // An expert that is missing altogether is reported under the names that its neighbours have.
        let mut stored = (0..count).flat_map(|expert| Projections::spellings(block, expert).into_iter().enumerate());
        let usual = stored.find(|(_, names)| self.stored_layer(names).is_some()).map_or(0, |(spelling, _)| spelling);
        self.each(count, |loader, expert| {
            let spellings = Projections::spellings(block, expert);
            let stored: Vec<_> =
                spellings.iter().filter_map(|names| Some((names, loader.stored_layer(names)?))).collect();
            match stored[..] {
                [] => loader.expert(&spellings[usual], hidden, width),
                [(names, _)] => loader.expert(names, hidden, width),
                [(_, one), (_, other), ..] => {
                    loader.refuse(other, format!("the expert is stored twice: also as {}", one.name()))
                }
            }
        })
    }

    fn expert(&mut self, names: &Projections, hidden: usize, width: usize) -> Option<Expert> {
        let Some(count) = self.ranks(names, width) else {
            return Some(Expert { ranks: vec![self.mlp(names, hidden, width)?] });
        };
        if let Some(stray) = self.part(&names.of_rank(count).0[0], "trellis") {
            return self.refuse(stray, format!("is a rank too many: {count} already fill `moe_intermediate_size`"));
        }
        let ranks = self.each(count, |loader, rank| loader.mlp(&names.of_rank(rank), hidden, width / count))?;
        Some(Expert { ranks })
    }

    /// Into how many ranks an expert is cut. The slices' own width says, so a missing rank cannot go unnoticed.
    fn ranks(&self, names: &Projections, width: usize) -> Option<usize> {
        if self.has_linear(&names.0[0]) {
            return None;
        }
        // The intermediate width is the output of gate and up, and the input of down.
        let slices = (0..MAX_RANKS).flat_map(|rank| names.of_rank(rank).0.into_iter().zip([1, 0, 1]));
        let mut stored_widths = slices.filter_map(|(name, trellis_axis)| match self.part(&name, "trellis") {
            Some(trellis) => Some(trellis.shape().get(trellis_axis)?.saturating_mul(16)),
            None => self.part(&name, "weight")?.shape().get(1 - trellis_axis).copied(),
        });
        stored_widths.find_map(|stored| {
            let mut counts = (1..=MAX_RANKS).filter(|&ranks| width.is_multiple_of(ranks));
            counts.find(|ranks| [width / ranks, (width / ranks).next_multiple_of(BLOCK)].contains(&stored))
        })
    }

    fn mlp(&mut self, Projections([gate, down, up]): &Projections, hidden: usize, width: usize) -> Option<Mlp> {
        let w1 = self.linear(gate, hidden, width);
        let w2 = self.linear(down, width, hidden);
        let w3 = self.linear(up, hidden, width);
        Some(Mlp { w1: w1?, w2: w2?, w3: w3? })
    }

    /// Some matrix of the expert, or of its first rank.
    fn stored_layer(&self, names: &Projections) -> Option<&'a Tensor> {
        let matrix = |layer: &String| self.part(layer, "trellis").or_else(|| self.part(layer, "weight"));
        names.0.iter().find_map(matrix).or_else(|| names.of_rank(0).0.iter().find_map(matrix))
    }
}

//! An expert block's weights on the device, as the units of `moe.cuh`.

use exl3_checkpoint::{Expert, Linear, Mlp, Moe};
use exl3_device::{Buffer, Device};
use rayon::prelude::*;

use crate::matrix::{Axis, Descriptor, Format, Matrices, Stored};
use crate::{Error, Result, limits};

/// Gate, up and down.
type Projections<'a> = [Stored<'a>; 3];

pub struct Units {
    _matrices: Matrices,
    /// Three for each unit.
    pub descriptors: Buffer<Descriptor>,
    /// The fused arm adds no bias. `None` where no unit has one.
    pub has_bias: Option<Buffer<u32>>,
    pub count: usize,
    /// Units for each expert: one, unless rank slices could not be joined.
    pub ranks: usize,
    pub has_shared: bool,
    pub hidden: usize,
    /// Of the intermediate, in the narrowest unit and in the widest.
    pub fewest_panels: usize,
    pub most_panels: usize,
    pub formats: String,
    pub bytes: Vec<usize>,
}

fn whole(mlp: &Mlp) -> Projections<'_> {
    [&mlp.w1, &mlp.w3, &mlp.w2].map(Stored::whole)
}

fn joined(expert: &Expert) -> Option<Projections<'_>> {
    let join = |pick: fn(&Mlp) -> &Linear, along| Stored::join(expert.ranks.iter().map(pick).collect(), along);
    Some([join(|mlp| &mlp.w1, Axis::Outputs)?, join(|mlp| &mlp.w3, Axis::Outputs)?, join(|mlp| &mlp.w2, Axis::Inputs)?])
}

impl Units {
    pub fn load(device: &Device, moe: &Moe) -> Result<Self> {
        let slices = moe.experts[0].ranks.len();
        let (mut units, ranks): (Vec<Projections>, _) = match moe.experts.par_iter().map(joined).collect() {
            Some(units) => (units, 1),
            None if moe.experts.iter().all(|expert| expert.ranks.len() == slices) => {
                (moe.experts.iter().flat_map(|expert| &expert.ranks).map(whole).collect(), slices)
            }
            None => return Err(Error::Unsupported(format!("{}: experts differ in their ranks", moe.gate.name))),
        };
        if let Some(cause) = limits::UNITS.exceeded_by(units.len()) {
            return Err(Error::Unsupported(format!(
                "{}: each rank that cannot be joined is a unit; {cause}",
                moe.gate.name
            )));
        }
        units.extend(moe.shared.as_ref().map(whole));

        let (matrices, descriptors) = Matrices::upload(device, units.as_flattened())?;
        let has_bias: Vec<u32> =
            units.iter().map(|unit| unit.iter().any(|stored| stored.first().bias.is_some()).into()).collect();
        let panels = || units.iter().map(|[gate, ..]| gate.panels());
        Ok(Self {
            _matrices: matrices,
            descriptors: device.upload_constant(&descriptors)?,
            has_bias: has_bias.contains(&1).then(|| device.upload_constant(&has_bias)).transpose()?,
            count: units.len(),
            ranks,
            has_shared: moe.shared.is_some(),
            hidden: units[0][0].width(Axis::Inputs),
            fewest_panels: panels().min().unwrap_or(0),
            most_panels: panels().max().unwrap_or(0),
            formats: Format::type_list(units.as_flattened().iter().map(Stored::format)),
            bytes: units.iter().map(|unit| 4 * unit.iter().map(Stored::words).sum::<usize>()).collect(),
        })
    }
}

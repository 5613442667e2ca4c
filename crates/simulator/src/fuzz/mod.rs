//! The readers of fat binaries and PTX, for a fuzzer. The binary samples are `sample.ptx`, through ptxas and fatbinary.

use crate::machine::Device;
use crate::memory::HOST_VISIBLE_BYTES;
use crate::module::Module;
use crate::{Simulation, fatbin};
use std::os::fd::AsRawFd;

pub const PTX_SAMPLE: &str = include_str!("sample.ptx");
pub const IMAGE_SAMPLES: [&[u8]; 3] =
    [include_bytes!("sample.cubin"), include_bytes!("sample-lz4.fatbin"), include_bytes!("sample-zstd.fatbin")];

/// Whether the text loads, and all its kernels translate.
pub fn translates(text: &str) -> bool {
    let pinned = tempfile::tempfile()
        .and_then(|file| file.set_len(HOST_VISIBLE_BYTES).map(|()| file))
        .expect("a temporary file");
    let simulation = Simulation { checks: false, ..Simulation::default() };
    let mut device = Device::new(simulation, 1 << 40, pinned.as_raw_fd()).expect("addresses for device memory");
    Module::load(0, vec![text.into()], &mut device).is_ok_and(|module| {
        let mut kernels = module.files[0].functions.iter().filter(|function| function.is_kernel);
        kernels.all(|kernel| module.translate(&kernel.name, &mut device).is_ok())
    })
}

/// The PTX in a fat binary or a cubin.
pub fn ptx_of(image: &[u8]) -> Option<String> {
    fatbin::length(|bytes| image.iter().copied().take(bytes).collect()).ok()?;
    fatbin::ptx(image, 80).ok()?
}

#[cfg(test)]
mod tests {
    use super::*;
    use exl3_checker::mix;

    #[test]
    fn every_sample_gives_ptx_that_translates_with_its_lines() {
        for image in IMAGE_SAMPLES {
            let ptx = ptx_of(image).unwrap();
            assert!(ptx.contains(".loc 1 9") && ptx.contains("source/k.cu") && translates(&ptx), "{ptx}");
        }
    }

    #[test]
    fn damaged_samples_are_read_or_refused() {
        let mut refused = [0; 2];
        for seed in 0..8000 {
            let which = seed as usize % 4;
            let mut bytes = IMAGE_SAMPLES.get(which).unwrap_or(&PTX_SAMPLE.as_bytes()).to_vec();
            let [to, from] = [seed, !seed].map(|seed| mix(seed) as usize % bytes.len());
            let piece = Vec::from_iter(bytes[from..].iter().copied().take(1 + seed as usize / 4 % 9));
            bytes.splice(to..(to + piece.len()).min(bytes.len()), piece);
            let accepted =
                if which == 3 { translates(&String::from_utf8_lossy(&bytes)) } else { ptx_of(&bytes).is_some() };
            refused[which / 3] += usize::from(!accepted);
        }
        assert!(refused.iter().all(|&count| count > 100), "{refused:?}");
    }
}

//! Where a case's inputs come from.

use exl3_checkpoint::random::Format;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

pub fn case_seed(gate: &str, case: &str, run_seed: u64) -> u64 {
    bytemuck::pod_read_unaligned(&blake3::hash(format!("{gate}/{case}/{run_seed}").as_bytes()).as_bytes()[..8])
}

pub struct Generator {
    pub seed: u64,
    pub rng: ChaCha8Rng,
    /// The EXL3 formats that the subject can read.
    supported: Vec<Format>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self::for_formats(seed, Format::every_exl3())
    }

    pub fn for_formats(seed: u64, supported: Vec<Format>) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        // An exam's own generator has the same seed.
        rng.set_stream(1);
        Self { seed, rng, supported }
    }

    /// `wanted`, or else a supported format that has its rate, its codebook or neither. The seed picks among equals.
    pub fn format(&self, wanted: Format) -> Format {
        let Format::Exl3 { bits, marker } = wanted else { return wanted };
        let likeness = |format: &Format| match *format {
            Format::Exl3 { bits: its_bits, marker: its_marker } => (its_bits == bits, its_marker == marker),
            _ => (false, false),
        };
        let best = self.supported.iter().map(likeness).max();
        let nearest: Vec<_> = self.supported.iter().filter(|format| Some(likeness(format)) == best).collect();
        *nearest[self.seed as usize % nearest.len()]
    }
}

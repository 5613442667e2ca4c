//! Every kernel, for compiling without running.

use exl3_checkpoint::Dtype;
use exl3_device::Kernel;
use half::f16;

use crate::draft;
use crate::matrix::{Codebook, Format};
use crate::ops::experts::args::{Arm, dispatch_kernel};
use crate::ops::tile::Tile;
use crate::ops::{attend, compressor, embed, expand, hyper, indexer, linear, normalize, remember, router, sample};

/// An instantiation, with what its largest launch asks of a block.
pub struct Entry {
    pub kernel: Kernel,
    pub threads: usize,
    pub dynamic_shared_bytes: usize,
}

/// Every `__global__` function in every tile shape, and the decoder of every format.
pub fn every_kernel() -> Vec<Entry> {
    let entry = |kernel, threads, dynamic_shared_bytes| Entry { kernel, threads, dynamic_shared_bytes };
    let gemm = |kernel, tile: Tile| {
        let shape = tile.shape(1, 1, 1, 32);
        entry(kernel, shape.threads, shape.shared)
    };
    let mut entries = vec![
        entry(linear::transform_kernel(), 256, 0),
        entry(router::kernel(), 256, 4 << 10),
        entry(dispatch_kernel("moe_plan"), 1024, 33 << 10),
        entry(dispatch_kernel("moe_gather"), 256, 0),
        entry(dispatch_kernel("moe_combine"), 256, 0),
        entry(Arm::Fused.activate_kernel(), 256, 0),
        entry(Arm::PerExpert.activate_kernel(), 256, 0),
        entry(normalize::kernel::<f16>(), 256, 0),
        entry(normalize::kernel::<f32>(), 256, 0),
        entry(compressor::kernel(), 128, 0),
        entry(remember::kernel(), 256, 0),
        entry(indexer::top_k_kernel(), 1024, 32 << 10),
        entry(attend::merge_kernel(), 128, 0),
        entry(hyper::kernel("hyper_project"), 32, 0),
        entry(hyper::kernel("hyper_collapse"), 1024, 64 << 10),
        entry(sample::kernel(), 1024, 0),
    ];
    entries.extend(["draft_tap", "draft_link", "draft_add"].map(|it| entry(draft::kernel(it), draft::THREADS, 0)));
    let blocks = [attend::Block::Narrow, attend::Block::Wide];
    entries.extend(blocks.map(|block| entry(block.kernel(), attend::THREADS, block.shared_bytes())));
    for block in [indexer::Block::Lone, indexer::Block::Group] {
        let scan = |heads| entry(block.kernel(heads), indexer::SCORE_THREADS, indexer::SCORE_SHARED_BYTES);
        entries.extend([16, 64].map(scan));
    }
    entries.extend(Dtype::FLOATS.map(|dtype| entry(embed::kernel(dtype), 256, 0)));

    let resident = Tile::Resident(Tile::RESIDENT_ROWS);
    let each_alone = Format::every().into_iter().map(|format| Format::type_list([format]));
    entries.extend(each_alone.map(|format| gemm(linear::gemm_kernel(resident, &format), resident)));
    let trellis = |length| Format::Trellis { length, codebook: Codebook::Mcg };
    let (layers, experts) =
        (Format::type_list([trellis(80), Format::Half]), Format::type_list([trellis(48), Format::Fp8]));
    for tile in Tile::STREAMED_ROWS.map(Tile::Streamed).into_iter().chain([resident]) {
        entries.push(gemm(linear::gemm_kernel(tile, &layers), tile));
        entries.push(gemm(Arm::Fused.gemm_kernel(tile, &experts), tile));
    }
    entries.push(gemm(Arm::PerExpert.gemm_kernel(Tile::LARGEST, &experts), Tile::LARGEST));
    let mixed = Format::type_list([trellis(48), trellis(80), Format::Half]);
    entries.push(entry(expand::kernel(&mixed), expand::THREADS, 0));
    entries
}

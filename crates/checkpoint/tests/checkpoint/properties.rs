use exl3_checkpoint::random::{Format, Formats, Random};
use exl3_checkpoint::{Checkpoint, Config, Dtype, Tensor, Weights, to_safetensors};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::contents;

fn format() -> impl Strategy<Value = Format> {
    prop_oneof![select(Format::every_exl3()), select(Dtype::FLOATS.to_vec()).prop_map(Format::Dense), Just(Format::Fp8)]
}

prop_compose! {
    fn model()(
        seed: u64,
        ratios in prop::collection::vec(select(vec![0, 4, 128]), 1..4),
        (vocab_size, hidden_size, o_groups) in (2..300_usize, 1..140_usize, 1..3_usize),
        (n_routed_experts, n_shared_experts, num_hash_layers) in (2..4_usize, 0..3_usize, 0..3_usize),
        [experts, other, compressors, head, router] in prop::array::uniform5(format()),
        ranks in select(vec![None, Some(1), Some(2)]),
    ) -> Weights {
        let config = Config {
            vocab_size, hidden_size, o_groups, n_routed_experts, n_shared_experts, num_hash_layers,
            num_attention_heads: 2, head_dim: 8, qk_rope_head_dim: 4, q_lora_rank: 5, o_lora_rank: 3,
            index_n_heads: 2, index_head_dim: 4, moe_intermediate_size: 256,
            ..Config::tiny()
        };
        let formats = Formats { experts, other, compressors, head, router, ranks };
        Random::new(seed).weights(&config.with_layers(&ratios), &formats)
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_written_model_reads_back_the_same(weights in model()) {
        let folder = tempfile::tempdir().unwrap();
        weights.write(&folder).unwrap();
        let read = Checkpoint::open(&folder).unwrap().weights().unwrap();
        prop_assert_eq!(&read.config, &weights.config);
        prop_assert!(contents(read.tensors()) == contents(weights.tensors()));
    }

    #[test]
    fn a_missing_tensor_is_named(weights in model(), which: Index) {
        let mut tensors = weights.tensors();
        // A layer without its marker is a valid `3inst` layer.
        tensors.sort_by_key(|tensor| tensor.dtype() == Dtype::I32);
        let lost = tensors.remove(which.index(tensors.partition_point(|tensor| tensor.dtype() != Dtype::I32)));
        let message = Weights::from_tensors(&weights.config, tensors).unwrap_err().to_string();
        prop_assert!(message.contains(lost.name()), "{:?}: {}", lost, message);
    }

    #[test]
    fn a_tensor_of_the_wrong_shape_or_type_is_named(weights in model(), which: Index, reshape: bool) {
        let mut tensors = weights.tensors();
        let right = tensors.swap_remove(which.index(tensors.len()));
        let (dtype, shape) = match reshape {
            true => (right.dtype(), [&[1, 1], right.shape()].concat()),
            false => (if right.dtype() == Dtype::I64 { Dtype::I32 } else { Dtype::I64 }, right.shape().into()),
        };
        let bytes = vec![0; dtype.bytes_for(shape.iter().product()).unwrap()];
        tensors.push(Tensor::new(right.name(), dtype, shape, bytes));
        let problems = Weights::from_tensors(&weights.config, tensors).unwrap_err().problems;
        let named: Vec<_> = problems.iter().map(|problem| problem.tensor.as_deref()).collect();
        prop_assert_eq!(named, [Some(right.name())]);
    }

    #[test]
    fn a_file_cut_anywhere_is_called_truncated(format in format(), cut: Index) {
        let mut file = to_safetensors(&Random::new(0).linear("layer", 9, 7, format).tensors()).unwrap();
        file.truncate(cut.index(file.len()));
        prop_assert!(Checkpoint::from_bytes("file", file).err().unwrap().to_string().contains("truncated"));
    }
}

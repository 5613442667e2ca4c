use exl3_checkpoint::random::{Format, Formats, Random};
use exl3_checkpoint::{Checkpoint, Config, Layout, Marker, Matrix, Problem, Summary, to_safetensors};
use exl3_fixtures::{self as fixtures, Draft};
use tempfile::tempdir;

use crate::contents;

#[test]
fn the_tiny_preset_is_the_fixtures_config() {
    assert_eq!(fixtures::tiny().config, Config::tiny());
}

#[test]
fn the_summary_gives_layout_rates_codebooks_and_sizes() {
    let tiny = Summary::read(fixtures::path("tiny"));
    assert_eq!((tiny.layout, tiny.files, tiny.unused_tensors), (Some(Layout::Converter), 1, 0));
    assert_eq!((tiny.file_bytes, tiny.weight_bytes, tiny.embedding_bytes), (12_252_167, 12_189_800, 2 * 768 * 256));
    let experts = tiny.storage.iter().find(|storage| storage.bits == 3.0).unwrap();
    assert_eq!((experts.codebook, experts.matrices, experts.bytes), (Some("mcg"), 96, 96 * 256 * 512 * 3 / 8));

    let sliced = Summary::read(Draft::tiny_sliced(4).write(tempdir().unwrap().path()));
    assert_eq!(
        (sliced.layout, sliced.files, sliced.weight_bytes),
        (Some(Layout::RankSliced { ranks: 4 }), 17, 17_321_948)
    );
    let formats: Vec<_> = sliced.storage.iter().map(|storage| (storage.format.as_str(), storage.bits)).collect();
    assert_eq!(formats, [("F8_E4M3", 8.0), ("EXL3", 3.0), ("BF16", 16.0)]);
}

#[test]
fn layers_of_another_architecture_can_be_read() {
    let mut draft = Draft::tiny();
    draft.config = serde_json::json!({"architectures": ["LlamaForCausalLM"]});
    let folder = tempdir().unwrap();
    let checkpoint = Checkpoint::open(draft.write(folder.path())).unwrap();
    let head = checkpoint.linear("head").unwrap();
    assert_eq!((head.inputs, head.outputs), (256, 768));
    assert!(checkpoint.linear("tail").unwrap_err().to_string().contains("tail.trellis"));
}

#[test]
fn an_expert_block_can_be_read_from_bytes_that_hold_nothing_else() {
    let tiny = fixtures::tiny();
    let bytes: &'static [u8] = to_safetensors(&tiny.layers[1].ffn.tensors()).unwrap().leak();
    let block = Checkpoint::from_bytes("embedded", bytes).unwrap().moe(&Config::tiny(), 1).unwrap();
    assert!(contents(block.tensors()) == contents(tiny.layers[1].ffn.tensors()));
}

#[test]
fn a_released_tensor_reads_as_before() {
    let embed = fixtures::tiny().embed;
    let before = embed.to_f32();
    embed.rows(3..700).release();
    embed.rows(768..768).release();
    assert!(embed.to_f32() == before && embed.rows(5..7).to_f32() == before[5 * 256..7 * 256]);
}

#[test]
fn one_name_twice_in_one_file_is_refused() {
    let entry = |at: usize| format!(r#""a":{{"dtype":"U8","shape":[1],"data_offsets":[{at},{}]}}"#, at + 1);
    let header = format!("{{{},{}}}", entry(0), entry(1));
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[1, 2]].concat();
    assert!(Checkpoint::from_bytes("file", file).err().unwrap().to_string().contains("tensor a: is stored twice"));
}

#[test]
fn a_files_text_cannot_flood_or_steer_the_terminal() {
    let message = Problem::in_tensor("file", "\u{1b}[2Jname", "x".repeat(100_000)).to_string();
    assert!(!message.contains('\u{1b}') && message.len() < 500, "{message}");
}

#[test]
fn random_weights_follow_their_seed() {
    let config = Config::tiny().with_layers(&[4]);
    let weights = |seed| contents(Random::new(seed).weights(&config, &Formats::rank_sliced(3.0, 2)).tensors());
    assert!(weights(1) == weights(1) && weights(1) != weights(2));
}

#[test]
fn large_random_layers_share_memory_but_not_contents() {
    let mut random = Random::new(0);
    let [first, second] = [(); 2].map(|()| {
        let layer = random.linear("w1", 4096, 2048, Format::Exl3 { bits: 3.0, marker: Some(Marker::Mcg) });
        let Matrix::Exl3(exl3) = layer.matrix else { panic!("the layer is EXL3") };
        exl3.trellis
    });
    assert!(
        first.bytes().as_ptr_range().contains(&second.bytes().as_ptr())
            || second.bytes().as_ptr_range().contains(&first.bytes().as_ptr())
    );
    assert_ne!(first.bytes()[..64], second.bytes()[..64]);
}

#[test]
fn random_ranks_share_their_unsliced_scales_unless_told_to_differ() {
    let equal_tensors = |mut random: Random| -> Vec<String> {
        let ranks = random.moe(&Config::tiny(), 0, &Formats::rank_sliced(3.0, 4)).experts.remove(0).ranks;
        let [first, last] =
            [&ranks[0], &ranks[3]].map(|mlp| [&mlp.w1, &mlp.w2, &mlp.w3].map(|it| it.tensors()).concat());
        let equal = first.iter().zip(&last).filter(|(a, b)| a.bytes() == b.bytes() && !a.name().ends_with("mcg"));
        equal.map(|(_, tensor)| tensor.name().replace("layers.0.ffn.experts.0.", "")).collect()
    };
    assert_eq!(equal_tensors(Random::new(0)), ["w1.rank3.suh", "w2.rank3.svh", "w3.rank3.suh"]);
    assert_eq!(equal_tensors(Random::new(0).with_differing_ranks()), [""; 0]);
}

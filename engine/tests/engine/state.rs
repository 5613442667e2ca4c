use exl3_checkpoint::Config;
use exl3_checkpoint::random::{Formats, Random};
use exl3_device::{Device, Options, Target};
use exl3_engine::cache::{Capacity, LayerCache, PAGE_TOKENS};

#[test]
fn v4_flash_keeps_under_7500_bytes_a_token_and_the_estimate_is_exact() {
    const TOKENS: usize = 393_216;
    // These do not size the state, and at full width would only make the weights slow to draw.
    let config = Config {
        hidden_size: 128,
        q_lora_rank: 128,
        num_attention_heads: 1,
        o_groups: 1,
        o_lora_rank: 128,
        ..Config::v4_flash()
    };
    let capacity = Capacity { pages: TOKENS / PAGE_TOKENS, sequences: 1 };
    let device = Device::open(Target::Cpu, exl3_engine::kernel_source(), Options::default()).unwrap();
    let (mut random, formats, mut total) = (Random::new(0), Formats::converter(3.0, 5.0, 6.0, None), 0);
    for layer in 0..config.num_hidden_layers {
        let attention = random.attention(&config, layer, &formats);
        let _cache = LayerCache::new(&device, &attention, config.sliding_window, capacity).unwrap();
        let allocated = device.memory().unwrap().allocated;
        assert_eq!(allocated, LayerCache::bytes(&attention, config.sliding_window, capacity));
        total += allocated;
    }
    assert_eq!(total, 6880 * TOKENS + 20_570_112);
    assert!(total <= 7500 * TOKENS);
}

// The fused arm of the expert block, for units with at most 128 rows, and for all of a pass of up to 64 tokens.
//
// Its GEMMs store raw products. What follows each is folded into one pass: the split-K sum, the output
// transform and scales, the activation, and the next projection's input transform. `moe_combine` completes the
// down projection in the same way.
#include "moe.cuh"

// A third block of 64 rows on each multiprocessor makes a prefill's experts 6% faster.
template <class Input, class... Formats>
__global__ void __launch_bounds__(32 * GEMM_WARPS, Input::TILE <= 16 ? 4 : Input::TILE <= 64 ? 3 : 2)
    moe_fused_gemm(const ExpertGemmArgs args) {
    run_job<Input, false, Formats...>(args);
}

// Grid: (slots, panels / warps). One warp serves one panel of one slot.
__global__ void moe_fused_activate(const ActivateArgs args) {
    const Slot slot = args.plan.slot(blockIdx.x);
    const Unit unit = args.units[slot.unit];
    u32 panel = blockIdx.y * warp_count() + warp_id();
    if (unit.down.is_exl3) prefetch_l2(unit.down.suh + lane_column(panel));
    await_inputs();
    if (slot.arm != FUSED_ARM || panel >= unit.gate.panels) return;

    u32 width = args.panels * GROUP, column = lane_column(panel);
    const float* products = row_at(args.products, blockIdx.x, 2 * width) + column;
    float4 raw[2];
    sum_splits<4>(raw, {products, products + width}, args.splits, args.split_stride);
    float4 gate = transform_output(raw[0], unit.gate, column);
    float4 up = transform_output(raw[1], unit.up, column);
    float4 intermediate = transform_input(activate(gate, up, args.limit, column, unit.gate.outputs), unit.down, column);
    store_for_streaming(row_at(args.intermediate, blockIdx.x, width), column, intermediate);
}

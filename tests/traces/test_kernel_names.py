"""Communication by libraries other than NCCL."""

import pytest

from bpfkit.report.run.verdict import verdict
from bpfkit.traces.analysis import measure
from tests.traces.synthetic import document, gpu_events, span, write, write_job

CUSTOM_ALL_REDUCE = "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 2>(vllm::RankData*)"
TWO_SHOT = "void (anonymous namespace)::two_shot_all_reduce_kernel_inplace<c10::BFloat16, 16, 2>(int)"


def step_ms_with(folder, kernel):
    mean = measure(write_job(folder, gpu_events(comm_name=kernel))).mean
    return mean.compute_ms, mean.exposed_comm_ms


@pytest.mark.parametrize(
    "kernel",
    [
        CUSTOM_ALL_REDUCE,
        "void sglang::cross_device_reduce_2stage<__half, 8>(sglang::RankData*)",
        "void quickreduce::allreduce_prototype_twoshot<quickreduce::CodecQ4, __half>(int)",
        "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>(int)",
        "void sglang::allreduce_LL_1node<__half>(mscclpp::MemoryChannelDeviceHandle*)",
        "void (anonymous namespace)::all_reduce_one_shot_push_kernel<__half, 8u, true>(int)",
        "void sglang::all_reduce_kernel<sglang::AllReducePushImpl<__nv_bfloat16>>(int)",
        "void deep_ep::elastic::hybrid_dispatch_impl<1, 2>(void*)",
        "void hybrid_ep::combine_kernel<unsigned short>(int)",
        "void nvshmemi_reduce_kernel<int, (rdxn_ops_t)3>(int, int, int)",
        "c10d::nvshmem_extension::exchangeSplitAndOffset(long*, int, int)",
        "mscclKernel_Sum_half_Simple_false(ncclDevComm*, mscclAlgo*, mscclWork*)",
        "void deep_ep::intranode::notify_dispatch<8>(int const*)",
        "void deep_ep::internode_ll::combine<false, 7168>(void*)",
        "void dpsk::ep::internode::dispatch_ll<true, 3, 10, 7168>(void*)",
        "nvshmemi_proxy_rma_entrypoint_blocking(void*, void*)",
        "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)",
        TWO_SHOT,
        "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)",
        "c10d::symmetric_memory::wait_signal_kernel(unsigned int**, int)",
    ],
)
def test_a_known_kernel_is_communication(tmp_path, kernel):
    assert step_ms_with(tmp_path, kernel) == (5, 2)


@pytest.mark.parametrize(
    "kernel",
    [
        "void at::native::reduce_kernel<512, 1>(int)",
        "void at::native::vectorized_gather_kernel<16, long>(char*)",
        "void cutlass::device_kernel<cutlass::gemm::collective::CollectiveMma<int>>(int)",
        "void flash::flash_fwd_splitkv_combine_kernel<int>(int)",
        "void vllm::moe::moe_sum_kernel<float, 2>(float*)",
        "void deep_ep::internode::get_dispatch_layout<256, 32, 8>(long const*)",
        "void deep_ep::elastic::combine_reduce_epilogue_impl<1>(void*)",
        "void scale<deep_ep::intranode::dispatch_t>(lib::mscclpp::Packet*)",
        "triton_poi_fused_all_reduce_add_0",
    ],
)
def test_a_kernel_that_only_sounds_like_one_is_compute(tmp_path, kernel):
    assert step_ms_with(tmp_path, kernel) == (7, 0)


@pytest.mark.parametrize("kernel", [CUSTOM_ALL_REDUCE, TWO_SHOT])
def test_the_operation_is_read_from_the_name(tmp_path, kernel):
    events = [span("kernel", "gemm", 1000, 2000, 0, 7), span("kernel", kernel, 3000, 8000, 0, 7)]
    analysis = measure(write_job(tmp_path, [events, events]))
    assert [row.op for row in analysis.collectives] == ["all_reduce"]
    assert "20% compute, 80% exposed communication" in verdict(analysis)[0]


@pytest.mark.parametrize(
    ("kernel", "world_size", "advised"), [("swap", 2, True), ("swap", 1, False), (TWO_SHOT, 2, False)]
)
def test_several_ranks_without_communication_are_pointed_to_the_option(tmp_path, kernel, world_size, advised):
    file = write(tmp_path / "t.json", document(gpu_events(comm_name=kernel)[0], world_size=world_size))
    assert any("--comm" in sentence for sentence in verdict(measure(file))) == advised

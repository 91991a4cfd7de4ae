// gemm's own `epilogue` hook.
KILN_DEVICE auto epilogue(const Call& call, const auto& sums) { return usual_epilogue(call, sums); }

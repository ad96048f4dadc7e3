# A kernel is of the first class whose expression is found in its name, whatever the case. What
# matches none is `other`. A name does not say which layer called a GEMM, and the general attention
# kernels, such as Triton's, also serve MLA.
communication: 'nccl|rccl|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|cross_device_reduce|multimem|nvlink_pu|spin_add3|c10d::|gloo'
experts: 'moe|bmm_.*mxe2m1|grouped_topk|topk_softmax|expert|route_(radix|quant)|fused_front_epilogue'
KDA: 'kda|causal_conv1d|delta_rule|fused_recurrent|chunk_gla|recompute_w_u|chunk_local_cumsum'
MLA: '(^|[^a-z])mla|flashmla|latentattention'
residuals: 'attn_res|^_(agg|score|combine)_kernel'
attention: 'attention|attn|flash_fwd|fmha|kv_?cache|kv_indices|rotary|rope|^_fwd_(grouped_)?kernel|^_verify_(prefix|combine)'
GEMM: 'nvjet|cijk_|gemm|gemv|cutlass|cublas|splitk|matmul|aten::(linear|addmm|bmm|mm)$'
elementwise: 'norm|act_and_mul|silu|situ|gelu|elementwise|aten::(add|mul|div|pow|rsqrt|mean|neg|to|copy_|cat)_?$'

# The makers' peak figures for one GPU, rounded up: memory bandwidth in TB/s, dense TFLOPS in BF16
# and in its fastest smaller format, and the boost clock. Blackwell's are those of its Grace systems,
# which lie above HGX's.
MI355X: {tb_s: 8, bf16_tflops: 2520, fastest_tflops: 10100, clock_mhz: 2400}
MI350X: {tb_s: 8, bf16_tflops: 2310, fastest_tflops: 9230, clock_mhz: 2200}
MI325X: {tb_s: 6, bf16_tflops: 1310, fastest_tflops: 2620, clock_mhz: 2100}
MI300X: {tb_s: 5.3, bf16_tflops: 1310, fastest_tflops: 2620, clock_mhz: 2100}
B300: {tb_s: 8, bf16_tflops: 2500, fastest_tflops: 15000}
B200: {tb_s: 8, bf16_tflops: 2500, fastest_tflops: 10000}
H200: {tb_s: 4.8, bf16_tflops: 990, fastest_tflops: 1980, clock_mhz: 1980}
H100: {tb_s: 3.35, bf16_tflops: 990, fastest_tflops: 1980, clock_mhz: 1980}

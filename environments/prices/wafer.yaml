# The rental prices that Wafer's post works with.
currency: USD
date: 2026-07-31
source: https://wafer.ai/blog/kimi-k3-mi355x
per_gpu_hour: {MI355X: 2.50, B300: 6.00, B200: 4.25}

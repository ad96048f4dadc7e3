# It needs no GPU and no work pool. With an exchange, its entries go to the pool "cpu".
cron: "0 2 * * *"
timezone: UTC

entries:
  sglang-0.5.23:
    recipe: cpu-smoke
    environment: cpu-sglang-0.5.23
    time_limit: 1h
  sglang-1.0.1:
    recipe: cpu-smoke
    environment: cpu-sglang-1.0.1
    time_limit: 1h
  sglang-latest:
    recipe: cpu-smoke
    environment: cpu-sglang-1.0.1
    track: latest
    time_limit: 1h

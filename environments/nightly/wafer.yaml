# Wafer's three systems, each in its own work pool, so it needs --exchange.
# An entry holds its nodes for hours: `k3repro plan RECIPE` gives the time and the cost.
cron: "0 20 * * *"
timezone: UTC

entries:
  mi355x-pinned: &mi355x
    recipe: wafer-mi355x
    pool: mi355x
    overrides: [budget=5h]
    time_limit: 6h
  mi355x-latest: {<<: *mi355x, environment: rocm-current, track: latest}
  b300-pinned: &b300
    recipe: wafer-b300
    pool: b300
    overrides: [budget=5h]
    time_limit: 6h
  b300-latest: {<<: *b300, environment: cuda-current, track: latest}
  b200-pinned:
    recipe: wafer-b200
    pool: b200
    overrides: [budget=5h]
    time_limit: 6h

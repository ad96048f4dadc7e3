# `prefect deploy --all` offers nightly/default to a worker in the work pool "k3repro".
# For a matrix, schedule or pool of your own, use `k3repro nightly deploy`: see docs/guides/nightly.md.
name: k3repro

# Workers have k3repro installed, so there is no code to fetch.
pull: []

deployments:
  - name: default
    entrypoint: k3repro.flows.nightly:nightly
    work_pool:
      name: k3repro
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    parameters:
      matrix: cpu
      # If it is set, each entry goes to the work pool for its hardware, and comes back this way.
      exchange: "{{ $K3REPRO_EXCHANGE }}"
